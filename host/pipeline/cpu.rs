//! The pipeline on the CPU: the workers resize, and the launcher runs the model on all cores.

use std::collections::BTreeMap;
use std::mem::take;
use std::sync::Mutex;

use super::{Device, Setback};
use crate::input::image::Decoder;
use crate::resize::Resize;
use crate::{Embedding, Model, Result};

pub struct OnCpu {
    resize: Resize,
    batch_size: usize,
}

#[derive(Default)]
pub struct Room {
    /// Resized, by slot.
    images: Mutex<BTreeMap<usize, Vec<u8>>>,
    embeddings: Vec<Result<Embedding>>,
}

impl OnCpu {
    pub fn new(model: &Model) -> Self {
        Self { resize: *model.resize(), batch_size: model.batch_size() }
    }
}

impl Device for OnCpu {
    type Room = Room;
    type Scratch = ();

    fn room(&self) -> Result<(Room, usize)> {
        Ok((Room::default(), self.batch_size))
    }

    fn put(&self, image: Decoder, room: &Room, slot: usize, (): &mut ()) -> Result<(), Setback> {
        let resized = self.resize.apply(&image.decode()?);
        room.images.lock().expect("inserting cannot panic").insert(slot, resized);
        Ok(())
    }

    fn start(&self, model: &mut Model, room: &mut Room) -> Result<()> {
        let images = take(room.images.get_mut().expect("inserting cannot panic"));
        let pixels = Vec::from_iter(images.into_values()).concat();
        room.embeddings = model.embed_each_image(&pixels, |_| String::new())?;
        Ok(())
    }

    fn finish(&self, room: &mut Room) -> Result<Vec<Result<Embedding>>> {
        Ok(take(&mut room.embeddings))
    }
}
