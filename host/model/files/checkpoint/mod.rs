//! A checkpoint's tensors, mapped into memory: safetensors or PyTorch's zip, whole or in shards.

mod pickle;
mod torch;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use memmap2::Mmap;
use safetensors::{Dtype, SafeTensorError, SafeTensors};

use super::hub::is_plain_name;
use super::json::Object;
use super::repository::Repository;
use crate::{Error, Result};

/// In the order that transformers prefers them.
const FILE_NAMES: [&str; 4] = [
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
];

/// No trained layer has so many zeros in a row.
const UNWRITTEN_BYTES: usize = 16 << 10;

/// The tensors of a model, by name.
pub struct Checkpoint {
    /// The one file, or the index of the shards.
    path: PathBuf,
    tensors: BTreeMap<String, Stored>,
}

/// A tensor as it lies in its file.
#[derive(Clone)]
pub struct Stored {
    file: Arc<Mmap>,
    layout: Layout,
}

#[derive(Clone)]
struct Layout {
    /// `None` for anything but f32, f16 and bf16.
    element: Option<Element>,
    shape: Vec<usize>,
    /// In elements; `None` when the tensor is row-major.
    strides: Option<Vec<usize>>,
    /// The part of the file from the first element to the last.
    bytes: Range<usize>,
}

#[derive(Clone, Copy)]
enum Element {
    F32,
    F16,
    Bf16,
}

impl Checkpoint {
    /// Maps a model's weights, in whichever form it has them.
    pub fn open(repository: &Repository) -> Result<Self> {
        Self::open_first_of(repository, &FILE_NAMES)
    }

    /// Maps the weights that are in one of these files.
    pub(crate) fn open_first_of(repository: &Repository, names: &[&str]) -> Result<Self> {
        let path = repository.first_of(names)?;
        let mut files = vec![path.clone()];
        if path.extension().is_some_and(|extension| extension == "json") {
            files = shards(&path)?.iter().map(|name| repository.file(name)).collect::<Result<_>>()?;
        }
        let mut tensors = BTreeMap::new();
        for path in files {
            let file = Arc::new(map(&path).map_err(|error| Error::file(&path, error))?);
            let is_safetensors = path.extension().is_some_and(|extension| extension == "safetensors");
            let layouts = match &file[..] {
                [] => Err("the file is empty".into()),
                bytes if bytes.starts_with(b"version https://git-lfs") => {
                    Err("this is a Git LFS pointer, not the weights; run `git lfs pull`".into())
                }
                bytes if is_safetensors => safetensors_layouts(bytes),
                bytes => torch::layouts(bytes),
            };
            for (name, layout) in layouts.map_err(|cause| Error::file(&path, cause))? {
                tensors.insert(name, Stored { file: file.clone(), layout });
            }
        }
        Ok(Self { path, tensors })
    }

    /// Whether a model's weights are on this machine.
    pub(crate) fn is_local(repository: &Repository) -> bool {
        FILE_NAMES.iter().any(|name| repository.local(name).is_some())
    }

    /// Every tensor's name and shape.
    pub fn shapes(&self) -> impl Iterator<Item = (&str, &[usize])> {
        self.tensors.iter().map(|(name, tensor)| (name.as_str(), tensor.layout.shape.as_slice()))
    }

    /// A tensor's shape, if there is such a tensor.
    pub(crate) fn shape(&self, name: &str) -> Option<&[usize]> {
        self.tensors.get(name).map(|tensor| tensor.layout.shape.as_slice())
    }

    /// A tensor that must exist, hold floats and have this shape.
    pub fn tensor(&self, name: &str, shape: &[usize]) -> Result<Stored> {
        let cause = match self.tensors.get(name) {
            None => "is missing".into(),
            Some(Stored { layout, .. }) if layout.shape != shape => {
                format!("has shape {:?}, but the configuration needs {shape:?}", layout.shape)
            }
            Some(Stored { layout: Layout { element: None, .. }, .. }) => "is not f32, f16 or bf16".into(),
            Some(tensor) => return Ok(tensor.clone()),
        };
        Err(self.error(name, &cause))
    }

    pub(crate) fn error(&self, name: &str, cause: &str) -> Error {
        Error::file(&self.path, format!("tensor {name} {cause}"))
    }

    /// Each tensor's name and a few runs of its bytes, as a version 1 store's fingerprint takes them.
    pub(crate) fn sample_v1(&self) -> impl Iterator<Item = u8> {
        const RUNS: usize = 4;
        const RUN_BYTES: usize = 64;
        self.tensors.iter().flat_map(|(name, tensor)| {
            let bytes = tensor.bytes();
            let runs = bytes.chunks(bytes.len().div_ceil(RUNS).max(1));
            name.bytes().chain(runs.flat_map(|run| run.iter().copied().take(RUN_BYTES)))
        })
    }
}

impl Stored {
    /// The number of values.
    pub(crate) fn count(&self) -> usize {
        self.layout.shape.iter().product()
    }

    /// A matrix's transpose, in the same place.
    pub(crate) fn transposed(mut self) -> Self {
        let Layout { shape, strides, .. } = &mut self.layout;
        strides.get_or_insert(vec![shape[1], 1]).reverse();
        shape.reverse();
        self
    }

    /// The values in row-major order. They are borrowed from the file if it has them in that form.
    pub fn values(&self) -> Cow<'_, [f32]> {
        let values = match self.element() {
            Element::F32 => aligned::<f32>(self.bytes()),
            Element::F16 => aligned::<f16>(self.bytes()).to_f32_vec().into(),
            Element::Bf16 => aligned::<bf16>(self.bytes()).to_f32_vec().into(),
        };
        let Some(strides) = &self.layout.strides else { return values };
        let offsets = self.layout.shape.iter().zip(strides).fold(vec![0], |offsets, (&length, &stride)| {
            offsets.iter().flat_map(|offset| (0..length).map(move |index| offset + index * stride)).collect()
        });
        offsets.into_iter().map(|offset| values[offset]).collect()
    }

    /// Runs of values from the first to the last: enough to tell trained models apart, from a few
    /// pages of the file. They do not depend on how the values are stored.
    pub(crate) fn sample(&self) -> impl Iterator<Item = f32> {
        const RUNS: usize = 8;
        const RUN_LENGTH: usize = 160;
        let count = self.count();
        let length = count.min(RUN_LENGTH);
        let starts = (0..RUNS).map(move |run| (count - length) * run / (RUNS - 1));
        starts.flat_map(move |start| start..start + length).map(|index| self.value(index))
    }

    /// The value at this place in row-major order.
    fn value(&self, mut index: usize) -> f32 {
        let mut offset = index;
        if let Some(strides) = &self.layout.strides {
            offset = 0;
            for (length, stride) in self.layout.shape.iter().zip(strides).rev() {
                offset += index % length * stride;
                index /= length;
            }
        }
        let bytes = |size: usize| &self.bytes()[offset * size..][..size];
        match self.element() {
            Element::F32 => bytemuck::pod_read_unaligned(bytes(4)),
            Element::F16 => bytemuck::pod_read_unaligned::<f16>(bytes(2)).to_f32(),
            Element::Bf16 => bytemuck::pod_read_unaligned::<bf16>(bytes(2)).to_f32(),
        }
    }

    fn element(&self) -> Element {
        self.layout.element.expect("only tensors of floats are handed out")
    }

    fn bytes(&self) -> &[u8] {
        &self.file[self.layout.bytes.clone()]
    }
}

/// Copies only if the bytes are not aligned for `T`.
fn aligned<T: bytemuck::Pod>(bytes: &[u8]) -> Cow<'_, [T]> {
    match bytemuck::try_cast_slice(bytes) {
        Ok(values) => Cow::Borrowed(values),
        Err(_) => bytes.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned).collect(),
    }
}

fn map(path: &Path) -> std::io::Result<Mmap> {
    // SAFETY: the map is only read, and any bytes are valid floats. As with every loader that maps its
    // weights, the file must not be rewritten in place while the model is open; the cache never is.
    unsafe { Mmap::map(&File::open(path)?) }
}

fn shards(index: &Path) -> Result<BTreeSet<String>> {
    let index = Object::read(index)?;
    let files: BTreeMap<String, String> =
        index.get("weight_map")?.ok_or_else(|| index.error("weight_map", "missing"))?;
    match files.values().find(|name| !is_plain_name(name)) {
        Some(name) => Err(index.error("weight_map", format!("{name:?} is not the name of a file beside it"))),
        None => Ok(files.into_values().collect()),
    }
}

fn safetensors_layouts(file: &[u8]) -> Result<Vec<(String, Layout)>, String> {
    let (header_length, metadata) = SafeTensors::read_metadata(file).map_err(|error| match error {
        SafeTensorError::HeaderTooSmall
        | SafeTensorError::InvalidHeaderLength
        | SafeTensorError::MetadataIncompleteBuffer => {
            format!("cut off or damaged: its {} bytes are not the length that its header gives", file.len())
        }
        error => format!("not a safetensors file: {error}"),
    })?;
    let data = size_of::<u64>() + header_length;
    // The last tokens of a vocabulary may be unused.
    let ends_in_a_table = metadata.offset_keys().last().is_some_and(|name| name.contains("token_embedding"));
    if !ends_in_a_table && file.ends_with(&[0; UNWRITTEN_BYTES]) {
        return Err("damaged: it ends in zeros, as an unfinished copy does".into());
    }
    let layouts = metadata.tensors().into_iter().map(|(name, info)| {
        let element = match info.dtype {
            Dtype::F32 => Some(Element::F32),
            Dtype::F16 => Some(Element::F16),
            Dtype::BF16 => Some(Element::Bf16),
            _ => None,
        };
        let (start, end) = info.data_offsets;
        (name, Layout { element, shape: info.shape.clone(), strides: None, bytes: data + start..data + end })
    });
    Ok(layouts.collect())
}
