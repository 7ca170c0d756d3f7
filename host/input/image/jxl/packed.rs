//! A JPEG that was packed without loss is unpacked, as in Pillow, to have the very pixels that it had.
//!
//! The frame holds the JPEG's coefficients, and a box says how its file was laid out. The crate writes comments
//! and subsampled progressive scans wrongly, so it is given the plainest layout instead: the pixels are the same.

use image::metadata::Orientation;
use jxl_jbr::JpegBitstreamData;
use jxl_oxide::{JpegReconstructionStatus, JxlImage, JxlThreadPool};

use crate::input::image::{Decoder, RgbImage, jpeg};
use crate::panics;

pub(super) fn decode(image: &JxlImage, orientation: Orientation) -> Option<RgbImage> {
    if image.jpeg_reconstruction_status() != JpegReconstructionStatus::Available {
        return None;
    }
    let frame = image.frame(0)?;
    let layout = plain_layout(image.image_header().metadata.grayscale(), frame.header().do_ycbcr);
    let layout = JpegBitstreamData::try_parse(&layout).ok()??;
    let mut file = Vec::new();
    panics::contain(|| layout.reconstruct(frame, &[], &[], &[], &JxlThreadPool::none())?.write(&mut file))?
        .ok()?;
    Decoder { orientation, ..jpeg::open(&file).ok()? }.decode().ok()
}

/// A `jbrd` box for one sequential scan and no metadata.
fn plain_layout(grey: bool, ycbcr: bool) -> Vec<u8> {
    let (mut fields, components) = (Fields::default(), if grey { 1 } else { 3 });
    fields.put(grey.into(), 1);
    // Quantisers, frame, Huffman tables, scan and end.
    [0xdb, 0xc1, 0xc4, 0xda, 0xd9].into_iter().for_each(|marker| fields.put(marker - 0xc0, 6));

    // Each component has its own quantisers, of 16 bits.
    fields.put(components - 1, 2);
    for component in 0..components {
        fields.put(1, 1);
        fields.put(component, 2);
        fields.put((component + 1 == components).into(), 1);
    }
    // The components are named 1, or 1 to 3, or R, G and B.
    fields.put(if grey { 0 } else { 2 - u32::from(ycbcr) }, 2);
    (0..components).for_each(|component| fields.put(component, 2));

    // Two Huffman tables: for a difference of any size, and for any run of zeros before a value of any size.
    fields.put(1, 5);
    huffman_table(&mut fields, false, 0..=12);
    let runs = (0..16).flat_map(|run| (1..=11).map(move |size| run << 4 | size));
    huffman_table(&mut fields, true, [0x00, 0xf0].into_iter().chain(runs));

    // The scan has all bits of coefficients 0 to 63, and each component uses those tables.
    fields.put(components - 1, 2);
    fields.put(63 << 6, 20);
    (0..components).for_each(|component| fields.put(component, 6));
    // One pass, and no oddities to reproduce.
    fields.put(0, 9);
    fields.bytes
}

/// Gives each of `symbols` a code of 8 bits. The AC table is the last.
fn huffman_table(fields: &mut Fields, is_ac: bool, symbols: impl Iterator<Item = u32>) {
    // The box ends each table with a symbol that is not written.
    let symbols: Vec<u32> = symbols.chain([256]).collect();
    fields.put(if is_ac { 0b1001 } else { 0 }, 4);
    // A number's first two bits choose its form. The last form is a byte, which for a symbol counts from 1.
    for length in 0..=16 {
        fields.put(if length == 8 { symbols.len() as u32 } else { 0 } << 2 | 3, 10);
    }
    for symbol in symbols {
        if symbol == 0 { fields.put(0, 4) } else { fields.put((symbol - 1) << 2 | 3, 10) }
    }
}

/// Numbers packed from the lowest bit up.
#[derive(Default)]
struct Fields {
    bytes: Vec<u8>,
    bits: usize,
}

impl Fields {
    fn put(&mut self, value: u32, width: usize) {
        self.bytes.resize((self.bits + width).div_ceil(8), 0);
        for bit in 0..width {
            self.bytes[self.bits / 8] |= ((value >> bit & 1) as u8) << (self.bits % 8);
            self.bits += 1;
        }
    }
}
