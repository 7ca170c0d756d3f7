//! A copy of a checkpoint, to be changed.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use ferroclip::unstable::{Checkpoint, Repository};
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::Value;
use tempfile::TempDir;

pub struct Folder(TempDir);

pub struct Tensor {
    pub shape: Vec<usize>,
    pub values: Vec<f32>,
}

pub type Tensors = BTreeMap<String, Tensor>;

impl Folder {
    pub fn empty() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn of(original: &Path) -> Self {
        let folder = Self::empty();
        copy(original, folder.path());
        folder
    }

    /// Copies another folder's files in beside its own.
    pub fn add(&self, other: &Path) {
        copy(other, self.path());
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.file(name), contents).unwrap();
    }

    /// Deletes a file and returns what it held.
    pub fn take(&self, name: &str) -> Vec<u8> {
        let bytes = fs::read(self.file(name)).unwrap();
        fs::remove_file(self.file(name)).unwrap();
        bytes
    }

    pub fn edit(&self, name: &str, edit: impl FnOnce(&mut Vec<u8>)) {
        let mut bytes = self.take(name);
        edit(&mut bytes);
        self.write(name, bytes);
    }

    pub fn cut_in_half(&self, name: &str) {
        self.edit(name, |bytes| bytes.truncate(bytes.len() / 2));
    }

    /// Sets the field of a JSON file that a dotted path leads to.
    pub fn set(&self, name: &str, field: &str, value: impl Into<Value>) {
        let mut root: Value = serde_json::from_slice(&self.take(name)).unwrap();
        *field.split('.').fold(&mut root, |object, key| &mut object[key]) = value.into();
        self.write(name, root.to_string());
    }

    pub fn tensors(&self) -> Tensors {
        let checkpoint = Checkpoint::open(&Repository::open(self.path()).unwrap()).unwrap();
        let read = |(name, shape): (&str, &[usize])| {
            let values = checkpoint.tensor(name, shape).ok()?.values().into_owned();
            Some((name.to_owned(), Tensor { shape: shape.to_vec(), values }))
        };
        checkpoint.shapes().filter_map(read).collect()
    }

    /// Saves the changed tensors as `model.safetensors`, which wins over any other form.
    pub fn edit_tensors(&self, edit: impl FnOnce(&mut Tensors)) {
        let mut tensors = self.tensors();
        edit(&mut tensors);
        self.write("model.safetensors", serialize(&tensors, Dtype::F32));
    }

    /// Replaces `model.safetensors` with `0.safetensors`, `1.safetensors` and their index.
    pub fn shard(&self) {
        let mut first = self.tensors();
        let second = first.split_off("text_model.encoder.layers.1");
        self.take("model.safetensors");
        let mut map = serde_json::Map::new();
        for (file, tensors) in [("0.safetensors", first), ("1.safetensors", second)] {
            self.write(file, serialize(&tensors, Dtype::F32));
            map.extend(tensors.into_keys().map(|name| (name, file.into())));
        }
        self.write("model.safetensors.index.json", serde_json::json!({ "weight_map": map }).to_string());
    }
}

fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        match entry.path().is_dir() {
            true => copy(&entry.path(), &to.join(entry.file_name())),
            false => fs::write(to.join(entry.file_name()), fs::read(entry.path()).unwrap()).unwrap(),
        }
    }
}

/// A safetensors file that calls the values' four bytes `dtype`.
pub fn serialize(tensors: &Tensors, dtype: Dtype) -> Vec<u8> {
    let views = tensors.iter().map(|(name, Tensor { shape, values })| {
        (name, TensorView::new(dtype, shape.clone(), bytemuck::cast_slice(values)).unwrap())
    });
    safetensors::serialize(views, None).unwrap()
}
