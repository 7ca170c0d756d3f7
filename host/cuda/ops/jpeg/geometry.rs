//! From what a JPEG's markers say to what the kernels need: where its units lie, and where its pixels go.

use gpu::jpeg::UNIT_LEN;
use gpu::jpeg::colour::{Turn, Upsampling};

use crate::input::image::BaselineJpeg;

/// The component of each unit of an MCU.
pub fn mcu_components(jpeg: &BaselineJpeg) -> impl DoubleEndedIterator<Item = u32> {
    let units = |index: usize| (jpeg.components[index].blocks.0 * jpeg.components[index].blocks.1) as usize;
    (0..jpeg.components.len()).flat_map(move |index| std::iter::repeat_n(index as u32, units(index)))
}

/// The samples of all components, padded to whole MCUs.
pub fn samples(jpeg: &BaselineJpeg) -> usize {
    let (across, down) = jpeg.mcus();
    (across * down) as usize * mcu_components(jpeg).count() * UNIT_LEN as usize
}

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
