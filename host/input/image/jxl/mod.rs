//! JPEG XL, through `jxl-oxide`.

mod dither;
mod packed;

use std::error::Error;
use std::io;

use heic_rs::boxes::BoxIter;
use image::metadata::Orientation;
use jxl_oxide::{AllocTracker, AuxBoxData, JxlImage, JxlThreadPool};

use super::{Decoder, Fault, alpha, exif, pixel_count};

/// What the decoder may take beyond the file's length, until the header has said how large the image is.
const HEADER_MEMORY: usize = 64 << 20;

/// The quantisers and scan orders of a lossy frame of any size.
const TABLES: usize = 3 << 20;

pub(super) fn open(file: &[u8]) -> Result<Decoder<'_>, Fault> {
    let memory = AllocTracker::with_limit(HEADER_MEMORY + 2 * file.len());
    let image = JxlImage::builder().pool(JxlThreadPool::none()).alloc_tracker(memory.clone()).read(file);
    let image = image.map_err(fault)?;
    let header = image.image_header();
    let pixels = pixel_count((image.width(), image.height()))?;
    if image.pixel_format().has_black() {
        return Err(Fault::Unsupported("a JPEG XL in CMYK".into()));
    }

    // Each layer up to the first that is shown is kept in floats, beside the planes that filters work on.
    let layers = image.frame_by_keyframe(0).filter(|_| image.num_loaded_keyframes() > 0);
    let layers = layers.ok_or(Fault::CutOff)?.index() + 1;
    let planes = (3 + header.metadata.ec_info.len()) * (layers + 2);
    let scratch = TABLES + 2 * file.len() + (planes * size_of::<f32>()).saturating_mul(pixels);
    // A frame may claim to be far larger than its image.
    memory.expand_limit(scratch.saturating_mul(2));

    // Rendering applies the orientation in the header, which overrules the metadata.
    let coded =
        Orientation::from_exif(header.metadata.orientation as u8).unwrap_or(Orientation::NoTransforms);
    let upright = coded == Orientation::NoTransforms;
    Ok(Decoder {
        stored: (image.width(), image.height()),
        orientation: if upright { orientation_in_metadata(file, &image) } else { Orientation::NoTransforms },
        scratch,
        read: Box::new(move |out| match packed::decode(&image, coded) {
            Some(pixels) if pixels.len() == out.len() => {
                out.copy_from_slice(&pixels);
                Ok(())
            }
            _ => render(&image, out),
        }),
    })
}

fn orientation_in_metadata(file: &[u8], image: &JxlImage) -> Orientation {
    let boxes = image.aux_boxes();
    let exif = match boxes.first_exif() {
        Ok(AuxBoxData::Data(exif)) => exif.payload().get(exif.tiff_header_offset() as usize..).map(Vec::from),
        Ok(_) => None,
        // Pillow's plug-in leaves out the offset that the box should start with.
        Err(_) => BoxIter::new(file).find(b"Exif").ok().flatten().map(|exif| exif.payload.to_vec()),
    };
    exif::orientation(exif.as_deref(), boxes.first_xml().map(Some).unwrap_or(None))
}

fn render(image: &JxlImage, out: &mut [u8]) -> Result<(), Fault> {
    let frame = image.render_frame(0).map_err(fault)?;
    let mut samples = frame.stream();
    let (width, channels) = (image.width() as usize, samples.channels() as usize);
    let extra_channels = &image.image_header().metadata.ec_info;
    let premultiplied = extra_channels.iter().find_map(|channel| channel.alpha_associated()) == Some(true);

    let metadata = &image.image_header().metadata;
    let deep = metadata.bit_depth.bits_per_sample() > 8;
    // libjxl dithers after it has mirrored an image, but before it swaps rows and columns.
    let transposed = metadata.orientation > 4;
    let (mut floats, mut row) = (vec![0f32; width * channels], vec![0u8; width * channels]);
    for (y, out) in out.as_chunks_mut().0.chunks_exact_mut(width).enumerate() {
        samples.write_to_buffer(&mut floats);
        for (x, (bytes, floats)) in
            row.chunks_exact_mut(channels).zip(floats.chunks_exact(channels)).enumerate()
        {
            for (channel, (byte, &sample)) in bytes.iter_mut().zip(floats).enumerate() {
                *byte = match deep {
                    // As in Pillow, deeper samples are scaled to 16 bits, of which the high byte is kept.
                    true => ((sample * 65535.0 + 0.5) as u16 >> 8) as u8,
                    false => dither::to_byte(sample, if transposed { (y, x) } else { (x, y) }, channel),
                };
            }
        }
        for (rgb, pixel) in out.iter_mut().zip(row.chunks_exact(channels)) {
            let (colour, alpha) = match *pixel {
                [grey] => ([grey; 3], 255),
                [grey, alpha] => ([grey; 3], alpha),
                _ => ([pixel[0], pixel[1], pixel[2]], pixel.get(3).copied().unwrap_or(255)),
            };
            *rgb = alpha::onto_white(colour, alpha, premultiplied);
        }
    }
    Ok(())
}

fn fault(error: Box<dyn Error + Send + Sync>) -> Fault {
    error.downcast_ref::<io::Error>().map_or_else(|| Fault::Broken(error.to_string()), Fault::in_memory)
}
