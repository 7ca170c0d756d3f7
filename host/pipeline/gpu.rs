//! The pipeline on a GPU: the workers only decode.
//!
//! Each decodes into pinned memory of its own and queues a copy, which runs beside the kernels. The
//! launcher has the whole batch resized into the model's input, and queues the model and a copy back.

use super::{Device, Setback};
use crate::cuda::{Download, Gpu, ImageBatch, Staging};
use crate::input::image::Decoder;
use crate::model::check_finite;
use crate::resize::{Plan, Resize};
use crate::{Embedding, Model, Result};

/// The GPU memory in a room for each image. A 640x480 photo takes 1.2 MiB.
const BYTES_PER_IMAGE: usize = 3 << 19;
/// A room takes at most one part in this many of the GPU's free memory, and never more than 1 GiB.
const MEMORY_PARTS: usize = 16;

pub struct OnGpu {
    gpu: Gpu,
    uploads: Gpu,
    resize: Resize,
    batch_size: usize,
    room_bytes: usize,
    dimension: usize,
}

pub struct Room {
    images: ImageBatch,
    embeddings: Download,
}

#[derive(Default)]
pub struct Scratch {
    /// Made by the worker itself for its first image, so that a small job pins little memory.
    staging: Option<Staging>,
    /// The last image's size and plan. In many collections all images have one size.
    plan: Option<((u32, u32), Plan)>,
}

impl OnGpu {
    pub fn new(gpu: &Gpu, model: &Model) -> Result<Self> {
        let batch_size = model.batch_size();
        let most = (gpu.free_memory()? / MEMORY_PARTS).min(1 << 30);
        Ok(Self {
            gpu: gpu.clone(),
            uploads: gpu.fork()?,
            resize: *model.resize(),
            batch_size,
            room_bytes: batch_size.saturating_mul(BYTES_PER_IMAGE).min(most),
            dimension: model.dimension(),
        })
    }
}

impl Device for OnGpu {
    type Room = Room;
    type Scratch = Scratch;

    fn room(&self) -> Result<(Room, usize)> {
        let images = ImageBatch::new(&self.uploads, self.resize.output(), self.batch_size, self.room_bytes)?;
        let slots = images.slots();
        Ok((Room { images, embeddings: Download::new(&self.gpu, slots) }, slots))
    }

    fn put(&self, image: Decoder, room: &Room, slot: usize, scratch: &mut Scratch) -> Result<(), Setback> {
        let staging = match &mut scratch.staging {
            Some(staging) => staging,
            none => none.insert(room.images.staging()?),
        };
        let size = image.size();
        scratch.plan.take_if(|(planned, _)| *planned != size);
        let (_, plan) = scratch.plan.get_or_insert_with(|| (size, self.resize.plan(size)));

        if let Some(place) = room.images.place(plan) {
            return place.fill(slot, staging, |pixels| Ok(image.decode_into(pixels)?));
        }
        let resized = plan.apply(&image.decode()?);
        room.images.place_resized().fill(slot, staging, |pixels| {
            pixels.copy_from_slice(&resized);
            Ok(())
        })
    }

    fn start(&self, model: &mut Model, Room { images, embeddings }: &mut Room) -> Result<()> {
        model.start_on_gpu(
            images.count(),
            |range, pixels| self.gpu.resize(images, range, pixels),
            |range, values| embeddings.start(range, values),
        )
    }

    fn finish(&self, Room { images, embeddings }: &mut Room) -> Result<Vec<Result<Embedding>>> {
        let rows =
            embeddings.wait()?.take(images.count()).map(|row| row[..self.dimension].to_vec()).collect();
        images.clear()?;
        Ok(check_finite(rows, |_| String::new()))
    }
}
