//! Runs benchmarks under Criterion, and keeps their times for the table.

use std::fmt::{Debug, Display};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use criterion::{Criterion, SamplingMode};
use ferroclip::Result;
use ferroclip::cuda::{Float, Gpu, Tensor};

use crate::table::{Row, Work};

const SAMPLES: usize = 10;

/// Values from -1 to 1, which all data repeats. A prime number of them lines up with no row or tile.
static NOISE: LazyLock<Vec<f32>> = LazyLock::new(|| {
    let mut random = fastrand::Rng::with_seed(0);
    (0..1_000_003).map(|_| 2.0 * random.f32() - 1.0).collect()
});

pub fn noise<T: Float>(len: usize) -> Vec<T> {
    let period: Vec<T> = NOISE.iter().take(len).map(|&value| T::from_f32(value)).collect();
    let mut values = period.repeat(len.div_ceil(NOISE.len()));
    values.truncate(len);
    values
}

pub fn random<T: Float>(gpu: &Gpu, shape: &[usize]) -> Result<Tensor<T>> {
    gpu.tensor(shape, &noise(shape.iter().product()))
}

/// `if_f16` or `if_f32`, by the type.
pub fn by_type<T: Float, V>(if_f16: V, if_f32: V) -> V {
    if size_of::<T>() == 2 { if_f16 } else { if_f32 }
}

/// An enum's variant, as the table writes it.
pub fn rung_name(variant: impl Debug) -> String {
    format!("{variant:?}").to_lowercase()
}

pub struct Suite {
    criterion: Criterion,
    /// Whether this is only a check that every benchmark runs, on tiny sizes.
    pub dry_run: bool,
    pub rows: Vec<Row>,
    pub failures: usize,
}

/// Benchmarks that do the same work in different ways.
pub struct Group<'a> {
    suite: &'a mut Suite,
    /// Whose events time them. With none, the host's clock does.
    gpu: Option<&'a Gpu>,
    name: String,
    work: Work,
}

impl Suite {
    pub fn new(dry_run: bool) -> Self {
        let criterion = Criterion::default()
            .sample_size(SAMPLES)
            .nresamples(2000)
            .warm_up_time(Duration::from_millis(40))
            .measurement_time(Duration::from_millis(200))
            .configure_from_args();
        Self { criterion, dry_run, rows: Vec::new(), failures: 0 }
    }

    /// `real`, or `tiny` in a dry run.
    pub fn size<S>(&self, real: S, tiny: S) -> S {
        if self.dry_run { tiny } else { real }
    }

    pub fn group<'a>(&'a mut self, gpu: Option<&'a Gpu>, name: impl Display, work: Work) -> Group<'a> {
        Group { suite: self, gpu, name: name.to_string(), work }
    }
}

impl Group<'_> {
    /// Times `operation`. If it fails, the other benchmarks still run.
    pub fn bench(&mut self, name: impl Display, mut operation: impl FnMut() -> Result<()>) {
        let gpu = self.gpu;
        self.bench_timed(name, |runs| {
            let (start, mut operations) = (Instant::now(), || (0..runs).try_for_each(|_| operation()));
            match gpu {
                Some(gpu) => gpu.time(operations),
                None => operations().map(|()| start.elapsed()),
            }
        });
    }

    /// The same, for work that says how long so many runs of it took.
    pub fn bench_timed(&mut self, name: impl Display, mut time: impl FnMut(u64) -> Result<Duration>) {
        let name = name.to_string();
        // The first launch may have to compile the PTX, which Criterion would take for the kernel's time.
        if let Err(error) = time(1) {
            eprintln!("error: {}/{name}: {error}", self.name);
            self.suite.failures += 1;
            return;
        }

        let mut samples = Vec::new();
        let mut group = self.suite.criterion.benchmark_group(&self.name);
        group.sampling_mode(SamplingMode::Flat).bench_function(&name, |bencher| {
            bencher.iter_custom(|runs| {
                let elapsed = time(runs).expect("it ran before");
                samples.push(elapsed.as_secs_f64() / runs as f64);
                elapsed
            });
        });
        group.finish();

        // Those before these were the warm-up. A benchmark that was filtered out has none.
        let mut samples = samples.split_off(samples.len().saturating_sub(SAMPLES));
        samples.sort_by(f64::total_cmp);
        if let Some(&seconds) = samples.get(samples.len() / 2) {
            let rows = &mut self.suite.rows;
            let place =
                rows.iter().rposition(|row| row.group == self.name).map_or(rows.len(), |last| last + 1);
            rows.insert(place, Row { group: self.name.clone(), name, work: self.work, seconds });
        }
    }
}
