//! A worker: takes an item, reads and decodes its image, and takes the next.

use std::fs::File;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use super::batch::Entry;
use super::budget::Budget;
use super::feed::Feed;
use super::{Device, Image, Item, Setback};
use crate::input::image::{self, Decoder};
use crate::{Error, Result};

/// The memory that all workers together may hold. A worker takes from `files` before `pixels` and
/// never the other way round, so no two can wait for each other.
pub struct Budgets {
    files: Budget,
    pixels: Budget,
}

impl Default for Budgets {
    fn default() -> Self {
        Self { files: Budget::new(512 << 20), pixels: Budget::new(1536 << 20) }
    }
}

pub fn work<D: Device, T>(
    device: &D,
    feed: Arc<Mutex<Feed<impl Iterator<Item = Item<T>>, T, D::Room>>>,
    budgets: &Budgets,
) {
    let mut scratch = D::Scratch::default();
    // If `items` panics the lock is poisoned: the workers end, and the last of them drops the feed.
    while let Some((Item { tag, image, caption }, slot)) = feed.lock().ok().and_then(|mut feed| feed.take()) {
        let put = |image: Decoder| device.put(image, slot.room(), slot.index, &mut scratch);
        let image = image.map_or_else(|error| Ok(Err(error)), |image| load(image, budgets, put));
        slot.fill(image.map(|image| Entry { tag, image, caption }));
    }
}

/// Reads an image for `put`, and returns its name. The inner error is the image's, the outer the device's.
fn load(
    image: Image,
    budgets: &Budgets,
    put: impl FnOnce(Decoder) -> Result<(), Setback>,
) -> Result<Result<PathBuf>> {
    let mut file_share = None;
    let mut read = |path: &PathBuf| {
        let file = File::open(path)?;
        let length = file.metadata()?.len();
        file_share = Some(budgets.files.take(length as usize));
        image::read(&file, length)
    };
    let (bytes, name) = match image {
        Image::File(path) => (read(&path), path),
        Image::Bytes { name, bytes } => (Ok(bytes), name),
    };

    let decode = |bytes: Vec<u8>| {
        let decoder = Decoder::new(&bytes)?;
        let _pixel_share = budgets.pixels.take(decoder.peak_memory());
        put(decoder)
    };
    match bytes.map_err(Setback::Image).and_then(decode) {
        Ok(()) => Ok(Ok(name)),
        Err(Setback::Image(fault)) => Ok(Err(Error::file(name, fault))),
        Err(Setback::Device(error)) => Err(error),
    }
}
