//! `failed/failed_SHARD.jsonl`: the inputs that are wrong at present, each with its cause.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::row::Location;
use super::staging::publish;
use super::{At, Writer, if_present};
use crate::Result;
use crate::store_layout::FAILED;

#[derive(Serialize, Deserialize)]
struct Line {
    image: String,
    cause: String,
    /// The image has its row, and only its caption or JSON is at fault.
    embedded: bool,
    #[serde(flatten)]
    location: Location,
}

pub(crate) struct FailureList {
    path: PathBuf,
    file: Option<File>,
}

impl FailureList {
    /// Opens the shard's list, without the entries that this run `retries`: they are added again if
    /// they fail again.
    pub fn open(writer: &Writer, retries: impl Fn(&Location, bool) -> bool) -> Result<Self> {
        let path = writer.store.folder.join(format!("{FAILED}/{FAILED}_{:05}.jsonl", writer.shard));
        if let Some(old) = if_present(File::open(&path)).at(&path)? {
            let (mut kept, mut any) = (BufWriter::new(writer.staging.file()?), false);
            for bytes in BufReader::new(old).split(b'\n') {
                let bytes = bytes.at(&path)?;
                // A crash can leave half a line.
                if serde_json::from_slice(&bytes)
                    .is_ok_and(|line: Line| !retries(&line.location, line.embedded))
                {
                    kept.write_all(&bytes).and_then(|()| writeln!(kept)).at(&path)?;
                    any = true;
                }
            }
            if any {
                publish(vec![(kept.into_inner().at(&path)?, path.clone())])?;
            } else {
                fs::remove_file(&path).at(&path)?;
            }
        }
        Ok(Self { path, file: None })
    }

    pub fn add(&mut self, image: String, location: Location, cause: String, embedded: bool) -> Result<()> {
        let path = &self.path;
        let line = Line { image, cause, embedded, location };
        let file = match &mut self.file {
            Some(file) => file,
            unopened => {
                path.parent().map_or(Ok(()), fs::create_dir_all).at(path)?;
                unopened.insert(File::options().append(true).create(true).open(path).at(path)?)
            }
        };
        file.write_all((serde_json::to_string(&line).at(path)? + "\n").as_bytes()).at(path)
    }
}
