//! A batch of images, compressed or not, to a tower's input: upload, decode and resize.

use std::ops::Range;

use gpu::view::Global;

use super::arena::{Arena, Wave};
use super::ops::jpeg::{DecodeLaunches, Decodes};
use super::ops::resize::{ResizeLaunches, Resizes, SPARE_BYTES};
use super::transfer::Downloads;
use super::{Gpu, HuffmanRung, Tensor};
use crate::Result;
use crate::backend::{Image, ImageData, Loading};

/// The most GPU memory that a pixel takes: at 4:4:4, its coefficients, samples, colours and some bits.
const MOST_BYTES_A_PIXEL: usize = 15;

/// The pixels of the largest image that is worth sending to this GPU as it is.
pub(super) fn most_pixels(gpu: &Gpu) -> usize {
    Arena::budget(gpu) / MOST_BYTES_A_PIXEL
}

/// See [`Backend::load_images`](crate::backend::Backend::load_images).
pub(super) fn load(
    gpu: &Gpu,
    (arena, downloads): (&mut Arena, &Downloads),
    images: &[&Image],
    out: &mut Tensor<u8>,
) -> Result<Loading<Gpu>> {
    let mut starts = vec![0];
    for (width, height) in images.iter().map(|image| image.plan().output()) {
        starts.push(starts[starts.len() - 1] + 3 * width * height);
    }
    out.reshape(&[starts[images.len()]])?;
    let out = gpu.view(out)?.cast::<u8>();
    let target = |index: usize| out.slice(starts[index] as u32, (starts[index + 1] - starts[index]) as u32);

    let (mut waves, mut uploaded) = (Vec::new(), None);
    arena.in_waves(&Vec::from_iter(images.iter().map(|image| bytes(image))), |arena, range| {
        let (odd, arrived) = arena.run(
            |wave| describe(wave, images, range.clone(), target),
            // SAFETY: an image has its plan's size, and its target is its own part of `out`.
            |(decodes, resizes)| unsafe {
                let odd = decodes.launch(gpu, downloads)?;
                resizes.launch(gpu).map(|()| odd)
            },
        )?;
        uploaded.get_or_insert(arrived);
        waves.push((range, odd));
        Ok(())
    })?;

    // An image that was in no wave is too large for the memory that is left.
    let mut declined = vec![true; images.len()];
    let declined = move || {
        for (range, odd) in waves {
            declined[range].iter_mut().zip(odd()?).for_each(|(declined, odd)| *declined = odd != 0);
        }
        Ok(declined)
    };
    Ok(Loading { uploaded: uploaded.map_or_else(|| gpu.mark(), Ok)?, declined: Box::new(declined) })
}

/// About the GPU memory that an image takes until it is resized.
fn bytes(image: &Image) -> usize {
    let decoding = match image.data() {
        ImageData::Jpeg(jpeg) => Decodes::bytes(jpeg),
        ImageData::Rgb(_) => 0,
    };
    decoding + image.data().decoded_bytes() + Resizes::bytes(image.plan())
}

fn describe<'a>(
    wave: &mut Wave<'a>,
    images: &[&'a Image],
    range: Range<usize>,
    target: impl Fn(usize) -> Global<u8>,
) -> (DecodeLaunches, ResizeLaunches) {
    let (mut decodes, mut resizes) = (Decodes::new(wave, HuffmanRung::BEST, range.len()), Resizes::default());
    for (index, image) in images[range.clone()].iter().enumerate() {
        let pixels = match image.data() {
            ImageData::Rgb(pixels) => wave.upload(pixels.as_raw(), SPARE_BYTES),
            ImageData::Jpeg(jpeg) => {
                let pixels = wave.scratch(image.data().decoded_bytes() + SPARE_BYTES as usize);
                decodes.add(wave, index, jpeg, pixels);
                pixels
            }
        };
        resizes.add(wave, image.plan(), pixels, target(range.start + index));
    }
    (decodes.upload(wave), resizes.upload(wave))
}
