//! `pytorch_model.bin`: an uncompressed zip of `<root>/data.pkl`, which describes the tensors, and of
//! `<root>/data/<key>`, the storages that they are views of.

use std::collections::HashMap;
use std::io::Cursor;
use std::ops::Range;

use zip::result::ZipResult;
use zip::{CompressionMethod, ZipArchive};

use super::pickle::{self, View};
use super::{Element, Layout};

pub fn layouts(file: &[u8]) -> Result<Vec<(String, Layout)>, String> {
    if file.starts_with(&[pickle::PROTO]) {
        return Err("in the format of PyTorch before 1.6; save it again with a newer one".into());
    }
    let entries = entries(file).map_err(|error| format!("cut off, or not a PyTorch checkpoint: {error}"))?;
    let entry = |name: &str| {
        let range = entries.get(name).filter(|range| range.end <= file.len());
        range.cloned().ok_or_else(|| format!("its entry {name:?} is missing or compressed"))
    };
    if entry("byteorder").is_ok_and(|range| &file[range] != b"little") {
        return Err("its numbers are not little-endian".into());
    }
    let views = pickle::tensors(&file[entry("data.pkl")?]).map_err(|cause| format!("data.pkl {cause}"))?;
    let locate = |(name, view): (String, View)| {
        let storage = entry(&format!("data/{}", view.key))?;
        let layout = layout(view, storage).ok_or_else(|| format!("tensor {name:?} runs past its storage"))?;
        Ok((name, layout))
    };
    views.into_iter().map(locate).collect()
}

/// Where each uncompressed entry lies in the file, by its name below the root.
fn entries(file: &[u8]) -> ZipResult<HashMap<String, Range<usize>>> {
    let mut archive = ZipArchive::new(Cursor::new(file))?;
    let mut entries = HashMap::new();
    for index in 0..archive.len() {
        let entry = archive.by_index_raw(index)?;
        if let Some((_root, name)) = entry.name()?.split_once('/')
            && let Some(start) = entry.data_start()
            && entry.compression() == CompressionMethod::Stored
        {
            entries.insert(name.to_owned(), start as usize..start.saturating_add(entry.size()) as usize);
        }
    }
    Ok(entries)
}

fn layout(view: View, storage: Range<usize>) -> Option<Layout> {
    let View { storage_type, offset, shape, strides, .. } = view;
    let (element, size) = match storage_type {
        "FloatStorage" => (Element::F32, 4),
        "HalfStorage" => (Element::F16, 2),
        "BFloat16Storage" => (Element::Bf16, 2),
        _ => return Some(Layout { element: None, shape, strides: None, bytes: 0..0 }),
    };
    if shape.contains(&0) {
        return Some(Layout { element: Some(element), shape, strides: None, bytes: 0..0 });
    }
    let (mut span, mut row_major) = (1_usize, true);
    for (&length, &stride) in shape.iter().zip(&strides).rev() {
        row_major &= length == 1 || stride == span;
        span = span.checked_add((length - 1).checked_mul(stride)?)?;
    }
    let start = storage.start.checked_add(offset.checked_mul(size)?)?;
    let end = start.checked_add(span.checked_mul(size)?).filter(|&end| end <= storage.end)?;
    Some(Layout {
        element: Some(element),
        shape,
        strides: (!row_major).then_some(strides),
        bytes: start..end,
    })
}
