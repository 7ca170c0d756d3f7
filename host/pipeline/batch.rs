//! A batch on its way through the device.

use std::path::PathBuf;
use std::sync::mpsc::Sender;

use super::{Device, Embeddings};
use crate::path::path_text;
use crate::{Embedding, Error, Model, Result};

/// What a worker made of one item.
pub struct Entry<T> {
    pub tag: T,
    /// The image's name, if it is in the room. Otherwise its error.
    pub image: Result<PathBuf>,
    pub caption: Option<String>,
}

/// A batch whose every item has been tried.
pub struct Decoded<T, Room> {
    pub room: Room,
    /// An error here is the device's.
    pub entries: Result<Vec<Entry<T>>>,
}

/// A batch whose images are running.
pub struct Started<T, Room> {
    room: Room,
    entries: Vec<Entry<T>>,
    /// One for each entry that has both an image and a caption.
    texts: Vec<Result<Embedding>>,
}

impl<T, Room> Started<T, Room> {
    pub fn new(
        device: &impl Device<Room = Room>,
        model: &mut Model,
        batch: Decoded<T, Room>,
    ) -> Result<Self> {
        let (mut room, entries) = (batch.room, batch.entries?);
        device.start(model, &mut room)?;
        // The captions are tokenised while the images run.
        let good = entries.iter().filter(|entry| entry.image.is_ok());
        let captions: Vec<&String> = good.filter_map(|entry| entry.caption.as_ref()).collect();
        let texts = model.embed_each_text(&captions)?;
        Ok(Self { room, entries, texts })
    }

    /// Waits for the results, and passes the empty room on.
    pub fn finish(
        mut self,
        device: &impl Device<Room = Room>,
        vacate: &Sender<Room>,
    ) -> Result<Vec<(T, Result<Embeddings>)>> {
        let images = device.finish(&mut self.room)?;
        vacate.send(self.room).ok();

        let (mut images, mut texts) = (images.into_iter(), self.texts.into_iter());
        let mut embeddings = |name: PathBuf, caption: Option<String>| {
            let image = images.next().expect("every image in the room has an embedding");
            let text = caption.and_then(|_| texts.next()).transpose();
            Ok(Embeddings {
                image: image.map_err(|_| Error::NonFinite(path_text(&name)))?,
                text: text.map_err(|_| Error::NonFinite(format!("the caption of {}", path_text(&name))))?,
            })
        };
        let result = |Entry { tag, image, caption }| (tag, image.and_then(|name| embeddings(name, caption)));
        Ok(self.entries.into_iter().map(result).collect())
    }
}
