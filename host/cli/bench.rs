//! `ferroclip bench`: a model's speed on random inputs, and where a GPU's time goes.

use std::time::{Duration, Instant};

use ferroclip::cuda::{Epilogue, Gpu, Sample, Work, f16};
use ferroclip::unstable::Pass;
use ferroclip::{Engine, Result};

use crate::options::Shared;
use crate::output::{Outcome, line};

/// How long each figure is measured for, after a warm-up.
const MEASURING_TIME: Duration = Duration::from_millis(500);
const PROFILED_PASSES: u32 = 5;

#[derive(clap::Args)]
#[command(after_help = "\
The inputs are random and already on the device, so decoding and copying are not counted.

Example:
  ferroclip bench --batch-size 256 --kernels ampere")]
pub struct Args {}

pub fn run(_: Args, shared: &Shared) -> Outcome {
    let engine = shared.load()?;
    let gpu = engine.gpu().cloned();
    let ceilings = gpu.as_ref().map(Ceilings::measure).transpose()?;
    let mut random = fastrand::Rng::with_seed(0);

    let (flops, mut staged) = (engine.image_shape().flops, engine.stage_images(engine.batch_size())?);
    let (images, pass) = (staged.count, staged.pass());
    report("images", images, flops, pass)?;
    if let (Some(gpu), Some(ceilings)) = (&gpu, &ceilings) {
        let used = gpu.info().total_memory - gpu.free_memory()?;
        line(format!(
            "GPU memory in use, with the driver's and other programs': {:.2} GB",
            used as f64 / 1e9
        ))?;
        profile(gpu, ceilings, pass)?;
    }
    drop(staged);
    if images > 1 {
        report("images", 1, flops, engine.stage_images(1)?.pass())?;
    }

    let mut staged = engine.stage_tokens(&random_texts(&engine, &mut random))?;
    let (texts, pass) = (staged.count, staged.pass());
    report("texts", texts, engine.text_shape().flops, pass)?;
    if let (Some(gpu), Some(ceilings)) = (&gpu, &ceilings) {
        profile(gpu, ceilings, pass)?;
    }
    Ok(())
}

/// A batch of texts of the greatest length.
fn random_texts(engine: &Engine, random: &mut fastrand::Rng) -> Vec<Vec<u32>> {
    let (tokens, vocabulary) = (engine.text_shape().tokens, engine.vocabulary() as u32);
    (0..engine.text_batch_size()).map(|_| (0..tokens).map(|_| random.u32(..vocabulary)).collect()).collect()
}

fn report(inputs: &str, count: usize, flops: f64, pass: &mut dyn Pass) -> Outcome {
    let mut time = |passes: u32| {
        let start = Instant::now();
        (0..passes).try_for_each(|_| pass.enqueue(true))?;
        pass.wait().map(|()| start.elapsed() / passes)
    };
    // The first pass compiles the kernels, and the second records them.
    let mut seconds = time(1).and_then(|_| time(1))?;
    if seconds < MEASURING_TIME {
        let estimate = time(1)?;
        seconds = time((MEASURING_TIME.div_duration_f64(estimate) as u32).clamp(1, 1000))?;
    }
    let rate = count as f64 / seconds.as_secs_f64();
    line(format!(
        "{rate:.1} {inputs} a second at batch {count}: {:.3} ms a batch, {:.1} TFLOP/s",
        seconds.as_secs_f64() * 1e3,
        rate * flops / 1e12
    ))
}

/// The best that this GPU was seen to do.
struct Ceilings {
    /// A second, in a large matmul.
    flops: f64,
    /// A second, read and written, in a large copy.
    bytes: f64,
}

impl Ceilings {
    fn measure(gpu: &Gpu) -> Result<Self> {
        const SIDE: usize = 8192;
        const DEPTH: usize = 4096;
        let mut random = fastrand::Rng::with_seed(0);
        // Zeros would flatter the GPU, which is limited by the power that it draws.
        let row: Vec<f16> = (0..DEPTH + SIDE).map(|_| f16::from_f32(random.f32() - 0.5)).collect();
        let values: Vec<f16> = row.windows(DEPTH).take(SIDE).flatten().copied().collect();
        let a = gpu.tensor(&[SIDE, DEPTH], &values)?;
        let (mut out, mut copy) = (gpu.zeros(&[SIDE, SIDE])?, gpu.zeros(&[SIDE, SIDE])?);
        let matmul = best_seconds(gpu, || gpu.matmul(&a, &a, Epilogue::new(), &mut out))?;
        let copying = best_seconds(gpu, || copy.copy_from(&out))?;
        Ok(Self {
            flops: (2 * SIDE * SIDE * DEPTH) as f64 / matmul,
            bytes: (4 * SIDE * SIDE) as f64 / copying,
        })
    }

    /// The least seconds in which `work` could be done.
    fn floor(&self, work: &Work) -> f64 {
        (work.flops / self.flops).max(work.bytes / self.bytes)
    }
}

fn best_seconds(gpu: &Gpu, mut operation: impl FnMut() -> Result<()>) -> Result<f64> {
    const REPEATS: u32 = 4;
    (0..3).try_fold(f64::INFINITY, |best, _| {
        let time = gpu.time(|| (0..REPEATS).try_for_each(|_| operation()))? / REPEATS;
        Ok(best.min(time.as_secs_f64()))
    })
}

/// Prints a row for each kernel and problem size, the costliest first.
fn profile(gpu: &Gpu, ceilings: &Ceilings, pass: &mut dyn Pass) -> Outcome {
    let samples = gpu.profile(|| (0..PROFILED_PASSES).try_for_each(|_| pass.enqueue(false)))?;
    let total: Duration = samples.iter().map(|sample| sample.time).sum();
    let mut rows: Vec<(Sample, u32)> = Vec::new();
    for sample in samples {
        match rows.iter_mut().find(|(row, _)| (row.kernel, row.work) == (sample.kernel, sample.work)) {
            Some((row, launches)) => (row.time, *launches) = (row.time + sample.time, *launches + 1),
            None => rows.push((sample, 1)),
        }
    }
    rows.sort_by_key(|(row, _)| std::cmp::Reverse(row.time));

    line("")?;
    line(
        "  kernel                    size               launches   us each  TFLOP/s   TB/s  of pass  of ceiling",
    )?;
    for (Sample { kernel, work, time }, launches) in rows {
        let seconds = time.as_secs_f64() / f64::from(launches);
        let size = if work.shape == [0; 3] {
            String::new()
        } else {
            work.shape.map(|size| size.to_string()).join("x")
        };
        line(format!(
            "  {kernel:<25} {size:<18} {:>8} {:>9.1} {:>8.0} {:>6.2} {:>7.1}% {:>10.0}%",
            launches / PROFILED_PASSES,
            seconds * 1e6,
            work.flops / seconds / 1e12,
            work.bytes / seconds / 1e12,
            100.0 * time.div_duration_f64(total),
            100.0 * ceilings.floor(&work) / seconds,
        ))?;
    }
    let (flops, bytes) = (ceilings.flops / 1e12, ceilings.bytes / 1e12);
    line(format!("  ceilings: {flops:.0} TFLOP/s in a large matmul, {bytes:.2} TB/s in a device copy"))?;
    line("")
}
