//! The launches that decode one wave of JPEGs.

use gpu::batch::Batch;
use gpu::divisor::Divisor;
use gpu::jpeg::colour::{Picture, TILE, jpeg_colour};
use gpu::jpeg::huffman::pieces::{Pieces, TALLY_LEN, huffman_synchronise, huffman_write};
use gpu::jpeg::huffman::serial::huffman_serial;
use gpu::jpeg::huffman::{Codes, OVERREAD_BYTES, Scan, State, THREADS};
use gpu::jpeg::transform::{Plane, jpeg_transform};
use gpu::jpeg::{UNIT_LEN, UNIT_SIDE};
use gpu::view::Global;

use super::{HuffmanRung, geometry};
use crate::Result;
use crate::backend::Later;
use crate::cuda::arena::{Items, Wave};
use crate::cuda::transfer::Downloads;
use crate::cuda::{Gpu, Grid};
use crate::input::image::BaselineJpeg;

/// The most launches of [`huffman_synchronise`]. A scan that stays out of step for so many blocks on end is
/// quicker on the CPU.
const MOST_HANDOVERS: u32 = 8;

/// The JPEGs of one wave.
pub(in crate::cuda) struct Decodes {
    rung: HuffmanRung,
    /// A flag for each image of the wave.
    odd: (Global<u32>, usize),
    scans: Items<Scan>,
    /// The most blocks that any scan has.
    longest: u32,
    planes: Items<Plane>,
    pictures: Items<Picture>,
}

/// The same, ready to launch. Each batch comes with its blocks.
pub(in crate::cuda) struct DecodeLaunches {
    odd: (Global<u32>, usize),
    scans: (Batch<Scan>, u32),
    synchronisation: Option<Synchronisation>,
    planes: (Batch<Plane>, u32),
    pictures: (Batch<Picture>, u32),
}

/// What [`HuffmanRung::Pieces`] needs besides.
struct Synchronisation {
    launches: u32,
    piece_bits: u32,
    entries: Global<State>,
    handovers: [Global<State>; 2],
    tallies: Global<u32>,
    partial_sums: Global<u32>,
    sums: Global<u32>,
}

impl Decodes {
    /// About the GPU memory that decoding takes, beside its output.
    pub fn bytes(jpeg: &BaselineJpeg) -> usize {
        let pieces = jpeg.data.len() / 256 + jpeg.segment_ends.len() + THREADS as usize;
        jpeg.data.len()
            + 48 * pieces
            + (size_of::<i16>() + size_of::<u8>()) * UNIT_LEN as usize * jpeg.blocks()
    }

    /// For a wave of so many `images`, of which not all need be JPEGs.
    pub fn new(wave: &mut Wave, rung: HuffmanRung, images: usize) -> Self {
        let (scans, planes, pictures) = Default::default();
        Self { rung, odd: (wave.zeroed(images), images), scans, longest: 0, planes, pictures }
    }

    /// Adds image `index` of the wave, to be decoded into `rgb`.
    pub fn add<'a>(&mut self, wave: &mut Wave<'a>, index: usize, jpeg: &'a BaselineJpeg, rgb: Global<u8>) {
        let scan = self.add_scan(wave, index, jpeg);
        let (mcus_across, mcus_down) = jpeg.mcus();
        let (mut planes, mut first_unit) = ([Global::NONE; 3], 0);
        for (component, samples) in jpeg.components.iter().zip(&mut planes) {
            let (across, down) = component.blocks;
            let units = mcus_across * across * mcus_down * down;
            *samples = wave.scratch((units * UNIT_LEN) as usize);
            let plane = Plane {
                coefficients: scan.coefficients.at(first_unit * UNIT_LEN),
                quantisers: wave.upload(&component.quantisers, 0),
                samples: *samples,
                units_across: Divisor::new(mcus_across * across),
                units,
                mcu_units: scan.mcu_units,
                wide: across - 1,
                tall: down - 1,
            };
            self.planes.push(plane, units.div_ceil(jpeg_transform().threads));
            first_unit += across * down;
        }

        let ([luma, blue, red], [across, down]) = (planes, geometry::upsampling(jpeg));
        let &BaselineJpeg { width, height, .. } = jpeg;
        let picture = Picture {
            luma,
            blue,
            red,
            pitch: mcus_across * jpeg.components[0].blocks.0 * UNIT_SIDE,
            width,
            height,
            tiles_across: Divisor::new(width.div_ceil(TILE)),
            across,
            down,
            turn: geometry::turn(jpeg),
            rgb,
        };
        self.pictures.push(picture, width.div_ceil(TILE) * height.div_ceil(TILE));
    }

    fn add_scan<'a>(&mut self, wave: &mut Wave<'a>, index: usize, jpeg: &'a BaselineJpeg) -> Scan {
        let piece_bits = match self.rung {
            HuffmanRung::Serial => u32::MAX,
            HuffmanRung::Pieces { bits } => bits,
        };
        let (mut first_bits, mut first_pieces) = (vec![0], vec![0]);
        let (mut bit, mut pieces) = (0, 0);
        for end in &jpeg.segment_ends {
            (bit, pieces) = (8 * end, pieces + (8 * end - bit).div_ceil(piece_bits));
            first_bits.push(bit);
            first_pieces.push(pieces);
        }
        // A grey image's one component stands for all three.
        let tables =
            jpeg.components.iter().cycle().take(3).flat_map(|component| [&component.dc, &component.ac]);
        let codes: Vec<Codes> = tables.map(|table| Codes::new(&table.counts, &table.symbols)).collect();

        let (samples, mcu_units) = (UNIT_LEN as usize * jpeg.blocks(), jpeg.mcu_components().count() as u32);
        let scan = Scan {
            words: wave.upload(&jpeg.data, OVERREAD_BYTES).cast(),
            first_bits: wave.upload_copy(&first_bits),
            first_pieces: wave.upload_copy(&first_pieces),
            codes: wave.upload_copy(&codes),
            coefficients: wave.zeroed(samples),
            odd: self.odd.0.slice(index as u32, 1),
            segments: jpeg.segment_ends.len() as u32,
            units: jpeg.blocks() as u32,
            segment_units: jpeg.segment_mcus * mcu_units,
            mcu_units,
            components: jpeg.mcu_components().rfold(0, |packed, component| packed << 2 | component as u32),
        };
        self.scans.push(scan, pieces.div_ceil(THREADS));
        self.longest = self.longest.max(pieces.div_ceil(THREADS));
        scan
    }

    pub fn upload(&self, wave: &mut Wave) -> DecodeLaunches {
        let scans @ (_, blocks) = self.scans.upload(wave);
        let pieces = (blocks * THREADS) as usize;
        let synchronisation = match self.rung {
            HuffmanRung::Serial => None,
            HuffmanRung::Pieces { bits } => Some(Synchronisation {
                // Further launches leave a settled scan as it is, so none depends on the others of its wave.
                launches: self.longest.min(MOST_HANDOVERS),
                piece_bits: bits,
                entries: wave.scratch(pieces),
                handovers: [(); 2].map(|()| wave.scratch(blocks as usize)),
                tallies: wave.scratch(TALLY_LEN as usize * pieces),
                partial_sums: wave.scratch(Gpu::PARTIAL_SUMS),
                sums: wave.scratch(TALLY_LEN as usize * pieces),
            }),
        };
        let (planes, pictures) = (self.planes.upload(wave), self.pictures.upload(wave));
        DecodeLaunches { odd: self.odd, scans, synchronisation, planes, pictures }
    }
}

impl DecodeLaunches {
    /// Gives a flag for each image of the wave, which is not zero if it is odd and its pixels mean nothing.
    ///
    /// # Safety
    /// The wave is on `gpu`, and each image's output is its own and of its size.
    pub unsafe fn launch(&self, gpu: &Gpu, downloads: &Downloads) -> Result<Later<Vec<u32>>> {
        let Self { odd, scans: (scans, scan_blocks), synchronisation, planes, pictures } = self;
        // SAFETY: the parser vouches for the sizes and the tables, and the kernels trust nothing else.
        unsafe {
            match synchronisation {
                _ if *scan_blocks == 0 => {}
                Some(synchronisation) => synchronisation.launch(gpu, *scans, *scan_blocks)?,
                None => gpu.launch(huffman_serial(), Grid::new(*scan_blocks, THREADS), scans)?,
            }
            gpu.launch(jpeg_transform(), Grid::new(planes.1, jpeg_transform().threads), &planes.0)?;
            gpu.launch(jpeg_colour(), Grid::new(pictures.1, jpeg_colour().threads), &pictures.0)?;
            downloads.start(gpu, odd.0.address(), odd.1)
        }
    }
}

impl Synchronisation {
    /// # Safety
    /// As [`DecodeLaunches::launch`].
    unsafe fn launch(&self, gpu: &Gpu, scans: Batch<Scan>, blocks: u32) -> Result<()> {
        let &Self { launches, piece_bits, entries, handovers, tallies, partial_sums, sums } = self;
        let after = |launches: u32| Pieces {
            scans,
            piece_bits,
            entries,
            handed_over: if launches == 0 { Global::NONE } else { handovers[launches as usize % 2] },
            to_hand_over: handovers[(launches as usize + 1) % 2],
            tallies,
        };
        let grid = Grid::new(blocks, THREADS);
        // SAFETY: the caller's promise, and each array has room for every thread or block of the grid.
        unsafe {
            (0..launches).try_for_each(|done| gpu.launch(huffman_synchronise(), grid, &after(done)))?;
            gpu.prefix_sum_of_views(tallies, TALLY_LEN * blocks * THREADS, partial_sums, sums)?;
            gpu.launch(huffman_write(), grid, &Pieces { tallies: sums, ..after(launches) })
        }
    }
}
