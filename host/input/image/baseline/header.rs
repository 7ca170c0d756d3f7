//! The marker segments before a JPEG's first scan, read by libjpeg's rules.

use super::huffman::{self, HuffmanCodes};
use super::{Component, blocks_in_mcu, split_marker};

const BASELINE_FRAME: u8 = 0xc0;
/// Differs from the baseline only in allowing more tables, and quantisers of 16 bits.
const EXTENDED_FRAME: u8 = 0xc1;
const PROGRESSIVE_FRAME: u8 = 0xc2;
const HUFFMAN_TABLES: u8 = 0xc4;
pub(super) const START_OF_SCAN: u8 = 0xda;
pub(super) const QUANTISER_TABLES: u8 = 0xdb;
const RESTART_INTERVAL: u8 = 0xdd;
const APP0: u8 = 0xe0;
const APP14: u8 = 0xee;
const APP15: u8 = 0xef;
const COMMENT: u8 = 0xfe;

/// The standard's limit.
const MAX_BLOCKS_IN_MCU: u32 = 10;

pub(super) struct Header {
    pub width: u32,
    pub height: u32,
    pub components: Vec<Component>,
    /// In MCUs, or 0 where there are no restart markers.
    pub restart_interval: u32,
}

/// Takes a marker and its body off `rest`. Stray bytes, and markers with no body, are passed over.
pub(super) fn next_segment<'a>(rest: &mut &'a [u8]) -> Option<(u8, &'a [u8])> {
    loop {
        let marker;
        (marker, *rest) = split_marker(&rest[memchr::memchr(0xff, rest)?..])?;
        if !matches!(marker, 0 | 0xd0..=0xd7) {
            let length = u16::from_be_bytes(rest.split_off(..2)?.try_into().ok()?);
            return Some((marker, rest.split_off(..length.saturating_sub(2).into())?));
        }
    }
}

/// What the segments have said so far. A later table replaces an earlier one of the same number.
#[derive(Clone, Copy, Default)]
pub(super) struct Definitions<'a> {
    frame: Option<&'a [u8]>,
    is_progressive: bool,
    /// Each is 64 numbers of one byte or of two.
    quantisers: [Option<&'a [u8]>; 4],
    /// The DC tables, then the AC tables.
    huffman: [[Option<&'a [u8]>; 4]; 2],
    pub restart_interval: u16,
    is_jfif: bool,
    adobe_transform: Option<u8>,
}

impl<'a> Definitions<'a> {
    /// Those before the first scan, that scan's header, and the rest of the file from its first byte.
    pub fn read(file: &'a [u8]) -> Option<(Self, &'a [u8], &'a [u8])> {
        let mut rest = file.strip_prefix(b"\xff\xd8")?;
        let mut defined = Self { huffman: huffman::STANDARD_TABLES, ..Self::default() };
        loop {
            match next_segment(&mut rest)? {
                (START_OF_SCAN, scan) => return Some((defined, scan, rest)),
                (marker, body) => defined.add(marker, body)?,
            }
        }
    }

    pub fn add(&mut self, marker: u8, mut body: &'a [u8]) -> Option<()> {
        match marker {
            BASELINE_FRAME | EXTENDED_FRAME | PROGRESSIVE_FRAME if self.frame.is_none() => {
                (self.frame, self.is_progressive) = (Some(body), marker == PROGRESSIVE_FRAME);
            }
            QUANTISER_TABLES => {
                while let Some(&name) = body.split_off_first() {
                    let (precision, number) = nibbles(name);
                    let length = if precision == 0 { 64 } else { 128 };
                    *self.quantisers.get_mut(number)? = Some(body.split_off(..length)?);
                }
            }
            HUFFMAN_TABLES => {
                while let Some(&name) = body.split_off_first() {
                    let (class, number) = nibbles(name);
                    let length = huffman::table_length(body)?;
                    *self.huffman.get_mut(class)?.get_mut(number)? = Some(body.split_off(..length)?);
                }
            }
            RESTART_INTERVAL => self.restart_interval = u16::from_be_bytes(body.try_into().ok()?),
            APP0 if body.starts_with(b"JFIF\0") && body.len() >= 14 => self.is_jfif = true,
            APP14 if body.starts_with(b"Adobe") && body.len() >= 12 => self.adobe_transform = Some(body[11]),
            APP0..=APP15 | COMMENT => {}
            _ => return None,
        }
        Some(())
    }

    /// The header of a sequential file.
    pub fn for_baseline(&self, scan: &[u8]) -> Option<Header> {
        self.for_scan(scan).filter(|_| !self.is_progressive)
    }

    /// The header that a progressive file would have as one scan, coded with the standard's tables.
    pub fn for_rewriting(&self) -> Option<Header> {
        let tables = [0x00, 0x11, 0x11];
        let listed = Vec::from_iter(self.component_ids().zip(tables).flat_map(<[u8; 2]>::from));
        let scan = [&[listed.len() as u8 / 2][..], &listed, &[0; 3]].concat();
        let rewritten = Self { huffman: huffman::STANDARD_TABLES, restart_interval: 0, ..*self };
        self.is_progressive.then(|| rewritten.for_scan(&scan))?
    }

    fn component_ids(&self) -> impl Iterator<Item = u8> {
        self.frame.unwrap_or_default().iter().copied().skip(6).step_by(3)
    }

    /// The place of a component in the frame.
    pub fn component_named(&self, id: u8) -> Option<usize> {
        self.component_ids().position(|known| known == id)
    }

    /// A DC table, which is of class 0, or an AC table. A DC symbol is the number of bits that follow it.
    pub fn codes(&self, class: usize, number: usize) -> Option<HuffmanCodes> {
        let codes = HuffmanCodes::new((*self.huffman[class].get(number)?)?);
        codes.filter(|codes| class == 1 || codes.symbols.iter().all(|&bits| bits <= 15))
    }

    /// Joins the frame's list of components to the scan's, and to the tables that they name.
    fn for_scan(&self, scan: &[u8]) -> Option<Header> {
        let (&[bits, h0, h1, w0, w1, count], in_frame) = self.frame?.split_first_chunk()?;
        // The last three bytes choose a progressive scan's coefficients. Some encoders leave them zero.
        let [scan_count, in_scan @ .., _, _, _] = scan else { return None };
        let ((in_frame, []), (in_scan, [])) = (in_frame.as_chunks(), in_scan.as_chunks()) else {
            return None;
        };
        if bits != 8 || [usize::from(*scan_count), in_frame.len(), in_scan.len()] != [usize::from(count); 3] {
            return None;
        }

        let pairs = in_frame.iter().zip(in_scan);
        let mut components: Vec<_> = pairs.map(|(a, b)| self.component(*a, *b)).collect::<Option<_>>()?;
        match in_frame {
            // A lone component is never interleaved, whatever its sampling factors.
            [_] => components[0].blocks = (1, 1),
            [a, b, c] if self.is_ycbcr([a[0], b[0], c[0]]) && has_usual_sampling(&components) => {}
            _ => return None,
        }
        Some(Header {
            width: u16::from_be_bytes([w0, w1]).into(),
            height: u16::from_be_bytes([h0, h1]).into(),
            components,
            restart_interval: self.restart_interval.into(),
        })
    }

    fn component(&self, in_frame: [u8; 3], in_scan: [u8; 2]) -> Option<Component> {
        let ([id, sampling, quantisers], [scan_id, codes]) = (in_frame, in_scan);
        let ((across, down), (dc, ac)) = (nibbles(sampling), nibbles(codes));
        if id != scan_id || !(1..=4).contains(&across) || !(1..=4).contains(&down) {
            return None;
        }
        let quantisers = (*self.quantisers.get(usize::from(quantisers))?)?;
        Some(Component {
            blocks: (across as u32, down as u32),
            quantisers: std::array::from_fn(|k| match quantisers.len() {
                64 => quantisers[k].into(),
                _ => u16::from_be_bytes([quantisers[2 * k], quantisers[2 * k + 1]]),
            }),
            dc: self.codes(0, dc)?,
            ac: self.codes(1, ac)?,
        })
    }

    /// The alternative is RGB, which no one field announces.
    fn is_ycbcr(&self, ids: [u8; 3]) -> bool {
        self.is_jfif || self.adobe_transform.map_or(ids != *b"RGB", |transform| transform != 0)
    }
}

/// Whether the chroma planes are alike, and each of their sides is the luma plane's or half of it.
pub(super) fn has_usual_sampling(components: &[Component]) -> bool {
    let [luma, cb, cr] = [0, 1, 2].map(|index| components[index].blocks);
    let fits = |luma: u32, chroma: u32| 1 <= chroma && chroma <= luma && luma <= 2;
    cb == cr && fits(luma.0, cb.0) && fits(luma.1, cb.1) && blocks_in_mcu(components) <= MAX_BLOCKS_IN_MCU
}

/// The high four bits and the low four.
pub(super) fn nibbles(byte: u8) -> (usize, usize) {
    (usize::from(byte >> 4), usize::from(byte & 15))
}
