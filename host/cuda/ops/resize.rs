//! Resizing on the GPU: many threads upload images of any size, and two launches resize them all.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard};

use gpu::divisor::Divisor;
use gpu::resize::{Pass, Resample, resample};

use crate::cuda::{Event, Gpu, Grid, Pinned, Tensor};
use crate::resize::{Axis, Filter, Plan, Resize, Size};
use crate::{Error, Result};

/// The pinned memory of each thread. An image that is larger, with its tables, has no place in a batch.
const MOST_UPLOAD: usize = 4 << 20;
const PIXELS_PER_THREAD: u32 = 4;

/// Where the parts of one image lie, in bytes from the start of its place.
struct Layout {
    /// The vertical table. The horizontal one comes first.
    vertical: usize,
    pixels: usize,
    /// The first pass's output. What comes before it is uploaded.
    between: usize,
    end: usize,
}

impl Layout {
    fn new(plan: &Plan) -> Self {
        let table_bytes = |axis: &Axis| (axis.starts.len() + axis.weights.len()) * size_of::<i32>();
        let vertical = table_bytes(&plan.horizontal);
        let pixels = vertical + table_bytes(&plan.vertical);
        let between = pixels + plan.horizontal.length * plan.vertical.length * 3;
        let (width, height) = plan.between();
        Self { vertical, pixels, between, end: (between + width * height * 3).next_multiple_of(16) }
    }
}

/// A batch of images in a GPU's memory, waiting to be resized.
///
/// Each slot has room for an image that is resized already. Larger ones share what is spare.
pub(crate) struct ImageBatch {
    /// The passes of a launch, then the images. Its queue takes the uploads, so they overlap kernels.
    memory: Tensor<u8>,
    slots: usize,
    /// Leaves an image that is resized already as it is.
    identity: Plan,
    contents: Mutex<Contents>,
    /// The end of the last kernel that reads the memory.
    resized: Option<Event>,
}

struct Contents {
    used: usize,
    spare: usize,
    /// By slot.
    passes: BTreeMap<usize, [Pass; 2]>,
}

/// Room in a batch for one image.
pub(crate) struct Place<'a> {
    batch: &'a ImageBatch,
    plan: &'a Plan,
    start: usize,
}

/// Pinned memory through which one thread uploads its images.
pub(crate) struct Staging {
    pinned: Pinned,
    /// The queue of the last upload.
    queue: Gpu,
}

impl Drop for Staging {
    fn drop(&mut self) {
        // The last upload may still be reading it. If that fails, the batch's kernels report it.
        self.queue.synchronize().ok();
    }
}

impl ImageBatch {
    /// A batch of up to `slots` images, to be resized to `output`. It takes about `bytes` of memory,
    /// and has fewer slots if that is short.
    pub fn new(queue: &Gpu, output: (u32, u32), slots: usize, bytes: usize) -> Result<Self> {
        let size = Size::Exact { width: output.0, height: output.1 };
        let identity = Resize { size, crop: None, filter: Filter::Nearest }.plan(output);
        let slot_bytes = Layout::new(&identity).end + size_of::<[Pass; 2]>();
        let slots = slots.min(bytes / slot_bytes).max(1);
        let memory = queue.zeros(&[bytes.max(slots * slot_bytes)])?;
        let contents = Mutex::new(Contents::new(&memory, slots, &identity));
        Ok(Self { memory, slots, identity, contents, resized: None })
    }

    pub fn slots(&self) -> usize {
        self.slots
    }

    /// The images in it.
    pub fn count(&self) -> usize {
        self.contents().passes.len()
    }

    pub fn staging(&self) -> Result<Staging> {
        let queue = self.memory.gpu().clone();
        Ok(Staging { pinned: queue.pinned(MOST_UPLOAD.max(Layout::new(&self.identity).between))?, queue })
    }

    /// A place for an image that `plan` resizes, unless the image is too large for what is left.
    pub fn place<'a>(&'a self, plan: &'a Plan) -> Option<Place<'a>> {
        assert_eq!(plan.output(), self.identity.output(), "a batch has one output size");
        let (layout, least) = (Layout::new(plan), Layout::new(&self.identity));
        let mut contents = self.contents();
        let start = contents.used;
        if layout.between > MOST_UPLOAD.max(least.between) || start + layout.end > self.memory.len() {
            return None;
        }
        contents.spare = contents.spare.checked_sub(layout.end.saturating_sub(least.end))?;
        contents.used += layout.end;
        Some(Place { batch: self, plan, start })
    }

    /// A place for an image that is resized already, which every slot can count on.
    pub fn place_resized(&self) -> Place<'_> {
        self.place(&self.identity).expect("a slot takes one place")
    }

    /// Empties it, once the kernels are done with it.
    pub fn clear(&mut self) -> Result<()> {
        self.resized.take().map_or(Ok(()), |event| event.synchronize())?;
        *self.contents() = Contents::new(&self.memory, self.slots, &self.identity);
        Ok(())
    }

    fn contents(&self) -> MutexGuard<'_, Contents> {
        self.contents.lock().expect("nothing panics under the lock")
    }
}

impl Contents {
    fn new(memory: &Tensor<u8>, slots: usize, identity: &Plan) -> Self {
        let used = slots * size_of::<[Pass; 2]>();
        Self { used, spare: memory.len() - used - slots * Layout::new(identity).end, passes: BTreeMap::new() }
    }
}

impl Place<'_> {
    /// Has `write` put the image's rows of RGB bytes in pinned memory, and queues their upload.
    pub fn fill<E: From<Error>>(
        self,
        slot: usize,
        staging: &mut Staging,
        write: impl FnOnce(&mut [u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let Self { batch, plan, start } = self;
        let layout = Layout::new(plan);
        assert!(slot < batch.slots, "there is no slot {slot}");
        // Waiting only now gives the last upload the time in which this image's file was read.
        staging.queue.synchronize()?;
        staging.queue = batch.memory.gpu().clone();
        let upload = &mut staging.pinned[..layout.between];
        write(&mut upload[layout.pixels..])?;
        write_table(&plan.horizontal, &mut upload[..layout.vertical]);
        write_table(&plan.vertical, &mut upload[layout.vertical..layout.pixels]);

        // SAFETY: the place is this image's alone. The pinned bytes next change after the wait above.
        unsafe {
            staging.queue.copy(batch.memory.address() + start as u64, upload.as_ptr() as u64, upload.len())
        }?;
        batch.contents().passes.insert(slot, passes(plan, start));
        Ok(())
    }
}

fn write_table(axis: &Axis, bytes: &mut [u8]) {
    let (table, outputs): (&mut [i32], _) = (bytemuck::cast_slice_mut(bytes), axis.starts.len());
    for (output, (start, weights)) in axis.windows().enumerate() {
        table[output] = start as i32;
        for (tap, &weight) in weights.iter().enumerate() {
            table[(1 + tap) * outputs + output] = weight;
        }
    }
}

/// The two passes of an image whose place is at `start`. The second's target is left for the launch.
fn passes(plan: &Plan, start: usize) -> [Pass; 2] {
    let layout = Layout::new(plan);
    let pass = |vertical: bool, source: usize, source_width: usize, (width, height): (usize, usize)| Pass {
        source: (start + source) as u32,
        source_stride: source_width as u32 * 3,
        table: (start + if vertical { layout.vertical } else { 0 }) as u32,
        taps: if vertical { plan.vertical.taps } else { plan.horizontal.taps } as u32,
        vertical: vertical.into(),
        target: (start + layout.between) as u32,
        width: Divisor::new(width as u32),
        height: height as u32,
    };
    let width = plan.horizontal.length;
    let first_used = layout.pixels + (plan.vertical.used.start * width + plan.horizontal.used.start) * 3;
    [
        pass(plan.vertical_first, first_used, width, plan.between()),
        pass(!plan.vertical_first, layout.between, plan.between().0, plan.output()),
    ]
}

impl Gpu {
    /// Resizes a range of a batch's images, counted in the order of their slots, into `out`, which
    /// gets the shape `[images * height * width * 3]`.
    pub(crate) fn resize(
        &self,
        batch: &mut ImageBatch,
        images: Range<usize>,
        out: &mut Tensor<u8>,
    ) -> Result<()> {
        let (width, height) = batch.identity.output();
        let chosen: Vec<[Pass; 2]> =
            batch.contents().passes.values().skip(images.start).take(images.len()).copied().collect();
        out.reshape(&[chosen.len() * height * width * 3])?;
        let target = |image: usize| (image * height * width * 3) as u32;
        let seconds =
            chosen.iter().enumerate().map(|(image, passes)| Pass { target: target(image), ..passes[1] });
        let passes: Vec<Pass> = chosen.iter().map(|passes| passes[0]).chain(seconds).collect();

        // An earlier range's kernels may still be reading their passes.
        batch.resized.take().map_or(Ok(()), |event| event.synchronize())?;
        let uploads = batch.memory.gpu();
        // SAFETY: the memory starts with room for two passes a slot. The driver has read ordinary memory
        // by the time that it returns.
        unsafe { uploads.copy(batch.memory.address(), passes.as_ptr() as u64, size_of_val(&*passes)) }?;
        self.wait_for(&uploads.mark()?)?;

        let (memory, count) = (self.view(&batch.memory)?.cast::<u8>(), chosen.len() as u32);
        let threads = resample().threads;
        let blocks_per_image = ((width * height) as u32).div_ceil(threads * PIXELS_PER_THREAD);
        for (first, target) in [(0, memory), (count, self.view(out)?.cast())] {
            let passes = memory.cast::<Pass>().slice(first, count);
            let parameter =
                Resample { passes, memory, target, blocks_per_image: Divisor::new(blocks_per_image) };
            // SAFETY: a plan's windows lie inside its image, and each pass writes a range of its own, in
            // its image's place or in `out`, of which each pixel belongs to one thread.
            unsafe { self.launch(resample(), Grid::new(count * blocks_per_image, threads), &parameter) }?;
        }
        batch.resized = Some(self.mark()?);
        Ok(())
    }
}
