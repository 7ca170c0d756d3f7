//! A temporary folder to run the program in, numbered samples to fill it with, and a store reader.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{Cursor, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use ferroclip::Model;
use half::f16;
use image::{ImageFormat, Rgb, RgbImage};
use parquet::file::reader::SerializedFileReader;
use parquet::record::Field;
use serde_json::{Value, json};
use tempfile::TempDir;

pub fn fixture(name: &str) -> PathBuf {
    Path::new("tests/fixtures").join(name).canonicalize().unwrap()
}

pub fn model() -> Model {
    Model::load(fixture("tiny-clip")).unwrap()
}

/// A PNG that no other `id` has.
pub fn image(id: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(id as u64);
    let pixels = RgbImage::from_fn(4, 4, |_, _| Rgb(std::array::from_fn(|_| random.u8(..))));
    let mut png = Cursor::new(Vec::new());
    pixels.write_to(&mut png, ImageFormat::Png).unwrap();
    png.into_inner()
}

pub fn caption(id: usize) -> String {
    format!("photo {id}")
}

pub type Files = Vec<(String, Vec<u8>)>;

/// An image, a caption and a JSON record for each id.
pub fn samples(ids: impl IntoIterator<Item = usize>) -> Files {
    let files = |id| {
        [("png", image(id)), ("txt", caption(id).into()), ("json", json!({"id": id}).to_string().into())]
    };
    ids.into_iter()
        .flat_map(|id| files(id).map(|(extension, bytes)| (format!("{id:05}.{extension}"), bytes)))
        .collect()
}

pub fn tar(files: &Files) -> Vec<u8> {
    let mut tar = tar::Builder::new(Vec::new());
    for (name, bytes) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        tar.append_data(&mut header, name, &bytes[..]).unwrap();
    }
    tar.into_inner().unwrap()
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(bytes).unwrap();
    gzip.finish().unwrap()
}

pub struct Sandbox(TempDir);

impl Sandbox {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(path)
    }

    pub fn write(&self, path: impl AsRef<Path>, bytes: impl AsRef<[u8]>) {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }

    pub fn write_all(&self, folder: &str, files: &Files) {
        files.iter().for_each(|(name, bytes)| self.write(Path::new(folder).join(name), bytes));
    }

    pub fn link(&self, link: &str, target: &str) {
        std::os::unix::fs::symlink(target, self.path(link)).unwrap();
    }

    /// `words` are split at spaces. `embed` and `index` get the tiny CLIP unless they name a model.
    pub fn command(&self, words: &str) -> Command {
        let program = std::env::var("FERROCLIP_BIN").unwrap_or(env!("CARGO_BIN_EXE_ferroclip").into());
        let mut command = Command::new(Path::new(&program).canonicalize().unwrap());
        command.current_dir(self.0.path()).env("HF_HUB_OFFLINE", "1").args(words.split(' '));
        if !words.starts_with("search") && !words.contains("--model") {
            command.arg("--model").arg(fixture("tiny-clip"));
        }
        command
    }

    pub fn run(&self, words: &str) -> Run {
        self.command(words).output().unwrap().into()
    }

    /// Runs the program from a folder inside the sandbox.
    pub fn run_in(&self, folder: &str, words: &str) -> Run {
        self.command(words).current_dir(self.path(folder)).output().unwrap().into()
    }

    pub fn rename(&self, from: &str, to: &str) {
        fs::rename(self.path(from), self.path(to)).unwrap();
    }

    pub fn remove(&self, path: &str) {
        let path = self.path(path);
        if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }.unwrap();
    }

    /// Copies a file or a folder, with its modification times.
    pub fn copy(&self, from: impl AsRef<Path>, to: &str) {
        let copied = Command::new("cp").arg("-pR").args([self.path(from), self.path(to)]).status();
        assert!(copied.unwrap().success());
    }

    /// Gives a file the modification time that all files have if an archive kept none of their own.
    pub fn backdate(&self, path: impl AsRef<Path>) {
        let time = std::time::UNIX_EPOCH + std::time::Duration::from_secs(1_700_000_000);
        File::open(self.path(path)).unwrap().set_modified(time).unwrap();
    }

    /// Begins a store of a `version` of the format: a writer keeps to that of the manifest that it finds.
    pub fn begin_store(&self, store: &str, version: u32) {
        if version == 1 {
            self.write(
                format!("{store}/manifest.json"),
                fs::read(fixture("store-v1/manifest.json")).unwrap(),
            );
        }
    }

    /// The files of one of a store's folders, sorted as text as clip-retrieval's tools sort them.
    pub fn files(&self, folder: impl AsRef<Path>) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.path(folder)).into_iter().flatten();
        Vec::from_iter(entries.map(|entry| entry.unwrap().path()).collect::<BTreeSet<_>>())
    }

    /// All rows of a finished store, whose files must match one for one and row for row.
    pub fn rows(&self, store: &str) -> Vec<Row> {
        let [images, texts, tables] =
            ["img_emb", "text_emb", "metadata"].map(|name| self.files(format!("{store}/{name}")));
        assert!(images.len() == tables.len() && (texts.is_empty() || texts.len() == tables.len()));
        let mut rows = Vec::new();
        for (part, table) in tables.iter().enumerate() {
            let (table, images) = (read_table(table), read_matrix(&images[part]));
            let texts = texts.get(part).map_or(vec![Vec::new(); table.len()], |path| read_matrix(path));
            assert_eq!((images.len(), texts.len()), (table.len(), table.len()));
            let part = table.into_iter().zip(images).zip(texts);
            rows.extend(part.map(|((cells, image), text)| Row { cells, image, text }));
        }
        assert!(rows.iter().all(|row| row.cells.keys().eq(rows[0].cells.keys())), "parts differ in columns");
        rows
    }

    pub fn image_paths(&self, store: &str) -> Vec<String> {
        self.rows(store).iter().map(|row| row.cells["image_path"].as_str().unwrap().into()).collect()
    }

    /// The list of failures, as `image: cause`.
    pub fn failures(&self, store: &str) -> Vec<String> {
        let lists =
            self.files(format!("{store}/failed")).into_iter().map(|list| fs::read_to_string(list).unwrap());
        let describe =
            |line: Value| format!("{}: {}", line["image"].as_str().unwrap(), line["cause"].as_str().unwrap());
        json_lines(&lists.collect::<String>()).into_iter().map(describe).collect()
    }

    /// Checks that the store has each of the [`samples`] once, beside its own metadata.
    pub fn assert_holds(&self, store: &str, ids: impl IntoIterator<Item = usize>) {
        let mut rows = self.rows(store);
        rows.sort_by_key(Row::id);
        let ids = Vec::from_iter(ids);
        assert_eq!(Vec::from_iter(rows.iter().map(Row::id)), ids);
        let (mut model, captions) = (model(), Vec::from_iter(ids.iter().map(|&id| caption(id))));
        let (images, texts) = (embed_images(&mut model, &ids), model.embed_texts(&captions).unwrap());
        for (index, row) in rows.iter().enumerate() {
            assert!(row.cells["image_path"].as_str().unwrap().ends_with(&format!("{:05}.png", row.id())));
            assert_eq!(row.cells["caption"], captions[index]);
            assert!(same(&row.image, &images[index]) && same(&row.text, &texts[index]), "row {}", row.id());
            let next = (index + 1) % rows.len();
            assert!(next == index || !same(&row.image, &images[next]), "a shifted row would go unnoticed");
        }
    }
}

pub fn embed_images(model: &mut Model, ids: &[usize]) -> Vec<Vec<f32>> {
    let pixels = |&id: &usize| {
        model.engine().resize().apply(&ferroclip::unstable::image::decode(&image(id), "").unwrap())
    };
    let pixels: Vec<u8> = ids.iter().flat_map(pixels).collect();
    model.embed_pixels(&pixels).unwrap()
}

/// Equal but for rounding to float16.
pub fn same(a: &[f32], b: &[f32]) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(a, b)| (a - b).abs() < 1e-3)
}

pub fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// What a run says that it left out.
pub fn notes(run: &Run) -> Vec<&str> {
    let counts = run.stderr.lines().filter(|line| line.starts_with(|first: char| first.is_ascii_digit()));
    counts.filter(|line| !line.contains(" done, ")).collect()
}

/// Some `columns` of each row of the store `out`.
pub fn cells(sandbox: &Sandbox, columns: &str) -> Value {
    let of_row = |row: &Row| Value::from_iter(columns.split(' ').map(|name| row.cells[name].clone()));
    sandbox.rows("out").iter().map(of_row).collect()
}

#[derive(Debug)]
pub struct Run {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Run {
    fn from(Output { status, stdout, stderr }: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: status.code(), stdout: text(stdout), stderr: text(stderr) }
    }
}

impl Run {
    /// Checks the closing count, and the exit code that goes with it.
    #[track_caller]
    pub fn counts(&self, done: usize, skipped: usize, failed: usize) {
        let expected = format!("{done} done, {skipped} skipped, {failed} failed");
        assert_eq!(self.stderr.lines().last(), Some(&*expected), "{self:?}");
        assert_eq!(self.code, Some((failed > 0).into()));
    }

    #[track_caller]
    pub fn succeeded(self) -> String {
        assert_eq!(self.code, Some(0), "{self:?}");
        self.stdout
    }

    /// Checks for a failure whose one error line says `cause`.
    #[track_caller]
    pub fn refused(&self, cause: &str) {
        let errors: Vec<_> = self.stderr.lines().filter(|line| !line.starts_with("device")).collect();
        assert!(self.code == Some(1) && errors.len() == 1 && errors[0].contains(cause), "{self:?}");
    }
}

#[derive(Debug, PartialEq)]
pub struct Row {
    pub cells: BTreeMap<String, Value>,
    pub image: Vec<f32>,
    /// Empty in a store without text embeddings.
    pub text: Vec<f32>,
}

impl Row {
    pub fn id(&self) -> usize {
        self.cells["id"].as_u64().unwrap() as usize
    }
}

pub fn read_matrix(path: &Path) -> Vec<Vec<f32>> {
    let bytes = fs::read(path).unwrap();
    assert!(bytes.starts_with(b"\x93NUMPY\x01\x00"));
    let (header, data) = bytes[10..].split_at(u16::from_le_bytes([bytes[8], bytes[9]]).into());
    let shape =
        str::from_utf8(header).unwrap().strip_prefix("{'descr': '<f2', 'fortran_order': False, 'shape': (");
    let shape: Vec<usize> =
        shape.unwrap().split([',', ')']).take(2).map(|n| n.trim().parse().unwrap()).collect();
    assert_eq!(data.len(), shape[0] * shape[1] * 2, "{path:?} is not whole");
    let values: Vec<f32> = data.as_chunks().0.iter().map(|&pair| f16::from_le_bytes(pair).to_f32()).collect();
    values.chunks(shape[1]).map(Vec::from).collect()
}

pub fn read_table(path: &Path) -> Vec<BTreeMap<String, Value>> {
    let cell = |field| match field {
        Field::Null => Value::Null,
        Field::Bool(value) => value.into(),
        Field::Long(value) => value.into(),
        Field::Double(value) => value.into(),
        Field::Str(value) => value.into(),
        other => panic!("unexpected type: {other:?}"),
    };
    let rows = SerializedFileReader::new(File::open(path).unwrap()).unwrap().into_iter();
    rows.map(|row| row.unwrap().into_columns().into_iter().map(|(name, field)| (name, cell(field))).collect())
        .collect()
}
