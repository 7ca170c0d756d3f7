//! Batch norm and pooling, in both layouts. The references are channels-last.

use crate::rig::{Case, Input, Rig, assert_close, assert_refused, assert_within, tolerance};
use ferroclip::cuda::{BatchNorm, Float, Layout, PoolRung, Pooling};
use ferroclip::unstable::reference;
use ferroclip::{Error, Result};

const LAYOUTS: [Layout; 2] = [Layout::ChannelsFirst, Layout::ChannelsLast];

pub fn cases() -> Vec<Case> {
    cases![
        batch_norm<T>,
        global_average<T>,
        common_windows<T>,
        random_windows<T>,
        a_window_too_large_for_a_tile,
        nans_and_infinities<T>,
        wrong_shapes,
    ]
}

/// Channels-last values, in the order of `layout`.
fn arrange(values: &[f64], [images, .., channels]: [usize; 4], layout: Layout) -> Vec<f64> {
    match layout {
        Layout::ChannelsLast => values.to_vec(),
        _ => reference::transpose(values, values.len() / (images * channels).max(1), channels),
    }
}

/// A channels-last tensor, in `layout`.
fn in_layout<T: Float>(rig: &Rig, x: &Input<T>, layout: Layout) -> Result<Input<T>> {
    let shape @ [images, height, width, channels] = x.shape().try_into().expect("images have four axes");
    let values = arrange(&x.values, shape, layout);
    let shape = if layout == Layout::ChannelsLast { shape } else { [images, channels, height, width] };
    rig.filled(&shape, |i| values[i] as f32)
}

fn shapes(rig: &mut Rig) -> Vec<[usize; 4]> {
    let mut shapes =
        vec![[1, 1, 1, 1], [0, 2, 2, 8], [2, 3, 3, 0], [5, 7, 7, 16], [2, 8, 8, 3], [3, 1, 1, 24]];
    shapes.extend((0..8).map(|_| [1..=6, 1..=9, 1..=16, 1..=24].map(|range| rig.size(range))));
    shapes.extend(rig.large.then_some([9, 28, 28, 128]));
    shapes
}

fn batch_norm<T: Float>(rig: &mut Rig) -> Result<()> {
    for shape @ [.., channels] in shapes(rig) {
        let (mean, gamma, beta) = (rig.input(&[channels])?, rig.input(&[channels])?, rig.input(&[channels])?);
        let (x, variance) = (rig.input::<T>(&shape)?, rig.uniform(&[channels], 0.0..=2.0)?);
        let statistics = [&mean, &variance, &gamma, &beta].map(|statistic| &*statistic.values);
        let expected = reference::batch_norm(&x.values, statistics, 0.125);
        let norm = BatchNorm { mean: &mean, variance: &variance, gamma: &gamma, beta: &beta, epsilon: 0.125 };
        for layout in LAYOUTS {
            let x = in_layout(rig, &x, layout)?;
            let mut out = rig.output(x.shape())?;
            rig.gpu.batch_norm(&x, layout, norm, &mut out)?;
            assert_close(&out, &arrange(&expected, shape, layout), layout);
        }
    }
    Ok(())
}

fn global_average<T: Float>(rig: &mut Rig) -> Result<()> {
    for shape @ [images, height, width, channels] in shapes(rig) {
        let x = rig.uniform::<T>(&shape, -1.0..=2.0)?;
        for layout in LAYOUTS {
            let mut out = rig.output(&[images, channels])?;
            rig.gpu.global_average_pool(&in_layout(rig, &x, layout)?.tensor, layout, &mut out)?;
            assert_close(&out, &reference::mean_pool(&x.values, height * width, channels), (layout, shape));
        }
    }
    Ok(())
}

/// Checks both reductions in both layouts on every rung that takes them, and returns the rungs that refused.
fn check_pooling<T: Float>(rig: &mut Rig, x: &Input<T>, geometry: [[usize; 2]; 3]) -> Result<Vec<PoolRung>> {
    let ([window, stride, padding], shape) = (geometry, x.shape().try_into().expect("images have four axes"));
    let mut refusals = Vec::new();
    for (pooling, expected, tolerance) in [
        (Pooling::max(window), reference::max_pool(&x.values, shape, geometry), 0.0),
        (Pooling::average(window), reference::average_pool(&x.values, shape, geometry), tolerance::<T>()),
    ] {
        let pooling = pooling.stride(stride).padding(padding);
        for layout in LAYOUTS {
            let (x, expected) = (in_layout(rig, x, layout)?, arrange(&expected, shape, layout));
            let plans = PoolRung::ALL.map(|rung| Some((rung, 32 * rig.random.u32(1..=4))));
            for plan in plans.into_iter().chain([None]) {
                let mut out = rig.output(&pooling.output_shape(x.shape(), layout)?)?;
                match (rig.gpu.pool_by(plan, &x, layout, pooling, &mut out), plan) {
                    (Ok(()), _) => assert_within(tolerance, &out, &expected, (plan, layout, pooling, shape)),
                    (Err(Error::Invalid(_)), Some((rung, _))) => refusals.push(rung),
                    (Err(error), _) => return Err(error),
                }
            }
        }
    }
    Ok(refusals)
}

/// The window, stride and padding of what the top rung is for.
const COMMON: [[[usize; 2]; 3]; 4] =
    [[[2, 2], [2, 2], [0, 0]], [[3, 3], [2, 2], [1, 1]], [[3, 3], [1, 1], [1, 1]], [[3, 3], [3, 2], [2, 1]]];

fn common_windows<T: Float>(rig: &mut Rig) -> Result<()> {
    let mut shapes = vec![[2, 5, 8, 8], [1, 19, 40, 8], [0, 8, 8, 8]];
    shapes.extend(rig.large.then_some([2, 56, 56, 24]));
    for shape in shapes {
        // All below zero, so that padding would win a maximum if it could.
        let x = rig.uniform::<T>(&shape, -2.0..=-1.0)?;
        for geometry in COMMON {
            assert_eq!(check_pooling(rig, &x, geometry)?, [], "{geometry:?}");
        }
    }
    Ok(())
}

fn random_windows<T: Float>(rig: &mut Rig) -> Result<()> {
    for _ in 0..30 {
        let side = rig.random.usize(1..=4);
        let window = [side, if rig.random.bool() { side } else { rig.random.usize(1..=6) }];
        let (stride, padding) =
            (window.map(|_| rig.random.usize(1..=4)), window.map(|size| rig.random.usize(..size)));
        let least = |axis: usize| window[axis].saturating_sub(2 * padding[axis]).max(1);
        let shape = [1..=2, least(0)..=12, least(1)..=40, 1..=18].map(|range| rig.size(range));
        let x = rig.uniform::<T>(&shape, -2.0..=1.0)?;
        assert!(
            check_pooling(rig, &x, [window, stride, padding])?.iter().all(|&rung| rung == PoolRung::Unrolled)
        );
    }
    Ok(())
}

fn a_window_too_large_for_a_tile(rig: &mut Rig) -> Result<()> {
    // Whole numbers, so that a long sum is exact.
    let x = rig.filled::<f32>(&[1, 112, 113, 2], |i| (i * 7919 % 1009) as f32)?;
    assert!(!check_pooling(rig, &x, [[110, 110], [1, 1], [0, 0]])?.contains(&PoolRung::Tiled));
    assert!(check_pooling(rig, &x, [[111, 111], [1, usize::MAX], [0, 0]])?.contains(&PoolRung::Tiled));
    Ok(())
}

fn nans_and_infinities<T: Float>(rig: &mut Rig) -> Result<()> {
    let x = rig.filled::<T>(&[2, 6, 8, 8], |i| match i {
        0 | 77 | 383 => f32::NAN,
        7 | 200 => f32::INFINITY,
        384.. => f32::NEG_INFINITY,
        _ => i as f32,
    })?;
    COMMON.into_iter().try_for_each(|geometry| check_pooling(rig, &x, geometry).map(drop))
}

fn wrong_shapes(rig: &mut Rig) -> Result<()> {
    let (gpu, tensor) = (&rig.gpu, |shape: &[usize]| rig.output::<f32>(shape));
    let (x, fits, short) = (tensor(&[1, 4, 4, 3])?, tensor(&[3])?, tensor(&[2])?);
    let (out, last) = (&mut tensor(&[1, 4, 4, 3])?, Layout::ChannelsLast);
    let norm = BatchNorm { mean: &fits, variance: &fits, gamma: &fits, beta: &fits, epsilon: 0.0 };
    assert_refused(gpu.batch_norm(&x, Layout::ChannelsFirst, norm, out), "mean");
    assert_refused(gpu.batch_norm(&x, last, BatchNorm { beta: &short, ..norm }, out), "beta");
    assert_refused(gpu.batch_norm(&x, last, norm, &mut tensor(&[48])?), "out");
    assert_refused(gpu.batch_norm(&fits, last, norm, out), "images and channels");
    assert_refused(gpu.global_average_pool(&x, last, out), "out");
    assert_refused(gpu.global_average_pool(&tensor(&[1, 0, 3])?, last, &mut tensor(&[1, 3])?), "no mean");
    assert_refused(gpu.pool(&tensor(&[4, 4, 3])?, last, Pooling::max([1, 1]), out), "4 axes");
    for (pooling, cause) in [
        (Pooling::max([2, 2]), "pool: out"),
        (Pooling::max([5, 1]), "larger than an input of 4"),
        (Pooling::max([1, 0]), "is 0"),
        (Pooling::max([1, 1]).stride([0, 1]), "is 0"),
        (Pooling::max([2, 2]).padding([0, 2]), "would fill"),
        (Pooling::max([1, usize::MAX]).padding([0, usize::MAX - 1]), "index range"),
    ] {
        assert_refused(gpu.pool(&x, last, pooling, out), cause);
    }
    Ok(())
}
