//! One file's contents, from the hub to the disk: resumed where they broke off, and checked by their hash.

use std::fs::File;
use std::io::{self, Read, Seek, Write};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use ring::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY, SHA256};
use ureq::http::Method;

use super::client::{Client, Failure, header};

const BUFFER_BYTES: usize = 1 << 18;

/// A file as the hub describes it.
pub struct Remote {
    pub commit: String,
    pub etag: String,
    pub size: u64,
}

impl Remote {
    /// Completes `file`, which is open for appending and may hold the start of the contents.
    pub fn copy(&self, client: &Client, url: &str, name: &str, file: &mut File) -> Result<(), Failure> {
        let progress = progress_bar(name, self.size);
        let mut furthest = 0;
        client.retrying(|retries| {
            if let Err(failure) = self.append(client, url, file, &progress) {
                // A bad line may break any number of times, so long as each try gets further.
                if progress.position() > furthest {
                    (furthest, *retries) = (progress.position(), 0);
                }
                return Err(failure);
            }
            if self.is_in(file).map_err(Failure::Cache)? {
                return Ok(());
            }
            file.set_len(0).map_err(Failure::Cache)?;
            Err(Failure::passing(format!("its download is damaged: it does not have the hash {}", self.etag)))
        })
    }

    fn append(
        &self,
        client: &Client,
        url: &str,
        file: &mut File,
        progress: &ProgressBar,
    ) -> Result<(), Failure> {
        let mut start = file.metadata().map_err(Failure::Cache)?.len();
        progress.set_position(start);
        if start >= self.size {
            return Ok(());
        }
        let response = client.request(Method::GET, url, start)?;
        let range = header(&response, "content-range").unwrap_or_default();
        match response.status().as_u16() {
            206 if range.starts_with(&format!("bytes {start}-")) => {}
            // The server cannot resume, so the download starts again.
            status @ (200 | 206 | 416) => {
                file.set_len(0).map_err(Failure::Cache)?;
                if status != 200 {
                    return Err(Failure::passing("its download cannot be resumed".into()));
                }
                start = 0;
            }
            status => return Err(Failure::Lasting(format!("its download failed with HTTP {status}"))),
        }
        progress.set_position(start);
        let mut body = progress.wrap_read(response.into_body().into_reader().take(self.size - start));
        let mut buffer = vec![0; BUFFER_BYTES];
        let cause = loop {
            match body.read(&mut buffer) {
                Ok(0) if progress.position() == self.size => return Ok(()),
                Ok(0) => break "the connection closed".to_owned(),
                Ok(count) => file.write_all(&buffer[..count]).map_err(Failure::Cache)?,
                Err(error) => break error.to_string(),
            }
        };
        let (copied, size) = (progress.position(), self.size);
        Err(Failure::passing(format!("its download broke off at {copied} of {size} bytes: {cause}")))
    }

    /// Whether `file` holds these contents. The hub's ETag is a large file's SHA-256, and Git's hash of
    /// a small one. A mirror's may be neither, and then only the length can be checked.
    pub fn is_in(&self, file: &mut File) -> io::Result<bool> {
        if file.metadata()?.len() != self.size {
            return Ok(false);
        }
        let is_hexadecimal = self.etag.bytes().all(|digit| digit.is_ascii_hexdigit());
        let (algorithm, prefix) = match self.etag.len() {
            64 if is_hexadecimal => (&SHA256, String::new()),
            40 if is_hexadecimal => (&SHA1_FOR_LEGACY_USE_ONLY, format!("blob {}\0", self.size)),
            _ => return Ok(true),
        };
        let (mut hash, mut buffer) = (Context::new(algorithm), vec![0; BUFFER_BYTES]);
        hash.update(prefix.as_bytes());
        file.rewind()?;
        while let count @ 1.. = file.read(&mut buffer)? {
            hash.update(&buffer[..count]);
        }
        let digits: String = hash.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
        Ok(digits.eq_ignore_ascii_case(&self.etag))
    }
}

/// A bar on standard error, if that is a terminal.
fn progress_bar(name: &str, size: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}")
        .expect("the template is valid");
    ProgressBar::new(size)
        .with_style(style)
        .with_message(format!("downloading {name}"))
        .with_finish(ProgressFinish::AndClear)
}
