//! Operations on each element, and transposition.

use crate::rig::{Case, Rig, assert_close, assert_refused, assert_within, tolerance};
use ferroclip::cuda::{Float, TransposeRung};
use ferroclip::unstable::reference;
use ferroclip::{Activation, Result};

pub fn cases() -> Vec<Case> {
    cases![arithmetic<T>, relu<T>, activations<T>, transpose<T>, wrong_shapes]
}

/// Empty, shorter than a vector, and on both sides of whole blocks.
fn lengths(rig: &mut Rig) -> Vec<usize> {
    let mut lengths = vec![0, 1, 7, 2048, 4095, 4096, 4097, 3 * 4096 + 8, rig.size(1..=20_000)];
    lengths.extend(rig.large.then_some(1_000_003));
    lengths
}

fn arithmetic<T: Float>(rig: &mut Rig) -> Result<()> {
    for len in lengths(rig) {
        let (mut a, b, c) = (rig.input::<T>(&[len])?, rig.input(&[len])?, rig.input(&[len])?);
        let each = |f: fn(f64, f64, f64) -> f64| -> Vec<f64> {
            (0..len).map(|i| f(a.values[i], b.values[i], c.values[i])).collect()
        };
        let [mut sum, mut scaled, mut affine] =
            [rig.output(&[len])?, rig.output(&[len])?, rig.output(&[len])?];
        rig.gpu.add(&a, &b, &mut sum)?;
        assert_close(&sum, &each(|a, b, _| a + b), "add");
        rig.gpu.scale(&a, -2.5, &mut scaled)?;
        assert_close(&scaled, &each(|a, _, _| a * -2.5), "scale");
        rig.gpu.scale_bias(&a, &b, &c, &mut affine)?;
        assert_close(&affine, &each(|a, b, c| a * b + c), "scale_bias");
        let accumulated = each(|a, _, c| a + c);
        rig.gpu.add_in_place(&mut a.tensor, &c)?;
        assert_close(&a, &accumulated, "add_in_place");
    }
    Ok(())
}

fn relu<T: Float>(rig: &mut Rig) -> Result<()> {
    const INPUTS: [f32; 5] = [-3.0, 2.0, f32::NAN, f32::INFINITY, f32::NEG_INFINITY];
    const RESULTS: [f64; 5] = [0.0, 2.0, f64::NAN, f64::INFINITY, 0.0];
    for len in lengths(rig) {
        let (x, mut out) = (rig.filled::<T>(&[len], |i| INPUTS[i % 5])?, rig.output(&[len])?);
        rig.gpu.relu(&x, &mut out)?;
        assert_within(0.0, &out, &(0..len).map(|i| RESULTS[i % 5]).collect::<Vec<_>>(), "relu");
    }
    Ok(())
}

fn activations<T: Float>(rig: &mut Rig) -> Result<()> {
    // For f16 some go through the GPU's tanh, which is as coarse as one more rounding.
    let tolerance = tolerance::<T>() * if size_of::<T>() == 2 { 2.0 } else { 1.0 };
    let x = rig.uniform::<T>(&[3, 1500], -8.0..=8.0)?;
    for &activation in Activation::ALL {
        let mut out = rig.output(x.shape())?;
        rig.gpu.activate(&x, activation, &mut out)?;
        let expected: Vec<f64> = x.values.iter().map(|&x| reference::activate(activation, x)).collect();
        assert_within(tolerance, &out, &expected, activation);
    }
    Ok(())
}

fn transpose<T: Float>(rig: &mut Rig) -> Result<()> {
    let mut shapes =
        vec![[1, 1, 1], [0, 8, 8], [2, 0, 5], [1, 77, 256], [2, 64, 64], [3, 72, 136], [1, 68, 4]];
    shapes.extend((0..8).map(|_| [1..=3, 1..=150, 1..=150].map(|range| rig.size(range))));
    shapes.extend(rig.large.then_some([2, 1000, 776]));
    for shape @ [matrices, rows, columns] in shapes {
        let x = rig.input::<T>(&shape)?;
        let expected = reference::transpose(&x.values, rows, columns);
        let rungs =
            TransposeRung::ALL.into_iter().filter(|&rung| rung <= TransposeRung::best::<T>(rows, columns));
        for rung in rungs.map(Some).chain([None]) {
            let mut out = rig.output(&[matrices, columns, rows])?;
            rig.gpu.transpose_by(rung, &x, &mut out)?;
            assert_within(0.0, &out, &expected, rung);
        }
    }
    Ok(())
}

fn wrong_shapes(rig: &mut Rig) -> Result<()> {
    let (gpu, tensor) = (&rig.gpu, |shape: &[usize]| rig.output::<f32>(shape));
    let (x, turned, out) = (tensor(&[2, 3])?, &mut tensor(&[3, 2])?, &mut tensor(&[2, 3])?);
    assert_refused(gpu.relu(turned, out), "x has shape [3, 2]");
    assert_refused(gpu.add(&x, turned, out), "add: b");
    assert_refused(gpu.add_in_place(out, turned), "add_in_place: b");
    assert_refused(gpu.scale(turned, 1.0, out), "scale: x");
    assert_refused(gpu.scale_bias(&x, &x, turned, out), "bias has shape");
    assert_refused(gpu.add_sinusoidal_positions(&mut tensor(&[6])?), "2 or more axes");
    assert_refused(gpu.transpose(&x, out), "transpose: out");
    assert_refused(gpu.transpose(&tensor(&[6])?, out), "2 or more axes");
    assert_refused(gpu.transpose_by(Some(TransposeRung::Vectorised), &x, turned), "whole vectors");
    assert_refused(gpu.zeros::<f32>(&[1 << 16, 1 << 15]).map(drop), "index range");
    Ok(())
}
