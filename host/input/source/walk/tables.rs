//! Reads the metadata that a walk comes across, and reports what is wrong with it.

use std::ops::ControlFlow::{self, Continue};

use super::{Entry, Walk};
use crate::input::source::Origin;
use crate::input::source::metadata::{self, Metadata};

/// A folder's metadata, or why some of it cannot be read.
pub(super) type Tables = Result<Vec<Metadata>, String>;

impl Walk<'_> {
    /// The metadata of the folder that a named path is in.
    pub(super) fn tables_beside(
        &mut self,
        Origin { given, file, .. }: &Origin,
    ) -> ControlFlow<(), &mut Tables> {
        let folder = file.parent().unwrap_or(file);
        if !self.beside_named.contains_key(folder) {
            let mut tables = Vec::new();
            for name in metadata::names_in(folder) {
                let table =
                    Origin { given: given.with_file_name(&name), file: folder.join(name), member: None };
                if !self.inputs.exclusions.cover_named(&table) {
                    tables.extend(self.read_metadata(table, true)?.transpose());
                }
            }
            self.beside_named.insert(folder.into(), tables.into_iter().collect());
        }
        Continue(self.beside_named.get_mut(folder).expect("it has been read by now"))
    }

    /// Every shard needs the rows, but one is enough to `report` on the file.
    pub(super) fn read_metadata(
        &mut self,
        origin: Origin,
        report: bool,
    ) -> ControlFlow<(), Result<Option<Metadata>, String>> {
        if !self.described {
            return Continue(Ok(None));
        }
        let (table, remark) = match Metadata::read(&origin.file, self.inputs.caption_column.as_deref()) {
            Ok(Some(table)) => {
                let fault = table.fault().map(|fault| Entry::Failed(origin.failure(fault)));
                (Some(table), fault)
            }
            Ok(None) => (None, Some(Entry::Unread(origin))),
            Err(cause) => {
                let name = origin.file.file_name().unwrap_or_default().display();
                return Continue(Err(format!("left out until {name} can be read, or is excluded: {cause}")));
            }
        };
        remark.map_or(Continue(()), |remark| self.visit_if(report, remark))?;
        Continue(Ok(table))
    }
}
