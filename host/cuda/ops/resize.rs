//! Resizing on the GPU: two launches, for any number of images of any sizes.

use std::collections::HashMap;

use gpu::batch::Batch;
use gpu::divisor::Divisor;
use gpu::resize::{OVERREAD_BYTES, Pass, ROWS, Windows, resample};
use gpu::view::Global;

use crate::Result;
use crate::cuda::arena::{Items, Wave};
use crate::cuda::{Gpu, Grid};
use crate::resize::{Axis, Plan};

/// What must follow an image that is to be resized: what the kernel reads, up to a whole word.
pub(in crate::cuda) const SPARE_BYTES: u32 = OVERREAD_BYTES + 4;

/// The resizes of one wave.
#[derive(Default)]
pub(in crate::cuda) struct Resizes {
    passes: [Items<Pass>; 2],
    /// Images of one size share a plan, which is uploaded once.
    windows: HashMap<*const Axis, Windows>,
}

/// The same, ready to launch.
pub(in crate::cuda) struct ResizeLaunches([(Batch<Pass>, u32); 2]);

impl Resizes {
    /// About the GPU memory that a resize takes, beside its input and its output.
    pub fn bytes(plan: &Plan) -> usize {
        let (width, height) = plan.between();
        3 * width * height + plan.table_bytes()
    }

    /// Adds the resize of `source`, which ends in [`SPARE_BYTES`], into `target`.
    pub fn add<'a>(&mut self, wave: &mut Wave<'a>, plan: &'a Plan, source: Global<u8>, target: Global<u8>) {
        let (columns, rows) = (&plan.horizontal, &plan.vertical);
        let [between_size, output_size] = [plan.between(), plan.output()];
        let between = wave.scratch::<u8>(3 * between_size.0 * between_size.1 + SPARE_BYTES as usize);
        let corner = 3 * (rows.used.start * columns.length + columns.used.start);
        let passes = [
            (plan.vertical_first, source, corner, columns.length, between, between_size),
            (!plan.vertical_first, between, 0, between_size.0, target, output_size),
        ];
        for (launch, (vertical, source, corner, source_width, target, size)) in
            self.passes.iter_mut().zip(passes)
        {
            let axis = if vertical { rows } else { columns };
            let windows = *self.windows.entry(axis).or_insert_with(|| Windows {
                starts: wave.upload(&axis.starts, 0),
                weights: wave.upload(&axis.interleaved, 0),
                steps: axis.taps.div_ceil(4) as u32,
            });
            let (width, height) = (size.0 as u32, size.1 as u32);
            let row_threads = if vertical { (3 * width).div_ceil(4) } else { width };
            let pass = Pass {
                source: source.cast(),
                corner: corner as u32,
                pitch: 3 * source_width as u32,
                last_row: rows.used.len() as u32 - 1,
                vertical,
                windows,
                target,
                width,
                height,
                row_threads: Divisor::new(row_threads),
            };
            launch.push(pass, (row_threads * height.div_ceil(ROWS)).div_ceil(resample().threads));
        }
    }

    pub fn upload(&self, wave: &mut Wave) -> ResizeLaunches {
        ResizeLaunches(self.passes.each_ref().map(|passes| passes.upload(wave)))
    }
}

impl ResizeLaunches {
    /// # Safety
    /// The wave is on `gpu`, each source has its plan's size, and each target is the output of one resize.
    pub unsafe fn launch(&self, gpu: &Gpu) -> Result<()> {
        self.0.iter().try_for_each(|(passes, blocks)| {
            // SAFETY: a plan's windows lie inside its image, and each output byte belongs to one thread.
            unsafe { gpu.launch(resample(), Grid::new(*blocks, resample().threads), passes) }
        })
    }
}
