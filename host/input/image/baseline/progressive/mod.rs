//! Rewrites a progressive JPEG as a baseline one with the same coefficients, which the GPU can decode.
//!
//! A progressive file sends its coefficients in several scans, each of some frequencies or some bits. What a
//! refining scan's bits mean depends on all the scans before, so they cannot be decoded in parallel. A core
//! does that much and no more, in a fraction of the time that it would take to make the pixels.

mod bits;
mod encode;
mod scan;
#[cfg(test)]
mod tests;

use self::bits::{BitReader, Lookup};
use self::scan::Band;
use super::header::{Definitions, Header, QUANTISER_TABLES, START_OF_SCAN, next_segment, nibbles};
use super::{BaselineJpeg, ends_image, read_scan};
use crate::vector::vectorised;

/// Encoders write ten or so. Each may visit every block, however few bits it has.
const MOST_SCANS: usize = 64;

/// A block's coefficients, in zigzag order.
#[derive(Clone, Copy)]
struct Block {
    values: [i16; 64],
    /// A bit for each AC coefficient that is not zero, so that no loop need look at the others.
    nonzero: u64,
}

/// A progressive JPEG whose header has been read.
pub struct ProgressiveJpeg<'a> {
    /// What it will become, as yet with no data.
    baseline: BaselineJpeg,
    defined: Definitions<'a>,
    first_scan: &'a [u8],
    rest: &'a [u8],
}

impl<'a> ProgressiveJpeg<'a> {
    /// Gives `None` for any other file, and for one that would make no [`BaselineJpeg`].
    pub fn open(file: &'a [u8]) -> Option<Self> {
        let (defined, first_scan, rest) = Definitions::read(file)?;
        let header: Header = defined.for_rewriting()?;
        let jpeg = Self { baseline: BaselineJpeg::without_data(header, file)?, defined, first_scan, rest };
        // Each block's DC takes a bit at least. Otherwise a few bytes could claim gigabytes.
        (8 * rest.len() >= jpeg.baseline.blocks()).then_some(jpeg)
    }

    /// Width and height as shown.
    pub fn size(&self) -> (u32, u32) {
        self.baseline.size()
    }

    /// About the most memory that [`Self::into_baseline`] takes.
    pub fn peak_memory(&self) -> usize {
        self.baseline.blocks() * size_of::<Block>() + 3 * self.rest.len()
    }

    /// Gives `None` if anything is amiss or left out, as libjpeg would then guess at what is missing.
    pub fn into_baseline(self) -> Option<BaselineJpeg> {
        // For the instructions that count and find bits, which came with the wider vectors.
        vectorised(
            #[inline(always)]
            || self.rewrite(),
        )
    }

    #[inline(always)]
    fn rewrite(mut self) -> Option<BaselineJpeg> {
        let mut blocks = vec![Block { values: [0; 64], nonzero: 0 }; self.baseline.blocks()];
        // For each coefficient of each component, its low bits that are still to come, once any have.
        let mut missing_bits = vec![[None; 64]; self.baseline.components.len()];
        let (mut scan, coded_bytes) = (self.first_scan, self.rest.len());
        for _ in 0..MOST_SCANS {
            self.decode_scan(scan, &mut missing_bits, &mut blocks)?;
            if ends_image(self.rest) {
                let is_whole = missing_bits.as_flattened().iter().all(|&bits| bits == Some(0));
                is_whole.then_some(())?;
                return encode::encode(&mut self.baseline, &blocks, coded_bytes).map(|()| self.baseline);
            }
            scan = loop {
                match next_segment(&mut self.rest)? {
                    (START_OF_SCAN, scan) => break scan,
                    (QUANTISER_TABLES, _) => return None,
                    (marker, body) => self.defined.add(marker, body)?,
                }
            };
        }
        None
    }

    /// Adds the scan with this `header` to `blocks`, and moves on past its data.
    #[inline(always)]
    fn decode_scan(
        &mut self,
        header: &[u8],
        missing_bits: &mut [[Option<u32>; 64]],
        blocks: &mut [Block],
    ) -> Option<()> {
        let &[count, ref listed @ .., first, last, shifts] = header else { return None };
        let (listed, []) = listed.as_chunks::<2>() else { return None };
        let mut band = Band::new(first, last, nibbles(shifts))?;
        let interleaved = listed.len() > 1;
        if listed.len() != usize::from(count) || !(1..=3).contains(&count) || (interleaved && !band.is_dc()) {
            return None;
        }
        let mut members = Vec::new();
        for &[id, tables] in listed {
            let (component, (dc, ac)) = (self.defined.component_named(id)?, nibbles(tables));
            band.follow(&mut missing_bits[component])?;
            let lookup = match (band.is_dc(), band.refines) {
                (true, true) => Lookup::default(),
                (true, false) => Lookup::new(&self.defined.codes(0, dc)?),
                (false, _) => Lookup::new(&self.defined.codes(1, ac)?),
            };
            members.push(Member {
                lookup,
                layout: Layout::new(&self.baseline, component, interleaved),
                last_dc: 0,
            });
        }

        let (data, ends, rest) = read_scan(self.rest)?;
        self.rest = rest;
        let (across, down) = members[0].layout.mcus;
        let interval = Some(usize::from(self.defined.restart_interval))
            .filter(|&mcus| mcus > 0)
            .unwrap_or(across * down);
        if ends.len() != (across * down).div_ceil(interval) {
            return None;
        }
        let (mut mcus, mut start) = ((0..down).flat_map(|y| (0..across).map(move |x| (x, y))), 0);
        for end in ends {
            let mut bits = BitReader::new(&data[std::mem::replace(&mut start, end as usize)..end as usize]);
            for mcu in mcus.by_ref().take(interval) {
                for Member { lookup, layout, last_dc } in &mut members {
                    for block in &mut blocks[layout.blocks_of(mcu)] {
                        band.decode(&mut bits, lookup, last_dc, block)?;
                    }
                }
            }
            bits.is_inside().then_some(())?;
            band.restart();
            members.iter_mut().for_each(|member| member.last_dc = 0);
        }
        Some(())
    }
}

/// A component that takes part in a scan.
struct Member {
    lookup: Lookup,
    layout: Layout,
    last_dc: i16,
}

/// Where a scan's blocks of one component lie among all blocks, which are in a baseline file's order.
struct Layout {
    /// The scan's MCUs across and down. In a scan of one component each is one block, and none is padding.
    mcus: (usize, usize),
    interleaved: bool,
    /// The component's blocks across and down in a baseline MCU, and the blocks before them.
    blocks: (usize, usize),
    first: usize,
    mcu_len: usize,
    mcus_across: usize,
}

impl Layout {
    fn new(jpeg: &BaselineJpeg, component: usize, interleaved: bool) -> Self {
        let [luma, own] = [0, component].map(|index| jpeg.components[index].blocks);
        let alone = ((jpeg.width * own.0).div_ceil(8 * luma.0), (jpeg.height * own.1).div_ceil(8 * luma.1));
        let widen = |(across, down): (u32, u32)| (across as usize, down as usize);
        Self {
            mcus: widen(if interleaved { jpeg.mcus() } else { alone }),
            interleaved,
            blocks: widen(own),
            first: super::blocks_in_mcu(&jpeg.components[..component]) as usize,
            mcu_len: super::blocks_in_mcu(&jpeg.components) as usize,
            mcus_across: jpeg.mcus().0 as usize,
        }
    }

    #[inline(always)]
    fn blocks_of(&self, (x, y): (usize, usize)) -> std::ops::Range<usize> {
        let (across, down) = self.blocks;
        let start_of = |x, y| (y * self.mcus_across + x) * self.mcu_len + self.first;
        if self.interleaved {
            return start_of(x, y)..start_of(x, y) + across * down;
        }
        // Both are 1 or 2, so these shifts and masks divide.
        let (wide, tall) = (across - 1, down - 1);
        let index = start_of(x >> wide, y >> tall) + (y & tall) * across + (x & wide);
        index..index + 1
    }
}
