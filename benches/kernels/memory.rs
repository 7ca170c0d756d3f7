//! The kernels that memory bounds. All read one tensor in different shapes, so one copy is their ceiling.

use ferroclip::Result;
use ferroclip::cuda::{
    BatchNorm, Float, Gpu, Layout, PoolRung, Pooling, RowPlan, RowRung, Tensor, TransposeRung,
};

use crate::suite::{Suite, by_type, random, rung_name};
use crate::table::Work;

/// The values in SigLIP B/16's tokens at batch 256: 77 MB in f16.
const LEN: usize = 256 * 196 * 768;
const TINY_LEN: usize = 24 * 4096;

struct Bench<'a, T: Float> {
    suite: &'a mut Suite,
    gpu: &'a Gpu,
    x: Tensor<T>,
    out: Tensor<T>,
}

pub fn run<T: Float>(suite: &mut Suite, gpu: &Gpu) -> Result<()> {
    let len = suite.size(LEN, TINY_LEN);
    let mut bench = Bench::<T> { suite, gpu, x: random(gpu, &[len])?, out: gpu.zeros(&[len])? };
    bench.elementwise()?;
    bench.rows(768)?;
    bench.rows(4096)?;
    bench.transpose()?;
    bench.images(Layout::ChannelsFirst)?;
    bench.images(Layout::ChannelsLast)
}

fn name<T: Float>(operation: &str) -> String {
    format!("{operation} {}", by_type::<T, _>("f16", "f32"))
}

/// For a kernel that reads and writes so many elements in all.
fn moving<T: Float>(elements: usize) -> Work {
    Work::Bytes {
        count: (elements * size_of::<T>()) as f64,
        ceiling: by_type::<T, _>("copy f16", "copy f32"),
    }
}

impl<T: Float> Bench<'_, T> {
    fn elementwise(&mut self) -> Result<()> {
        let Self { suite, gpu, x, out } = self;
        let (len, other) = (x.len(), random(gpu, x.shape())?);
        suite.group(Some(gpu), name::<T>("copy"), moving::<T>(2 * len)).bench("driver", || out.copy_from(x));

        let mut group = suite.group(Some(gpu), name::<T>("elementwise"), moving::<T>(2 * len));
        group.bench("relu", || gpu.relu(x, out));
        group.bench("scale", || gpu.scale(x, 0.5, out));
        suite
            .group(Some(gpu), name::<T>("elementwise"), moving::<T>(3 * len))
            .bench("add", || gpu.add(x, &other, out));
        Ok(())
    }

    fn rows(&mut self, width: usize) -> Result<()> {
        let Self { suite, gpu, x, out } = self;
        let shape = [x.len() / width, width];
        x.reshape(&shape).and(out.reshape(&shape))?;
        let (work, gamma, beta) = (moving::<T>(2 * x.len()), random(gpu, &[width])?, random(gpu, &[width])?);
        let mut run = |operation, plan| match operation {
            "layernorm" => gpu.layer_norm_by(Some(plan), x, (&gamma, &beta, 1e-5), out, None, None),
            _ => gpu.softmax_by(Some(plan), x, out),
        };

        let best = RowPlan::best(width);
        for operation in ["layernorm", "softmax"] {
            let mut group =
                suite.group(Some(gpu), format!("{}, rows of {width}", name::<T>(operation)), work);
            for rung in RowRung::ALL {
                let plan = if rung == best.rung { best } else { RowPlan { rung, threads: 128 } };
                let mark = if plan == best { " (default)" } else { "" };
                group.bench(rung_name(rung) + mark, || run(operation, plan));
            }
        }
        if best.rung == RowRung::Block && size_of::<T>() == 2 {
            let mut group = suite.group(Some(gpu), format!("layernorm f16, blocks on rows of {width}"), work);
            for threads in [32, 64, 128, 256, 512, 1024] {
                group.bench(format!("{threads} threads"), || run("layernorm", RowPlan { threads, ..best }));
            }
        }
        Ok(())
    }

    fn transpose(&mut self) -> Result<()> {
        let Self { suite, gpu, x, out } = self;
        let (rows, columns) = (x.len() / 4096, 4096);
        x.reshape(&[rows, columns]).and(out.reshape(&[columns, rows]))?;
        let mut group = suite.group(Some(gpu), name::<T>("transpose"), moving::<T>(2 * x.len()));
        for rung in TransposeRung::ALL {
            group.bench(rung_name(rung), || gpu.transpose_by(Some(rung), x, out));
        }
        Ok(())
    }

    /// The shapes at the start of a ResNet: 64 channels at 112x112, pooled by 3x3 windows at a stride of 2.
    fn images(&mut self, layout: Layout) -> Result<()> {
        let Self { suite, gpu, x, out } = self;
        let (side, channels) = (suite.size(112, 16), 64);
        let images = x.len() / (side * side * channels);
        let (shape, order) = match layout {
            Layout::ChannelsFirst => ([images, channels, side, side], "NCHW"),
            _ => ([images, side, side, channels], "NHWC"),
        };
        let name = |operation| format!("{}, {order}", name::<T>(operation));
        x.reshape(&shape).and(out.reshape(&shape))?;

        let (other, ones) = (&random(gpu, &[channels])?, &gpu.tensor(&[channels], &vec![1.0; channels])?);
        let norm = BatchNorm { mean: other, variance: ones, gamma: other, beta: other, epsilon: 1e-5 };
        let mut group = suite.group(Some(gpu), name("batch norm"), moving::<T>(2 * x.len()));
        group.bench("default", || gpu.batch_norm(x, layout, norm, out));

        let [max, average] =
            [Pooling::max, Pooling::average].map(|new| new([3, 3]).stride([2, 2]).padding([1, 1]));
        out.reshape(&max.output_shape(&shape, layout)?)?;
        let work = moving::<T>(x.len() + out.len());
        let mut group = suite.group(Some(gpu), name("max pool"), work);
        for rung in PoolRung::ALL {
            group.bench(rung_name(rung), || gpu.pool_by(Some((rung, 256)), x, layout, max, out));
        }
        suite
            .group(Some(gpu), name("average pool"), work)
            .bench("default", || gpu.pool(x, layout, average, out));
        Ok(())
    }
}
