//! Rung 1: one thread a segment, which decodes it from end to end as a CPU would.
//!
//! Most files are one segment. So a batch of 256 images keeps 256 threads busy, of the quarter of a
//! million that an H100 can hold.

use super::{Decoder, Scan, State, Tally, THREADS};
use crate::arch::thread_index;
use crate::batch::Batch;

kernel! {
    /// Writes the coefficients of each scan.
    #[launch("basic", threads = 256)]
    pub fn huffman_serial(scans: &Batch<Scan>) {
        let (scan, block) = scans.of_block();
        let decoder = Decoder::new(scan);
        let segment = block * THREADS + thread_index();
        if segment < scan.segments {
            let start = State { bit: scan.first_bits.get(segment), place: 0 };
            decoder.write(segment, start, scan.first_bits.get(segment + 1), Tally::ZERO);
        }
    }
}
