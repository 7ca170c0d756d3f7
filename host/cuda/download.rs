//! Copies results to the host without holding up the thread that queues the work.

use std::ops::Range;

use super::{Event, Gpu, Pinned, Tensor};
use crate::Result;

/// Rows of `f32` on their way to pinned memory.
pub(crate) struct Download {
    gpu: Gpu,
    rows: usize,
    /// With the length of a row, which the first copy settles.
    pinned: Option<(Pinned, usize)>,
    arrived: Option<Event>,
}

impl Download {
    pub fn new(gpu: &Gpu, rows: usize) -> Self {
        Self { gpu: gpu.clone(), rows, pinned: None, arrived: None }
    }

    /// Queues a copy of the matrix `values`, to become `rows` here.
    pub fn start(&mut self, rows: Range<usize>, values: &Tensor<f32>) -> Result<()> {
        let [_, width] = values.sizes("download")?;
        let row_bytes = width * size_of::<f32>();
        let (pinned, _) = match &mut self.pinned {
            Some(pinned) => pinned,
            none => none.insert((self.gpu.pinned(self.rows * row_bytes)?, width)),
        };
        let to = &mut pinned[rows.start * row_bytes..rows.end * row_bytes];
        values.expect_shape("download", &[rows.len(), width])?;
        // SAFETY: both are that long, and the pinned bytes are next read after the event.
        unsafe { self.gpu.copy(to.as_mut_ptr() as u64, values.address(), to.len()) }?;
        self.arrived = Some(self.gpu.mark()?);
        Ok(())
    }

    /// Sleeps until the copies have run, and gives all rows.
    pub fn wait(&mut self) -> Result<impl Iterator<Item = &[f32]>> {
        self.arrived.take().map_or(Ok(()), |event| event.synchronize())?;
        Ok(self.pinned.iter().flat_map(|(pinned, width)| bytemuck::cast_slice(pinned).chunks(*width)))
    }
}
