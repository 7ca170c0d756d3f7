//! JPEG, straight from `zune-jpeg`: the `image` crate would copy the file, parse its header three
//! times and paint the missing part of a cut-off file grey.

use zune_jpeg::JpegDecoder;
use zune_jpeg::errors::DecodeErrors;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

use super::{Decoder, Fault, exif};

pub(super) fn open(bytes: &[u8]) -> Result<Decoder<'_>, Fault> {
    let options = DecoderOptions::default()
        .set_max_width(usize::MAX)
        .set_max_height(usize::MAX)
        .jpeg_set_out_colorspace(ColorSpace::RGB);

    // Stray bytes between the headers are harmless. A fault among the pixels is not.
    let mut jpeg = JpegDecoder::new_with_options(ZCursor::new(bytes), options.set_strict_mode(false));
    jpeg.decode_headers()?;
    jpeg.set_options(options.set_strict_mode(true));

    let info = jpeg.info().ok_or(Fault::CutOff)?;
    let coefficients = size_of::<i16>() * usize::from(info.components);
    Ok(Decoder {
        stored: (info.width.into(), info.height.into()),
        orientation: exif::orientation(jpeg.exif().map(Vec::as_slice), jpeg.xmp().map(Vec::as_slice)),
        scratch: if jpeg.buffers_all_coefficients() == Some(true) { coefficients } else { 0 },
        read: Box::new(move |out| Ok(jpeg.decode_into(out)?)),
    })
}

impl From<DecodeErrors> for Fault {
    fn from(error: DecodeErrors) -> Self {
        match error {
            _ if error.is_recoverable_eof() => Self::CutOff,
            DecodeErrors::Unsupported(_) => Self::Unsupported(error.to_string()),
            _ => Self::Broken(error.to_string()),
        }
    }
}
