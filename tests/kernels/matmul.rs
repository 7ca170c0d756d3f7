//! Every rung and tile of the matmul, with its epilogue.

use crate::fused::{Fused, Residual, Steps, bits, kernel_sets, repeated, weights};
use crate::rig::{Case, Rig, assert_close, assert_refused, assert_within, tolerance, widen};
use ferroclip::cuda::{Epilogue, Float, KernelSet, MatmulRung, f16};
use ferroclip::unstable::reference;
use ferroclip::{Activation, Result};
use gpu::epilogue::{Form, Squares};
use gpu::matmul::wgmma::{Shape, Variant, matmul_kernels};

pub fn cases() -> Vec<Case> {
    cases![
        ragged_shapes<T>,
        depths<T>,
        epilogues<T>,
        extreme_activations<T>,
        row_scale<T>,
        squares,
        many_tiles,
        every_form,
        kernel_set_defaults<T>,
        rows_are_independent<T>,
        empty_tensors<T>,
        wrong_shapes,
    ]
}

/// The rungs that this device has for the type and shape.
pub fn rungs<T: Float>(rig: &Rig, [_, n, k]: [usize; 3]) -> Vec<MatmulRung> {
    let mut rungs = vec![MatmulRung::Naive, MatmulRung::Tiled, MatmulRung::Register];
    let half = size_of::<T>() == 2;
    rungs.extend((half && rig.gpu.kernels() >= KernelSet::Turing).then_some(MatmulRung::MmaTuring));
    rungs.extend((half && rig.gpu.kernels() >= KernelSet::Ampere).then_some(MatmulRung::Mma));
    if half && rig.gpu.kernels() == KernelSet::Hopper && [n, k].iter().all(|&size| size > 0 && size % 8 == 0)
    {
        let tiles = [Shape::LARGE, Shape::SQUARE, Shape::SMALL, Shape::TINY];
        rungs.extend(tiles.map(|tile| MatmulRung::Wgmma(Some(tile))));
    }
    rungs
}

fn check_rungs<T: Float>(rig: &mut Rig, shape @ [m, n, k]: [usize; 3], steps: Steps) -> Result<()> {
    let (a, b) = (rig.input::<T>(&[m, k])?, weights(rig, &[n, k])?);
    let fused = Fused::new(rig, steps, &[m, n], &reference::matmul(&a.values, &b.values, shape))?;
    for rung in rungs::<T>(rig, shape) {
        fused.check(rig, (rung, shape), |out| rig.gpu.matmul_on(rung, &a, &b, fused.epilogue(), out))?;
    }
    Ok(())
}

fn ragged_shapes<T: Float>(rig: &mut Rig) -> Result<()> {
    let mut shapes =
        vec![[1, 1, 1], [1, 8, 8], [33, 31, 37], [129, 136, 40], [65, 264, 72], [257, 24, 9], [3, 129, 48]];
    if rig.large {
        shapes.extend([[50, 768, 3072], [257, 1152, 588], [513, 520, 136], [77, 4304, 1152]]);
    }
    for shape in shapes {
        check_rungs::<T>(rig, shape, Steps::NONE)?;
    }
    for whole in [1, 8].repeat(if rig.large { 10 } else { 2 }) {
        let most = if rig.large { 600 } else { 140 };
        let [n, k] = [(); 2].map(|()| rig.size(8..=most).next_multiple_of(whole));
        let (m, steps) = (rig.size(8..=most), Steps::random(rig));
        check_rungs::<T>(rig, [m, n, k], steps)?;
    }
    Ok(())
}

/// From less than one step of any rung to more than two laps of the longest ring of stages.
fn depths<T: Float>(rig: &mut Rig) -> Result<()> {
    for k in [7, 8, 16, 24, 32, 64, 96, 104, 128, 136, 256, 392, 840] {
        check_rungs::<T>(rig, [if rig.large { 300 } else { 20 }, 24, k], Steps::NONE)?;
    }
    Ok(())
}

fn epilogues<T: Float>(rig: &mut Rig) -> Result<()> {
    for steps in Steps::each() {
        check_rungs::<T>(rig, [19, 72, 16], steps)?;
        check_rungs::<T>(rig, [19, 13, 16], steps)?;
    }
    Ok(())
}

/// Each activation far out on its tails, where a careless exponential overflows, and of a NaN.
fn extreme_activations<T: Float>(rig: &mut Rig) -> Result<()> {
    let (a, b) = (rig.filled::<T>(&[1, 8], |_| 0.0)?, rig.input(&[8, 8])?);
    for x in [-60000.0, -100.0, 100.0, 60000.0, f32::NAN] {
        let bias = rig.filled(&[8], |_| x)?;
        for &activation in Activation::ALL {
            let expected = reference::activate(activation, x.into());
            for rung in rungs::<T>(rig, [1, 8, 8]).into_iter().skip(2) {
                let mut out = rig.gpu.tensor(&[1, 8], &[T::from_f32(7.0); 8])?;
                rig.gpu.matmul_on(
                    rung,
                    &a,
                    &b,
                    Epilogue::new().bias(&bias).activation(activation),
                    &mut out,
                )?;
                let value = widen(&out.to_vec()?)[0];
                let close = (value - expected).abs() <= tolerance::<T>() * expected.abs().max(1.0);
                assert!(
                    close || (value.is_nan() && x.is_nan()),
                    "{rung:?}: {activation:?} of {x} is {value}"
                );
            }
        }
    }
    Ok(())
}

/// Each row's sums of squares, in the parts that the kernels keep.
fn squares_of(values: &[f64], width: usize) -> Vec<f64> {
    let parts = Squares::parts_for(width as u32) as usize;
    let row = |row: &[f64]| {
        let mut sums: Vec<f64> =
            row.chunks(Squares::SPAN as usize).map(|x| x.iter().map(|x| x * x).sum()).collect();
        sums.resize(parts, 0.0);
        sums
    };
    values.chunks(width).flat_map(row).collect()
}

/// The layernorm of `a` that is folded into the epilogue, for rows of very different sizes.
fn row_scale<T: Float>(rig: &mut Rig) -> Result<()> {
    const EPSILON: f32 = 0.01;
    for shape @ [m, n, k] in [[70, 40, 64], [21, 13, 37], [9, 16, 1160]] {
        let mut random = rig.random.fork();
        let a = rig.filled::<T>(&[m, k], |i| [0.1, 1.0, 900.0][i / k % 3] * (2.0 * random.f32() - 1.0))?;
        let parts = squares_of(&a.values, k);
        let squares = rig.filled::<f32>(&[m, parts.len() / m], |i| parts[i] as f32)?;
        let normalise = |row: &[f64]| {
            let mean_square = row.iter().map(|x| x * x).sum::<f64>() / k as f64;
            row.iter().map(|x| x / (mean_square + f64::from(EPSILON)).sqrt()).collect::<Vec<_>>()
        };
        let normed: Vec<f64> = a.values.chunks(k).flat_map(normalise).collect();
        let b = weights(rig, &[n, k])?;
        let steps = Steps { bias: true, activation: Activation::GeluTanh, residual: Residual::None };
        let fused = Fused::new(rig, steps, &[m, n], &reference::matmul(&normed, &b.values, shape))?;
        for rung in rungs::<T>(rig, shape) {
            let epilogue = || fused.epilogue().normed(&squares, EPSILON);
            fused.check(rig, (rung, shape), |out| rig.gpu.matmul_on(rung, &a, &b, epilogue(), out))?;
        }
    }
    Ok(())
}

/// The step that adds to a model's residual stream, in place, and leaves the stream's sums of squares.
fn check_stream(rig: &mut Rig, shape @ [m, n, k]: [usize; 3]) -> Result<()> {
    // A prime, so that no two tiles near each other are alike.
    let period = m.min(251);
    let (rows, b) = (rig.input::<f16>(&[period, k])?, weights(rig, &[n, k])?);
    let a = repeated(rig, &rows, &[m, k])?;
    let steps = Steps { bias: true, activation: Activation::Identity, residual: Residual::InPlace };
    let fused = Fused::new(rig, steps, &[m, n], &reference::matmul(&rows.values, &b.values, [period, n, k]))?;
    let parts = Squares::parts_for(n as u32) as usize;
    let written = |i: usize| i % parts < n.div_ceil(Squares::SPAN as usize);
    let mut rungs = rungs::<f16>(rig, shape).split_off(3);
    if rig.gpu.kernels() == KernelSet::Hopper {
        rungs.push(MatmulRung::Wgmma(Some(Shape::MEDIUM)));
    }
    for rung in rungs {
        let mut squares = rig.filled::<f32>(&[m, parts], |i| if written(i) { f32::NAN } else { 0.0 })?.tensor;
        let out = fused.check(rig, (rung, shape), |out| {
            rig.gpu.matmul_on(rung, &a, &b, fused.epilogue().squares(&mut squares), out)
        })?;
        assert_within(tolerance::<f32>(), &squares, &squares_of(&widen(&out.to_vec()?), n), (rung, shape));
    }

    // The `basic` set's matmul leaves no sums, so a second kernel centres the rows and takes them.
    let (basic, mut squares) = (rig.gpu.with_kernels(KernelSet::Basic)?, rig.output(&[m, parts])?);
    assert!(!basic.writes_squares(n));
    let mut out = fused.check(rig, (&basic, shape), |out| {
        basic.matmul(&a, &b, fused.epilogue().squares(&mut squares), out)
    })?;
    let variances = reference::variances(&widen(&out.to_vec()?), n);
    basic.centre_rows(&mut out, &mut squares)?;
    let part = |i: usize| if i.is_multiple_of(parts) { variances[i / parts] * n as f64 } else { 0.0 };
    assert_close(&squares, &(0..m * parts).map(part).collect::<Vec<_>>(), (&basic, shape));
    Ok(())
}

fn squares(rig: &mut Rig) -> Result<()> {
    [[1, 8, 8], [70, 64, 40], [131, 200, 24], [17, 328, 136]]
        .into_iter()
        .try_for_each(|shape| check_stream(rig, shape))
}

/// On an H100 or in the simulator, several tiles for each persistent block, with fewer and more steps than the results have pieces.
fn many_tiles(rig: &mut Rig) -> Result<()> {
    let shapes: &[_] = if rig.large {
        &[[26_000, 264, 64], [26_100, 328, 200], [9_001, 1_288, 712]]
    } else {
        &[[520, 136, 16]]
    };
    shapes.iter().try_for_each(|&shape| check_stream(rig, shape))
}

/// Each epilogue that has a kernel of its own, on each tile. `last_steps.rs` has the other two.
fn every_form(rig: &mut Rig) -> Result<()> {
    let shape @ [m, n, k] = [if rig.large { 9_001 } else { 70 }, 200, 72];
    let (rows, b) = (rig.input::<f16>(&[67, k])?, weights(rig, &[n, k])?);
    let (a, sums) = (repeated(rig, &rows, &[m, k])?, reference::matmul(&rows.values, &b.values, [67, n, k]));
    let on_hopper = rig.gpu.kernels() == KernelSet::Hopper;
    for Variant { shape: tile, form, kernel } in matmul_kernels() {
        let (activation, residual) = match form {
            Form::Plain => (Activation::Identity, Residual::None),
            Form::Gated => (Activation::QuickGelu, Residual::None),
            Form::Gelu => (Activation::Gelu, Residual::None),
            Form::Relu => (Activation::Relu, Residual::None),
            Form::Residual => (Activation::Identity, Residual::Separate),
            Form::Any => (Activation::Tanh, Residual::InPlace),
            Form::Rectified | Form::Rotated | Form::Narrowed => continue,
        };
        let fused = Fused::new(rig, Steps { bias: true, activation, residual }, &[m, n], &sums)?;
        let launch = |out: &mut _| match on_hopper {
            true => rig.gpu.matmul_on(MatmulRung::Wgmma(Some(tile)), &a, &b, fused.epilogue(), out),
            false => rig.gpu.matmul(&a, &b, fused.epilogue(), out),
        };
        let launches = rig.gpu.profile(|| fused.check(rig, (kernel.name, shape), launch).map(drop))?;
        assert!(!on_hopper || launches[0].kernel == kernel.name, "{launches:?} is not {}", kernel.name);
    }
    Ok(())
}

fn kernel_set_defaults<T: Float>(rig: &mut Rig) -> Result<()> {
    for shape @ [m, n, k] in [[50, 64, 72], [50, 64, 37], [50, 37, 64]] {
        let (a, b, steps) = (rig.input::<T>(&[m, k])?, weights(rig, &[n, k])?, Steps::random(rig));
        let fused = Fused::new(rig, steps, &[m, n], &reference::matmul(&a.values, &b.values, shape))?;
        for gpu in kernel_sets::<T>(rig) {
            fused.check(rig, (&gpu, shape), |out| gpu.matmul(&a, &b, fused.epilogue(), out))?;
        }
    }
    Ok(())
}

/// A row has the same bits on every run and wherever it is, even among NaNs.
fn rows_are_independent<T: Float>(rig: &mut Rig) -> Result<()> {
    let shape @ [m, n, k] = [140, 24, 40];
    let (row, b) = (rig.input::<T>(&[1, k])?, weights(rig, &[n, k])?);
    let among =
        rig.filled::<T>(&[m, k], |i| if i / k == m - 2 { row.values[i % k] as f32 } else { f32::NAN })?;
    for rung in rungs::<T>(rig, shape) {
        let (mut alone, mut all) = (rig.output(&[1, n])?, rig.output(&[m, n])?);
        rig.gpu.matmul_on(rung, &row, &b, Epilogue::new(), &mut alone)?;
        rig.gpu.matmul_on(rung, &among, &b, Epilogue::new(), &mut all)?;
        assert_close(&alone, &reference::matmul(&row.values, &b.values, [1, n, k]), rung);
        assert_eq!(bits(&all)?.chunks(n * size_of::<T>()).nth(m - 2), Some(&*bits(&alone)?), "{rung:?}");
    }
    Ok(())
}

/// With nothing to sum, the epilogue still runs.
fn empty_tensors<T: Float>(rig: &mut Rig) -> Result<()> {
    for shape @ [m, n, k] in [[0, 8, 8], [8, 0, 8], [5, 8, 0], [5, 3, 0], [0, 0, 0]] {
        let (a, b) = (rig.input::<T>(&[m, k])?, rig.input(&[n, k])?);
        let fused = Fused::new(rig, Steps { bias: true, ..Steps::NONE }, &[m, n], &vec![0.0; m * n])?;
        for gpu in kernel_sets::<T>(rig) {
            fused.check(rig, (&gpu, shape), |out| gpu.matmul(&a, &b, fused.epilogue(), out))?;
        }
    }
    Ok(())
}

fn wrong_shapes(rig: &mut Rig) -> Result<()> {
    let (gpu, tensor, plain) = (&rig.gpu, |shape: &[usize]| rig.gpu.zeros::<f32>(shape), Epilogue::new);
    let (a, b, odd, out) = (tensor(&[2, 8])?, tensor(&[3, 8])?, tensor(&[3, 2])?, &mut rig.output(&[2, 3])?);
    assert_refused(gpu.matmul(&tensor(&[16])?, &b, plain(), out), "matmul: a");
    assert_refused(gpu.matmul(&a, &odd, plain(), out), "matmul: b");
    assert_refused(gpu.matmul(&b, &a, plain(), out), "matmul: out");
    assert_refused(gpu.matmul(&a, &b, plain().bias(&tensor(&[2])?), out), "bias");
    assert_refused(gpu.matmul(&a, &b, plain().residual(&odd), out), "residual");
    assert_refused(gpu.matmul(&a, &b, plain().normed(&odd, 0.0), out), "squares");
    assert_refused(gpu.matmul_on(MatmulRung::Mma, &a, &b, plain(), out), "Mma");
    assert_refused(ferroclip::cuda::Gpu::simulator().matmul(&a, &b, plain(), out), "another Gpu");
    assert_refused(tensor(&[1 << 16, 1 << 15]).map(drop), "index range");
    assert_close(out, &[f64::NAN; 6], "nothing was launched");
    Ok(())
}
