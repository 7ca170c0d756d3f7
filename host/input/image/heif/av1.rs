//! One AV1 frame, from rav1d.
//!
//! `rusty_av1d` is rav1d with its Rust interface. rav1d's own release has only the C one, where a panic
//! cannot be caught, and a damaged frame panics.

use heic_rs::context::Context;
use heic_rs::hevc::{ChromaFormat, Frame};
use rusty_av1d::pixel::YUVRange;
use rusty_av1d::{Decoder, PixelLayout, PlanarImageComponent, Rav1dError, Settings};

use super::colour::{Coding, Picture};
use crate::input::image::Fault;
use crate::panics;

/// What a decoder takes for a frame of any size.
pub(super) const TABLES: usize = 1 << 20;

/// The sampling that an item's header declares.
pub(super) fn chroma(heif: &Context, item: u32) -> Result<ChromaFormat, Fault> {
    let flags = heif.meta.props.find(item, b"av1C").and_then(|config| config.payload.get(2));
    // Three bits: no colour, half the columns, half the rows.
    Ok(match flags.ok_or(heic_rs::Error::MissingBox("av1C"))? >> 2 & 0b111 {
        0b000 => ChromaFormat::Yuv444,
        0b010 => ChromaFormat::Yuv422,
        0b011 => ChromaFormat::Yuv420,
        _ => ChromaFormat::Monochrome,
    })
}

pub(super) fn decode(data: &[u8], (width, height): (u32, u32)) -> Result<Picture, Fault> {
    let picture = panics::contain(|| first_picture(data, width * height)).and_then(Result::ok);
    let picture = picture.ok_or(Fault::Broken("its AV1 data is invalid".into()))?;
    let (width, height) = (picture.width(), picture.height());
    let chroma = match picture.pixel_layout() {
        PixelLayout::I400 => ChromaFormat::Monochrome,
        PixelLayout::I420 => ChromaFormat::Yuv420,
        PixelLayout::I422 => ChromaFormat::Yuv422,
        PixelLayout::I444 => ChromaFormat::Yuv444,
    };
    let chroma_size = chroma.chroma_size(width, height);
    let frame = Frame {
        width,
        height,
        bit_depth: picture.bit_depth() as u8,
        chroma,
        y: plane(&picture, PlanarImageComponent::Y, (width, height)),
        cb: plane(&picture, PlanarImageComponent::U, chroma_size),
        cr: plane(&picture, PlanarImageComponent::V, chroma_size),
        y_stride: width,
        c_stride: chroma_size.0,
    };
    let full_range = picture.color_range() == YUVRange::Full;
    Ok(Picture { frame, coding: Coding { matrix: picture.matrix_coefficients() as u16, full_range } })
}

fn first_picture(data: &[u8], most_pixels: u32) -> Result<rusty_av1d::Picture, Rav1dError> {
    let mut settings = Settings::new();
    settings.set_n_threads(1);
    settings.set_frame_size_limit(most_pixels);
    // Of a progressive image, only the last and best layer.
    settings.set_all_layers(false);
    let mut decoder = Decoder::with_settings(&settings)?;
    decoder.send_data(data.into(), None, None, None)?;
    decoder.get_picture()
}

fn plane(picture: &rusty_av1d::Picture, component: PlanarImageComponent, size: (u32, u32)) -> Vec<u16> {
    let (width, stride) = (size.0 as usize, picture.stride(component) as usize);
    let mut samples = Vec::with_capacity(width * size.1 as usize);
    for y in 0..size.1 as usize {
        let row = &picture.plane(component)[y * stride..];
        match picture.bit_depth() {
            8 => samples.extend(row[..width].iter().map(|&byte| u16::from(byte))),
            _ => samples.extend(row.as_chunks().0[..width].iter().map(|&pair| u16::from_ne_bytes(pair))),
        }
    }
    samples
}
