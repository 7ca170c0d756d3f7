//! Layernorm, softmax and the other operations on rows.

use crate::rig::{Case, Rig, assert_close, assert_refused, assert_within, tolerance};
use ferroclip::Result;
use ferroclip::cuda::{Float, RowPlan, RowRung};
use ferroclip::unstable::reference;
use gpu::epilogue::Squares;

pub fn cases() -> Vec<Case> {
    cases![
        layer_norm<T>,
        layer_norm_with_a_large_mean<T>,
        softmax<T>,
        softmax_of_extreme_values<T>,
        centre<T>,
        l2_normalize<T>,
        l2_normalize_of_extreme_values,
        dot<T>,
        empty_tensors,
        wrong_shapes,
    ]
}

/// Widths on both sides of what a thread's, a warp's and a block's registers hold, then random ones.
fn shapes(rig: &mut Rig) -> Vec<[usize; 2]> {
    let mut shapes =
        vec![[1, 1], [130, 3], [33, 8], [5, 36], [5, 77], [9, 768], [3, 1032], [2, 4096], [1, 4099]];
    shapes.push([1, 32776]);
    shapes.extend((0..6).map(|_| [rig.size(1..=9), rig.size(1..=1200)]));
    shapes.extend(rig.large.then_some([1001, 768]));
    shapes
}

/// The launcher's own choice, then each rung with some block size.
fn plans(rig: &mut Rig) -> Vec<Option<RowPlan>> {
    let rungs = RowRung::ALL.map(|rung| Some(RowPlan { rung, threads: 32 * rig.random.u32(1..=5) }));
    [None].into_iter().chain(rungs).collect()
}

/// A lone thread adds a row's terms one after another, and each addition may round the same way.
fn serial_error(plan: Option<RowPlan>, width: usize) -> f64 {
    let lone = plan.is_some_and(|plan| plan.rung == RowRung::Thread);
    if lone { width as f64 * f64::from(f32::EPSILON) / 4.0 } else { 0.0 }
}

fn layer_norm<T: Float>(rig: &mut Rig) -> Result<()> {
    for shape @ [rows, width] in shapes(rig) {
        let (x, gamma, beta) =
            (rig.uniform::<T>(&shape, -1.0..=3.0)?, rig.input(&[width])?, rig.input(&[width])?);
        let expected = reference::layer_norm(&x.values, &gamma.values, &beta.values, 0.125);
        let mut out = rig.output(&shape)?;
        rig.gpu.layer_norm(&x, &gamma, &beta, 0.125, &mut out)?;
        assert_close(&out, &expected, "no statistics");
        for plan in plans(rig) {
            let (mut out, mut variances, mut means) =
                (rig.output(&shape)?, rig.output(&[rows])?, rig.output(&[rows])?);
            rig.gpu.layer_norm_by(
                plan,
                &x,
                (&gamma, &beta, 0.125),
                &mut out,
                Some(&mut variances),
                Some(&mut means),
            )?;
            let summing = tolerance::<f32>() + serial_error(plan, width);
            assert_within(tolerance::<T>() + serial_error(plan, width), &out, &expected, plan);
            assert_within(summing, &variances, &reference::variances(&x.values, width), (plan, shape));
            assert_within(summing, &means, &reference::means(&x.values, width), (plan, shape));
        }
    }
    Ok(())
}

fn layer_norm_with_a_large_mean<T: Float>(rig: &mut Rig) -> Result<()> {
    for width in [31, 768, 1001, 4096] {
        let x = rig.uniform::<T>(&[2, 3, width], 998.25..=1001.75)?;
        let (gamma, beta) = (rig.filled(&[width], |_| 1.0)?, rig.filled(&[width], |_| 0.0)?);
        let (mut out, mut variances) = (rig.output(x.shape())?, rig.output(&[2, 3])?);
        rig.gpu.layer_norm_with_statistics(&x, (&gamma, &beta, 0.0), &mut out, &mut variances, None)?;
        // An f32 holds a mean of 1000 to within 3e-5.
        let expected = reference::layer_norm(&x.values, &gamma.values, &beta.values, 0.0);
        assert_within(tolerance::<T>() + 4e-5, &out, &expected, "out");
        assert_close(&variances, &reference::variances(&x.values, width), width);
    }
    Ok(())
}

fn softmax<T: Float>(rig: &mut Rig) -> Result<()> {
    for shape @ [_, width] in shapes(rig) {
        // Scaled so that the typical result is no subnormal f16.
        let x = rig.uniform::<T>(&shape, -(2.0 + width as f32 / 100.0)..=2.0)?;
        let expected = reference::softmax(&x.values, width);
        for plan in plans(rig) {
            let mut out = rig.output(&shape)?;
            rig.gpu.softmax_by(plan, &x, &mut out)?;
            assert_within(tolerance::<T>() + serial_error(plan, width), &out, &expected, plan);
        }
    }
    Ok(())
}

fn softmax_of_extreme_values<T: Float>(rig: &mut Rig) -> Result<()> {
    const MASKED: f32 = f32::NEG_INFINITY;
    for width in [5, 64, 2048] {
        let x = rig.filled::<T>(&[6, width], |i| match (i / width, i % width) {
            (0, column) => 60000.0 - (column % 3 * 32) as f32,
            (1, _) => -60000.0,
            (2, column) if column % 2 == 1 => 1.0,
            (3, column) if column == width - 1 => -5.0,
            (4, 2) => f32::NAN,
            _ => MASKED,
        })?;
        for plan in plans(rig) {
            let mut out = rig.output(x.shape())?;
            rig.gpu.softmax_by(plan, &x, &mut out)?;
            assert_close(&out, &reference::softmax(&x.values, width), plan);
        }
    }
    Ok(())
}

fn centre<T: Float>(rig: &mut Rig) -> Result<()> {
    for shape @ [rows, width] in shapes(rig) {
        let mut x = rig.uniform::<T>(&shape, -1.0..=3.0)?;
        let parts = Squares::parts_for(width as u32) as usize;
        let mut squares = rig.output(&[rows, parts])?;
        rig.gpu.centre_rows(&mut x.tensor, &mut squares)?;
        let (means, variances) = (reference::means(&x.values, width), reference::variances(&x.values, width));
        let centred: Vec<f64> = x.values.iter().enumerate().map(|(i, x)| x - means[i / width]).collect();
        assert_close(&x, &centred, "values");
        let part = |i: usize| if i.is_multiple_of(parts) { variances[i / parts] * width as f64 } else { 0.0 };
        assert_close(&squares, &(0..rows * parts).map(part).collect::<Vec<_>>(), shape);
    }
    Ok(())
}

fn l2_normalize<T: Float>(rig: &mut Rig) -> Result<()> {
    for shape @ [_, width] in shapes(rig) {
        let (x, mut out) = (rig.input::<T>(&shape)?, rig.output(&shape)?);
        rig.gpu.l2_normalize(&x, &mut out)?;
        assert_close(&out, &reference::l2_normalize(&x.values, width), "random");
    }
    Ok(())
}

fn l2_normalize_of_extreme_values(rig: &mut Rig) -> Result<()> {
    let scales = [0.0, 1e-30, -1e30, f32::NAN];
    let (x, mut out) = (rig.filled::<f32>(&[4, 12], |i| scales[i / 12] * i as f32)?, rig.output(&[4, 12])?);
    rig.gpu.l2_normalize(&x, &mut out)?;
    assert_close(&out, &reference::l2_normalize(&x.values, 12), scales);
    Ok(())
}

fn dot<T: Float>(rig: &mut Rig) -> Result<()> {
    for [rows, width] in shapes(rig) {
        let others = rig.size(2..=7);
        let (a, b) = (rig.input::<T>(&[rows, width])?, rig.input(&[others, width])?);
        let mut out = rig.output(&[rows, others])?;
        rig.gpu.dot(&a, &b, &mut out)?;
        assert_close(&out, &reference::dot(&a.values, &b.values, width), width);
    }
    Ok(())
}

fn empty_tensors(rig: &mut Rig) -> Result<()> {
    for shape @ [rows, width] in [[0, 8], [3, 0], [0, 0]] {
        let (x, weights, mut out) = (rig.input::<f32>(&shape)?, rig.input(&[width])?, rig.output(&shape)?);
        rig.gpu.layer_norm(&x, &weights, &weights, 1e-5, &mut out)?;
        rig.gpu.softmax(&x, &mut out)?;
        rig.gpu.l2_normalize(&x, &mut out)?;
        let mut products = rig.output(&[rows, rows])?;
        rig.gpu.dot(&x, &x, &mut products)?;
        assert_close(&products, &vec![0.0; rows * rows], shape);
    }
    Ok(())
}

fn wrong_shapes(rig: &mut Rig) -> Result<()> {
    let (gpu, tensor) = (&rig.gpu, |shape: &[usize]| rig.output::<f32>(shape));
    let (x, fits, short) = (tensor(&[2, 8])?, tensor(&[8])?, tensor(&[7])?);
    let (out, other) = (&mut tensor(&[2, 8])?, &mut tensor(&[8, 2])?);
    assert_refused(gpu.layer_norm(&x, &short, &fits, 0.0, out), "gamma");
    assert_refused(gpu.layer_norm(&x, &fits, &short, 0.0, out), "beta");
    assert_refused(gpu.layer_norm(&x, &fits, &fits, 0.0, other), "out");
    assert_refused(gpu.layer_norm_with_statistics(&x, (&fits, &fits, 0.0), out, other, None), "variances");
    assert_refused(gpu.softmax(&x, other), "out");
    assert_refused(gpu.softmax(&tensor(&[])?, &mut tensor(&[])?), "1 or more axes");
    assert_refused(
        gpu.softmax_by(Some(RowPlan { rung: RowRung::Block, threads: 48 }), &x, out),
        "48 threads",
    );
    assert_refused(gpu.centre_rows(out, other), "squares");
    assert_refused(gpu.l2_normalize(&x, other), "out");
    assert_refused(gpu.dot(&x, other, out), "dot: b");
    assert_refused(gpu.dot(&x, &x, out), "dot: out");
    Ok(())
}
