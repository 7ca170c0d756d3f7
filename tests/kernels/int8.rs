//! Rows rounded to bytes, and their products on every generation of tensor cores.

use crate::fused::{kernel_sets, run_twice};
use crate::rig::{Case, Rig, assert_refused, assert_within, tolerance};
use ferroclip::cuda::{Epilogue, Gpu, KernelSet, MatmulRung, Tensor, f16};
use ferroclip::unstable::reference;
use ferroclip::{Activation, Result};
use gpu::epilogue::Squares;
use gpu::matmul::wgmma::Shape;

pub fn cases() -> Vec<Case> {
    cases![products, rounded_rows, wrong_arguments]
}

/// Each kernel set with tensor cores, and each of its rungs for bytes.
fn rungs(rig: &Rig, columns: usize) -> Vec<(Gpu, Option<MatmulRung>)> {
    let sets = kernel_sets::<f16>(rig).into_iter().filter(|gpu| gpu.kernels() != KernelSet::Basic);
    let mut rungs = Vec::from_iter(sets.map(|gpu| (gpu, None)));
    if rig.gpu.kernels() == KernelSet::Hopper && columns.is_multiple_of(8) {
        rungs.extend(
            [Shape::LARGE, Shape::SMALL].map(|tile| (rig.gpu.clone(), Some(MatmulRung::Wgmma(Some(tile))))),
        );
    }
    rungs
}

fn bytes(rig: &mut Rig, shape: [usize; 2]) -> Result<(Tensor<i8>, Vec<f64>)> {
    let values: Vec<i8> = (0..shape[0] * shape[1]).map(|_| rig.random.i8(..)).collect();
    Ok((rig.gpu.tensor(&shape, &values)?, values.into_iter().map(f64::from).collect()))
}

fn products(rig: &mut Rig) -> Result<()> {
    let mut shapes = vec![[1, 1, 16], [131, 72, 48], [19, 264, 144], [20, 24, 1168], [9, 13, 64]];
    shapes.extend(rig.large.then_some([1000, 2304, 768]));
    let activations = [Activation::Identity, Activation::GeluTanh, Activation::Gelu];
    for (shape @ [m, n, k], activation) in shapes.into_iter().zip(activations.into_iter().cycle()) {
        let ((a, a_values), (b, b_values)) = (bytes(rig, [m, k])?, bytes(rig, [n, k])?);
        // Scales that give the sums a deviation of about 1.
        let mut random = rig.random.fork();
        let scale = 2e-4 / (k as f32).sqrt();
        let columns = rig.filled::<f16>(&[n, 2], |i| (random.f32() + 0.5) * [scale, -0.7][i % 2])?;
        let finish = |(i, sum): (usize, f64)| {
            let [scale, bias] = columns.values.as_chunks().0[i % n];
            reference::activate(activation, sum * scale + bias)
        };
        let expected = Vec::from_iter(
            reference::matmul(&a_values, &b_values, shape).into_iter().enumerate().map(finish),
        );
        for (gpu, rung) in rungs(rig, n) {
            let context = (gpu.kernels(), rung, shape);
            let out = run_twice(rig, &[m, n], context, |out| {
                gpu.matmul_int8(rung, [&a, &b], &columns, Epilogue::new().activation(activation), out)
            })?;
            // Rounded to f16 after the bias, and after the activation.
            assert_within(2.0 * tolerance::<f16>(), &out, &expected, context);
        }
    }
    Ok(())
}

/// A row's bytes, times the scale that a matmul makes of its squares, are its layernorm to half a step.
fn rounded_rows(rig: &mut Rig) -> Result<()> {
    const EPSILON: f64 = 1e-3;
    for [rows, width] in [[1, 8], [11, 48], [9, 768], [5, 1152], [5, 2304]] {
        let mut random = rig.random.fork();
        let x = rig
            .filled::<f16>(&[rows, width], |i| (random.f32() - 0.5) * [1.0, 0.0, 6e4, 1e-3][i / width % 4])?;
        let parts = Squares::parts_for(width as u32) as usize;
        let (mut out, mut squares) = (rig.gpu.zeros(&[rows, width])?, rig.output::<f32>(&[rows, parts])?);
        rig.gpu.quantise_rows(&x, EPSILON as f32, &mut out, &mut squares)?;

        let (out, squares) = (out.to_vec()?, squares.to_vec()?);
        for ((x, bytes), squares) in x.values.chunks(width).zip(out.chunks(width)).zip(squares.chunks(parts))
        {
            let deviation = (x.iter().map(|x| x * x).sum::<f64>() / width as f64 + EPSILON).sqrt();
            let step = f64::from(squares.iter().sum::<f32>() / width as f32).sqrt().recip();
            for (x, &byte) in x.iter().zip(bytes) {
                assert!((f64::from(byte) * step - x / deviation).abs() <= 0.501 * step, "{x} became {byte}");
            }
            let largest = bytes.iter().map(|byte| byte.unsigned_abs()).max();
            assert_eq!(largest, Some(if x.iter().all(|&x| x == 0.0) { 0 } else { 127 }));
        }
    }
    Ok(())
}

fn wrong_arguments(rig: &mut Rig) -> Result<()> {
    let (columns, bias, out) = (rig.output::<f16>(&[8, 2])?, rig.output(&[8])?, &mut rig.output(&[8, 8])?);
    let (whole, ragged) = (rig.gpu.zeros(&[8, 16])?, rig.gpu.zeros(&[8, 24])?);
    let (gpu, basic) = (&rig.gpu, rig.gpu.with_kernels(KernelSet::Basic)?);
    assert_refused(gpu.matmul_int8(None, [&ragged; 2], &columns, Epilogue::new(), out), "multiple of 16");
    assert_refused(gpu.matmul_int8(None, [&whole, &ragged], &columns, Epilogue::new(), out), "b");
    assert_refused(gpu.matmul_int8(None, [&whole; 2], &columns, Epilogue::new().bias(&bias), out), "bias");
    assert_refused(basic.matmul_int8(None, [&whole; 2], &columns, Epilogue::new(), out), "basic");
    Ok(())
}
