//! From a JPEG's markers to the colour kernel's terms: how its chromas are upsampled, and where its pixels go.

use gpu::jpeg::colour::{Turn, Upsampling};

use crate::input::image::BaselineJpeg;

/// How the chromas are brought to the picture's size, along a row and down a column.
pub fn upsampling(jpeg: &BaselineJpeg) -> [Upsampling; 2] {
    let (luma, chroma) = (jpeg.components[0].blocks, jpeg.components[jpeg.components.len() - 1].blocks);
    // libjpeg repeats the samples of a halved plane that is at most two wide.
    let narrow = luma.0 > chroma.0 && jpeg.width <= 4;
    [(luma.0 > chroma.0, jpeg.width), (luma.1 > chroma.1, jpeg.height)].map(|(halved, pixels)| Upsampling {
        halved: halved.into(),
        blends: halved && !narrow,
        last: (pixels - 1) >> u32::from(halved),
    })
}

/// Where each stored pixel lies in the upright picture.
pub fn turn(jpeg: &BaselineJpeg) -> Turn {
    let exif = jpeg.orientation.to_exif();
    let (transposes, row_bytes) = (exif >= 5, 3 * jpeg.size().0);
    let (x_step, y_step) = if transposes { (row_bytes, 3) } else { (3, row_bytes) };
    // An axis that is reversed starts at its far end and steps backwards.
    let axis = |reversed: bool, step: u32, pixels: u32| match reversed {
        true => ((pixels - 1) * step, step.wrapping_neg()),
        false => (0, step),
    };
    let (x_origin, x_step) = axis(matches!(exif, 2 | 3 | 7 | 8), x_step, jpeg.width);
    let (y_origin, y_step) = axis(matches!(exif, 3 | 4 | 6 | 7), y_step, jpeg.height);
    Turn { origin: x_origin + y_origin, x_step, y_step, transposes }
}
