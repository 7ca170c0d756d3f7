//! The cores' part: each worker takes an input as far as it must go before the device can have it.
//!
//! For a GPU, a baseline JPEG is only parsed, a progressive one is rewritten as baseline, and any other image
//! is only decoded. For the CPU, and for an image that a GPU has declined, the worker also resizes.

use std::fs::File;
use std::sync::Arc;

use super::batcher::Ready;
use super::budget::{Budget, DECODING};
use super::input::Content;
use super::queue::Queue;
use super::request::Ticket;
use super::tower::Prepared;
use crate::backend::{Image, ImageData};
use crate::input::image::{self, BaselineJpeg, Decoder, Fault, ProgressiveJpeg, RgbImage};
use crate::model::definition::Definition;
use crate::resize::Planner;
use crate::{Error, Result, panics};

/// What all workers share.
pub struct Workers {
    definition: Arc<Definition>,
    planner: Planner,
    /// For images that have the model's size already.
    planner_of_resized: Planner,
    /// Pixels in the largest image that goes to the device as it is.
    most_pixels: usize,
    /// Bytes in the largest decoded image that may wait in memory for its batch.
    most_bytes: usize,
    /// A worker takes from this before [`DECODING`] and never the other way round, so no two can wait for
    /// each other.
    files: Budget,
}

impl Workers {
    /// For a device that takes images of up to `most_pixels`, in a process that may use so much `memory`.
    pub fn new(definition: Arc<Definition>, most_pixels: usize, memory: usize) -> Self {
        Self {
            planner: Planner::new(definition.resize),
            planner_of_resized: Planner::unchanged(),
            // A device pads only with black, so the cores resize for a model that wants another colour.
            most_pixels: if definition.resize.fill() == 0 { most_pixels } else { 0 },
            definition,
            most_bytes: memory / 64,
            files: Budget::new((memory / 16).min(512 << 20)),
        }
    }

    /// One worker's life.
    pub fn work(&self, queue: &Queue) {
        while let Some((ticket, route)) = queue.next_task() {
            queue.finish_task(route, self.do_task(ticket));
        }
    }

    /// Makes an input ready, or else answers it with its error.
    fn do_task(&self, mut ticket: Ticket) -> Option<Ready> {
        if ticket.is_abandoned() {
            return None;
        }
        let prepared = panics::contain(|| self.prepare(&mut ticket));
        match prepared.unwrap_or_else(|| Ok(Err(Error::file(ticket.name(), "ferroclip gave up on it")))) {
            Ok(Ok(prepared)) => return Some((ticket, prepared)),
            Ok(Err(error)) => ticket.answer(Ok(Err(error))),
            Err(error) => ticket.answer(Err(error)),
        }
        None
    }

    /// The inner error is the input's, and the outer one the engine's.
    fn prepare(&self, ticket: &mut Ticket) -> Result<Result<Prepared>> {
        let most_pixels = if ticket.declined { 0 } else { self.most_pixels };
        let image = match &ticket.input.content {
            Content::Text(text) => {
                return Ok(self.definition.tokenizer()?.encode(text).map(Prepared::Tokens));
            }
            Content::Pixels(Err(cause)) => return Ok(Err(Error::file(ticket.name(), cause))),
            Content::Pixels(Ok(pixels)) => Ok(self.decoded(pixels.clone(), most_pixels)),
            Content::Resized(pixels) => {
                Ok(Image::new(ImageData::Rgb(pixels.clone()), &self.planner_of_resized))
            }
            Content::Bytes(bytes) => self.encoded(bytes, most_pixels),
            Content::File(path) => {
                File::open(path).map_err(Fault::from).and_then(|file| self.file(&file, ticket, most_pixels))
            }
        };
        Ok(image.map(Prepared::Image).map_err(|fault| Error::file(ticket.name(), fault)))
    }

    fn file(&self, file: &File, ticket: &mut Ticket, most_pixels: usize) -> Result<Image, Fault> {
        let metadata = file.metadata()?;
        let _share = self.files.take(metadata.len() as usize);
        let bytes = image::read(file, metadata.len())?;
        let image = self.encoded(&bytes, most_pixels)?;
        if !metadata.is_file() {
            // A pipe cannot be read again, should the device decline the image.
            ticket.input = super::Input::bytes(bytes).named(ticket.name());
        }
        Ok(image)
    }

    fn encoded(&self, bytes: &[u8], most_pixels: usize) -> Result<Image, Fault> {
        if let Some(jpeg) = (most_pixels > 0).then(|| self.for_the_kernels(bytes, most_pixels)).flatten() {
            return Ok(Image::new(ImageData::Jpeg(jpeg), &self.planner));
        }
        let decoder = Decoder::new(bytes)?;
        let _share = DECODING.take(decoder.peak_memory());
        Ok(self.decoded(Arc::new(decoder.decode()?), most_pixels))
    }

    fn for_the_kernels(&self, bytes: &[u8], most_pixels: usize) -> Option<BaselineJpeg> {
        let fits = |(width, height): (u32, u32)| width as usize * height as usize <= most_pixels;
        BaselineJpeg::parse(bytes).filter(|jpeg| fits(jpeg.size())).or_else(|| {
            let progressive = ProgressiveJpeg::open(bytes).filter(|jpeg| fits(jpeg.size()))?;
            let _share = DECODING.take(progressive.peak_memory());
            progressive.into_baseline()
        })
    }

    fn decoded(&self, pixels: Arc<RgbImage>, most_pixels: usize) -> Image {
        if pixels.len() <= (3 * most_pixels).min(self.most_bytes) {
            return Image::new(ImageData::Rgb(pixels), &self.planner);
        }
        let plan = self.planner.plan(pixels.dimensions());
        let (width, height) = plan.output();
        let resized = RgbImage::from_raw(width as u32, height as u32, plan.apply(&pixels));
        Image::new(ImageData::Rgb(resized.expect("a plan gives its size").into()), &self.planner_of_resized)
    }
}
