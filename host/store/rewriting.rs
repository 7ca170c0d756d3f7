//! Changes to parts that exist. Each takes effect with one rename, so a crash leaves it done or not done.

use rayon::prelude::*;

use super::fields::Schema;
use super::part::{ALL_PARTS, METADATA, Part, TEXTS};
use super::snapshot::OpenPart;
use super::staging::publish;
use super::writer::{MAX_PART_BYTES, MAX_PART_ROWS};
use super::{At, Detail, Row, Snapshot, Writer, npy, table};
use crate::Result;

/// A part is small below this share of either limit of a part, and a shard keeps only a few such.
const SMALL_SHARE: usize = 16;
const MAX_SMALL_PARTS: usize = 8;
/// Each holds a row group in memory.
const REWRITES_AT_ONCE: usize = 8;

impl Writer {
    /// Takes out the rows of `rows`, this shard's snapshot, for which `keep` is false.
    pub(crate) fn retain(&mut self, rows: &Snapshot, keep: &[bool]) -> Result<()> {
        for open in &rows.parts {
            let keep = &keep[open.first_row..][..open.part.rows];
            if !keep.contains(&true) {
                self.store.remove_part(open.part.number)?;
            } else if keep.contains(&false) {
                self.replace(&[open], |row| keep[row])?;
            }
        }
        Ok(())
    }

    /// Gives each row the name, location and stamp that `moved` returns for it. No embedding is copied.
    pub(crate) fn relocate(&self, rows: &Snapshot, moved: impl Fn(&Row) -> Option<Row>) -> Result<()> {
        for OpenPart { part, .. } in &rows.parts {
            if part.table.rows(Detail::Names).any(|row| row.is_ok_and(|row| moved(&row).is_some())) {
                self.rewrite_metadata(part, &part.table.schema, |row| match moved(&row) {
                    Some(Row { image_path, location, stamp, .. }) => {
                        Row { image_path, location, stamp: stamp.in_version(self.store.version()), ..row }
                    }
                    None => row,
                })?;
            }
        }
        Ok(())
    }

    /// Every update adds a part, and thousands of them would slow every reader.
    pub(super) fn merge_small_parts(&mut self) -> Result<()> {
        let fits = |parts: &[&OpenPart], share: usize| {
            parts.iter().map(|open| open.part.rows).sum::<usize>() < MAX_PART_ROWS / share
                && parts.iter().map(|open| open.part.table.bytes()).sum::<usize>() < MAX_PART_BYTES / share
        };
        let rows = self.snapshot()?;
        let small: Vec<_> = rows.parts.iter().filter(|&open| fits(&[open], SMALL_SHARE)).collect();
        if small.len() <= MAX_SMALL_PARTS {
            return Ok(());
        }
        let mut merged = Vec::new();
        for open in small {
            merged.push(open);
            if !fits(&merged, 1) {
                self.replace(&std::mem::take(&mut merged), |_| true)?;
            }
        }
        if merged.is_empty() { Ok(()) } else { self.replace(&merged, |_| true) }
    }

    /// Other tools expect the same columns in every part, and text embeddings in all or none.
    pub(super) fn harmonise(&self) -> Result<()> {
        let (store, parts) = (&self.store, self.store.list(&ALL_PARTS, true)?.parts);
        let (schema, captions) = union(&parts);
        let texts = store.numbers(TEXTS, &ALL_PARTS)?;
        let harmonise = |part: &Part| {
            if (captions || !texts.is_empty()) && !texts.contains(&part.number) {
                let path = store.path(TEXTS, part.number);
                let zeros = npy::Writer::new(self.staging.file()?, store.model().dimensions);
                publish(vec![(zeros.finish(part.rows).at(&path)?, path)])?;
            }
            if part.table.schema == schema { Ok(()) } else { self.rewrite_metadata(part, &schema, |row| row) }
        };
        parts.chunks(REWRITES_AT_ONCE).try_for_each(|parts| parts.par_iter().try_for_each(harmonise))
    }

    /// Writes the rows of `parts` that it should `keep`, by their place in their part, as one new part.
    fn replace(&mut self, parts: &[&OpenPart], keep: impl Fn(usize) -> bool) -> Result<()> {
        let mut draft = self.new_draft()?;
        // From the moment that the new part exists, readers pass over the old ones.
        let mut numbers = parts.iter().map(|open| open.part.number);
        (draft.notes.replaces, draft.notes.also_replaces) = (numbers.next(), numbers.collect());
        for OpenPart { part, images, .. } in parts {
            let texts = part.table.notes.captions.then(|| self.store.matrix(TEXTS, part)).transpose()?;
            for (index, row) in part.table.rows(Detail::Whole).enumerate() {
                let row = row?;
                if keep(index) {
                    let text = texts.as_ref().filter(|_| row.caption.is_some()).map(|texts| texts.row(index));
                    let fields = row.fields();
                    draft.push(row, fields, &self.schema, images.row(index), text)?;
                }
            }
        }
        draft.commit(&self.schema, self.with_texts)?;
        parts.iter().try_for_each(|open| self.store.remove_part(open.part.number))
    }

    fn rewrite_metadata(&self, part: &Part, schema: &Schema, change: impl Fn(Row) -> Row) -> Result<()> {
        let path = self.store.path(METADATA, part.number);
        publish(vec![(table::rewrite(&part.table, &path, &self.staging, schema, &change)?, path)])
    }
}

/// The columns of all `parts` together, and whether any has captions.
pub(super) fn union(parts: &[Part]) -> (Schema, bool) {
    let mut schema = Schema::default();
    parts.iter().for_each(|part| schema.add_schema(&part.table.schema));
    (schema, parts.iter().any(|part| part.table.notes.captions))
}
