//! The paths that the user named, which their content may decide about.

use std::ops::ControlFlow::{self, Continue};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::{Entry, Walk};
use crate::input::source::loose::Loose;
use crate::input::source::metadata::is_metadata;
use crate::input::source::name::{self, Role};
use crate::input::source::sidecars::{Sidecar, Sidecars};
use crate::input::source::{Origin, absolute, content, named};

impl Walk<'_> {
    /// Visits a path that the user named.
    pub fn path(&mut self, path: &Path) -> ControlFlow<()> {
        let origin = Origin { given: path.into(), file: absolute(path), member: None };
        let (shard, name) = (self.inputs.shard, Path::new(path.file_name().unwrap_or_default()));
        if origin.is_nameless() {
            let refusal = origin.failure("a pipe with no name cannot be dealt to a shard: use named pipes");
            return (self.visit)(if shard.is_whole() {
                Entry::Archive(origin)
            } else {
                Entry::Failed(refusal)
            });
        }
        let reached = self.has_reached(&origin.file);
        if !self.entered.insert(origin.file.clone()) {
            return Continue(());
        }
        let kind = path.metadata().ok();
        if kind.is_some() && self.inputs.exclusions.cover_named(&origin) {
            return if reached {
                Continue(())
            } else {
                self.visit_if(shard.owns_file(name), Entry::Excluded(origin))
            };
        }
        if path.is_dir() {
            return if reached { Continue(()) } else { self.named_folder(origin) };
        }

        let bytes = name.as_os_str().as_bytes();
        let is_raw_or_video = kind.is_some() && name::is_raw_or_video(bytes);
        let by_name = Role::of(bytes);
        let role = match &kind {
            _ if matches!(by_name, Role::Image | Role::Archive) || is_raw_or_video => by_name,
            Some(kind) if kind.is_file() => content::role(path).unwrap_or(Role::Other),
            // Only its reader may look into a pipe.
            Some(_) => Role::Archive,
            None => Role::Other,
        };
        let is_found_in_folders = matches!(role, Role::Image | Role::Archive) && by_name != Role::Other;
        if reached && path.is_file() && (is_found_in_folders || is_raw_or_video) {
            return Continue(());
        }
        match role {
            Role::Archive => self.visit_if(shard.owns_named_archive(path), Entry::Archive(origin)),
            // What is missing and has no image's name may be a mistyped folder, which every shard would miss.
            _ if !shard.owns_file(name) && (kind.is_some() || role == Role::Image) => Continue(()),
            _ if is_raw_or_video => (self.visit)(Entry::Unread(origin)),
            _ if kind.is_none() => self.named_image(origin),
            _ if is_metadata(bytes) && self.described && !reached && !self.is_beside_named_table(&origin) => {
                (self.visit)(Entry::Unread(origin))
            }
            _ if is_metadata(bytes) || named::is_sidecar(path) => Continue(()),
            Role::Other if named::is_companion(path) => self.visit_if(!reached, Entry::Unread(origin)),
            _ => self.named_image(origin),
        }
    }

    /// Listing a folder for each file would take too long, so only sidecars of the same stem are found.
    fn named_image(&mut self, origin: Origin) -> ControlFlow<()> {
        let mut image = Loose { origin, sidecars: Sidecars::default(), record: None };
        if self.described {
            let file = &image.origin.file;
            image.sidecars = Sidecar::ALL.map(|sidecar| named::with_extension(file, sidecar.extension()));
            match self.tables_beside(&image.origin)? {
                Ok(tables) => image.record = tables.iter_mut().rev().find_map(|table| table.record(file)),
                Err(cause) => {
                    let failure = image.origin.failure(cause);
                    return (self.visit)(Entry::Failed(failure));
                }
            }
        }
        (self.visit)(Entry::Image(image))
    }

    fn named_folder(&mut self, origin: Origin) -> ControlFlow<()> {
        if !self.is_beside_named_table(&origin) {
            return self.folder(&origin, &origin.file, Path::new(""));
        }
        self.metadata = match self.tables_beside(&origin)? {
            Ok(tables) => std::mem::take(tables),
            Err(cause) => {
                let failure = origin.failure(cause);
                return (self.visit)(Entry::Failed(failure));
            }
        };
        self.folder(&origin, &origin.file, Path::new(""))?;
        let lent = std::mem::take(&mut self.metadata);
        *self.tables_beside(&origin)? = Ok(lent);
        Continue(())
    }

    fn is_beside_named_table(&self, origin: &Origin) -> bool {
        origin.file.parent().is_some_and(|folder| self.named_tables.contains(folder))
    }
}
