//! HEIC and AVIF: one container, HEIF, around frames of two video codecs.
//!
//! `heic-rs` parses the container and decodes HEVC, and rav1d decodes AV1. Tiles, alpha, colours and
//! orientation are the same for both, and are done here.

mod av1;
mod colour;
mod hevc;
mod layer;

use heic_rs::context::Context;
use heic_rs::ftyp::FileType;
use heic_rs::meta::iref::{RefKind, targets};
use heic_rs::props::simple::Clap;
use heic_rs::{Brand, Error, Mirror, Transform};
use image::metadata::Orientation;

use super::{Decoder, Fault, exif};
use colour::Window;
use layer::{Codec, Layer};

/// Whether the first box names a kind of HEIF. Videos and raw photos start with the same box.
pub(super) fn is_heif(start: &[u8]) -> bool {
    let [a, b, c, d, b'f', b't', b'y', b'p', ref brands @ ..] = *start else { return false };
    let count = (u32::from_be_bytes([a, b, c, d]) as usize).saturating_sub(8) / 4;
    brands.as_chunks().0.iter().take(count).any(|brand| Brand::from_fourcc(brand).is_some())
}

pub(super) fn open(file: &[u8]) -> Result<Decoder<'_>, Fault> {
    // `Context::open` would turn AVIF away for its brand, which nothing else looks at.
    let ftyp = FileType { major: Brand::Mif1, effective: Brand::Mif1, minor_version: 0, compatible_count: 0 };
    let heif = Context { file, ftyp, meta: heic_rs::meta::parse(file)? };
    let primary = heif.meta.primary;
    let colour = Layer::of(&heif, primary)?;
    let alpha = colour.alpha(&heif, primary)?;
    let premultiplied = !targets(&heif.meta.refs, primary, RefKind::Other(*b"prem")).is_empty();

    let transforms = heif.props(primary)?.transforms;
    let window = match &transforms[..] {
        // Pillow shows an AVIF uncropped.
        _ if colour.codec == Codec::Av1 => Window::whole(colour.size),
        [_, later @ ..] if later.iter().any(|step| matches!(step, Transform::Crop(_))) => {
            return Err(Fault::Unsupported("a HEIC that is cropped after it is turned".into()));
        }
        [Transform::Crop(aperture), ..] => window(aperture, colour.size),
        _ => Window::whole(colour.size),
    };
    let orientation = match orientation(&transforms) {
        Orientation::NoTransforms if colour.codec == Codec::Av1 => orientation_in_xmp(&heif),
        orientation => orientation,
    };
    let smooth = colour.codec == Codec::Av1 || splits_chroma(orientation, &window);
    Ok(Decoder {
        stored: (window.width as u32, window.height as u32),
        orientation,
        scratch: colour.peak_memory() + alpha.as_ref().map_or(0, Layer::peak_memory),
        read: Box::new(move |out| {
            let picture = colour.decode(&heif)?;
            let alpha = alpha.map(|alpha| alpha.decode(&heif)).transpose()?;
            colour::to_rgb(picture, colour.codec, smooth, &window, out)?;
            if let Some(alpha) = alpha {
                colour::apply_alpha(&alpha, colour.codec, premultiplied, &window, out);
            }
            Ok(())
        }),
    })
}

/// The clean aperture: the part of a frame that is shown, given by its size and its centre's offset.
fn window(aperture: &Clap, (width, height): (u32, u32)) -> Window {
    let span = |length: (u32, u32), offset: (i32, u32), whole: u32| {
        let length = f64::from(length.0) / f64::from(length.1);
        let start = (f64::from(offset.0) / f64::from(offset.1) + (f64::from(whole) - length) / 2.0).floor();
        let end = (start + length.round()).min(whole.into());
        (start as usize, (end - start.max(0.0)) as usize)
    };
    let (left, width) = span(aperture.width, aperture.horiz_off, width);
    let (top, height) = span(aperture.height, aperture.vert_off, height);
    Window { left, top, width, height }
}

/// The container's turns and mirrorings as one. They overrule EXIF, which phones fill in as well.
fn orientation(transforms: &[Transform]) -> Orientation {
    use Orientation::*;
    // So far: this many quarter turns clockwise, and then perhaps a flip from left to right.
    let (mut turns, mut flipped) = (0, false);
    for transform in transforms {
        let anticlockwise = match transform {
            Transform::Rotate(rotation) => usize::from(rotation.degrees() / 90),
            // The crate has the axes' names the wrong way round: this one swaps top and bottom.
            Transform::Mirror(Mirror::LeftRight) => 2,
            _ => 0,
        };
        turns = (turns + if flipped { anticlockwise } else { 4 - anticlockwise }) % 4;
        flipped ^= matches!(transform, Transform::Mirror(_));
    }
    match flipped {
        false => [NoTransforms, Rotate90, Rotate180, Rotate270][turns],
        true => [FlipHorizontal, Rotate90FlipH, FlipVertical, Rotate270FlipH][turns],
    }
}

/// Whether turning leaves a lone row or column at the start. libheif then interpolates the chroma, which it
/// otherwise repeats.
fn splits_chroma(orientation: Orientation, window: &Window) -> bool {
    let (odd_width, odd_height) = (window.width % 2 == 1, window.height % 2 == 1);
    match orientation {
        Orientation::NoTransforms => false,
        Orientation::Rotate90 => odd_height,
        Orientation::Rotate270 => odd_width,
        _ => odd_width || odd_height,
    }
}

/// Pillow turns an AVIF as its XMP packet says, if neither the container nor EXIF has an orientation.
fn orientation_in_xmp(heif: &Context) -> Orientation {
    let primary = heif.meta.primary;
    let in_exif = heif.exif(primary).ok().flatten().and_then(exif::code_in_exif);
    let xmp = heif.xmp_item(primary).filter(|_| in_exif.is_none()).and_then(|item| heif.item_data(item).ok());
    exif::orientation(None, xmp.as_deref())
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        match error {
            Error::Truncated(_) => Self::CutOff,
            Error::MissingBox("meta") => Self::Unsupported("a HEIF file with no still image".into()),
            Error::Unsupported(feature) => Self::Unsupported(format!("a HEIF file with this: {feature}")),
            Error::Malformed(cause) => Self::Broken(cause.into()),
            error => Self::Broken(error.to_string()),
        }
    }
}
