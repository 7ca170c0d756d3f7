//! GIF, straight from the `gif` crate: the `image` crate paints black what the first frame leaves of the
//! canvas, and cuts a frame that is larger.

use gif::{DecodeOptions, DecodingError};
use image::metadata::Orientation;

use super::{Decoder, Fault, alpha};

pub(super) fn open(bytes: &[u8]) -> Result<Decoder<'_>, Fault> {
    let mut gif = DecodeOptions::new().read_info(bytes)?;
    let frame = gif.next_frame_info()?.ok_or(Fault::Broken("it has no frame".into()))?.clone();
    let [left, top, columns, rows] = [frame.left, frame.top, frame.width, frame.height].map(usize::from);
    let (width, height) = ((left + columns).max(gif.width().into()), (top + rows).max(gif.height().into()));
    Ok(Decoder {
        stored: (width as u32, height as u32),
        orientation: Orientation::NoTransforms,
        scratch: columns * rows,
        read: Box::new(move |out| {
            let mut indices = vec![0; columns * rows];
            gif.read_into_buffer(&mut indices)?;
            let (palette, pixels) = (gif.palette()?.as_chunks().0, out.as_chunks_mut().0);
            let colour = |index: u8| match frame.transparent == Some(index) {
                true => alpha::WHITE,
                false => palette.get(usize::from(index)).copied().unwrap_or([0; 3]),
            };
            // As in Pillow, the canvas is transparent if any colour is, or else has the first.
            pixels.fill(colour(frame.transparent.unwrap_or(0)));
            for (row, indices) in pixels.chunks_mut(width).skip(top).zip(indices.chunks(columns.max(1))) {
                row[left..].iter_mut().zip(indices).for_each(|(pixel, &index)| *pixel = colour(index));
            }
            Ok(())
        }),
    })
}

impl From<DecodingError> for Fault {
    fn from(error: DecodingError) -> Self {
        match error {
            DecodingError::UnexpectedEof => Self::CutOff,
            DecodingError::Io(error) => Self::in_memory(&error),
            error => Self::Broken(error.to_string()),
        }
    }
}
