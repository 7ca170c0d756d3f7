//! Rows rounded to bytes, and their products on every generation of tensor cores.

use crate::fused::{kernel_sets, run_twice};
use crate::rig::{Case, Rig, assert_refused, assert_within, tolerance};
use ferroclip::cuda::{Epilogue, Gpu, KernelSet, MatmulRung, Tensor, f16};
use ferroclip::unstable::reference;
use ferroclip::{Activation, Result};
use gpu::epilogue::Squares;
use gpu::matmul::wgmma::Shape;

pub fn cases() -> Vec<Case> {
    cases![products, narrowed_results, fp8_products, rounded_rows, profiled_work, wrong_arguments]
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

/// A sum of bytes keeps f16's eleven bits, before its column's scale and bias are applied.
fn rounded(sum: f64) -> f64 {
    f16::from_f64(sum / 1024.0).to_f64() * 1024.0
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
            reference::activate(activation, rounded(sum) * scale + bias)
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

/// The kernels move bytes in pairs, but a profile counts each.
fn profiled_work(rig: &mut Rig) -> Result<()> {
    let ((a, _), (b, _)) = (bytes(rig, [3, 32])?, bytes(rig, [8, 32])?);
    let (columns, mut out) = (rig.gpu.zeros(&[8, 2])?, rig.gpu.zeros(&[3, 8])?);
    for (gpu, rung) in rungs(rig, 8) {
        let launches =
            gpu.profile(|| gpu.matmul_int8(rung, [&a, &b], &columns, Epilogue::new(), &mut out))?;
        assert_eq!((launches[0].work.shape, launches[0].work.flops), ([3, 8, 32], 1536.0), "{rung:?}");
    }
    Ok(())
}

/// The value of an FP8's bits, by its definition.
fn fp8(bits: u8) -> f64 {
    let (exponent, fraction) = (i32::from(bits >> 3 & 15), f64::from(bits & 7) / 8.0);
    let magnitude = if exponent == 0 { fraction / 64.0 } else { (1.0 + fraction) * 2f64.powi(exponent - 7) };
    if bits < 128 { magnitude } else { -magnitude }
}

/// Each result is an FP8 that is next to the right value, and the largest if that is out of range.
fn narrowed_results(rig: &mut Rig) -> Result<()> {
    let mut shapes = vec![[1, 8, 16], [131, 72, 48], [19, 264, 144]];
    shapes.extend(rig.large.then_some([1000, 3072, 768]));
    // The deviation of the sums, and the results' scale. The second overflows x² in f16, and FP8.
    let cases =
        [(Activation::Swish, 1.0, 9.0), (Activation::QuickGelu, 1e3, 0.3), (Activation::GeluTanh, 2.0, 1.0)];
    for (shape @ [m, n, k], (activation, deviation, scale)) in
        shapes.into_iter().zip(cases.into_iter().cycle())
    {
        let ((a, a_values), (b, b_values)) = (bytes(rig, [m, k])?, bytes(rig, [n, k])?);
        let columns = rig.filled::<f16>(&[n, 2], |i| [2e-4 * deviation / (k as f32).sqrt(), -0.7][i % 2])?;
        let [column_scale, bias] = columns.values.as_chunks().0[0];
        let sums = reference::matmul(&a_values, &b_values, shape);
        for (gpu, rung) in rungs(rig, n) {
            let context = (gpu.kernels(), rung, shape);
            let multiply = |out: &mut Tensor<f16>| {
                let epilogue = Epilogue::new().activation(activation).narrowed(scale);
                gpu.matmul_int8(rung, [&a, &b], &columns, epilogue, out)
            };
            if gpu.kernels() != KernelSet::Hopper {
                assert_refused(multiply(&mut rig.output(&[m, n / 2])?), "Narrowed");
                continue;
            }
            let out = run_twice(rig, &[m, n / 2], context, multiply)?.to_vec()?;
            for (bits, sum) in out.iter().flat_map(|pair| pair.to_le_bytes()).zip(&sums) {
                let (x, scale) = (rounded(*sum) * column_scale + bias, f64::from(scale));
                let wanted = (scale * reference::activate(activation, x)).min(448.0);
                // Half a step of FP8, and what f16 loses in `x` and in a tanh that is close to -1.
                let allowed = (wanted.abs() / 16.0).max(2f64.powi(-10)) + 2e-3 * scale * x.abs();
                assert!((fp8(bits) - wanted).abs() <= allowed, "{context:?}: {wanted} became {}", fp8(bits));
            }
        }
    }
    Ok(())
}

fn fp8_products(rig: &mut Rig) -> Result<()> {
    let mut shapes = vec![[1, 8, 16], [131, 72, 48], [19, 264, 144], [20, 24, 1168]];
    shapes.extend(rig.large.then_some([1000, 768, 3072]));
    for shape @ [m, n, k] in shapes {
        // Magnitudes up to 15, subnormal ones among them.
        let mut random = rig.random.fork();
        let [a_bits, b_bits] =
            [m, n].map(|rows| Vec::from_iter((0..rows * k).map(|_| random.u8(..0x58) | random.u8(..2) << 7)));
        let pairs = Vec::from_iter(a_bits.as_chunks().0.iter().map(|&pair| f16::from_le_bytes(pair)));
        let (a, b) =
            (rig.gpu.tensor(&[m, k / 2], &pairs)?, rig.gpu.tensor(&[n, k], bytemuck::cast_slice(&b_bits))?);
        let columns =
            rig.filled::<f16>(&[n, 2], |i| (random.f32() + 0.5) * [0.06 / (k as f32).sqrt(), -0.7][i % 2])?;
        let residual = rig.filled::<f16>(&[m, n], |_| random.f32())?;
        let [a_values, b_values] = [a_bits, b_bits].map(|bits| Vec::from_iter(bits.into_iter().map(fp8)));
        let finish = |(i, sum): (usize, f64)| {
            let [scale, bias] = columns.values.as_chunks().0[i % n];
            sum * scale + bias + residual.values[i]
        };
        let expected = Vec::from_iter(
            reference::matmul(&a_values, &b_values, shape).into_iter().enumerate().map(finish),
        );
        for tile in [Shape::LARGE, Shape::MEDIUM, Shape::SMALL] {
            let multiply = |out: &mut Tensor<f16>| {
                rig.gpu.matmul_fp8(Some(tile), (&a, &b), &columns, Epilogue::new().residual(&residual), out)
            };
            if rig.gpu.kernels() != KernelSet::Hopper {
                assert_refused(multiply(&mut rig.output(&[m, n])?), "do not take FP8");
                continue;
            }
            // Hopper keeps only about 14 bits of each sum of FP8, at every one of the K / 32 instructions.
            let lost = (k as f64 / 32.0) * 2f64.powi(-13);
            let out = run_twice(rig, &[m, n], (tile, shape), multiply)?;
            assert_within(2.0 * tolerance::<f16>() + lost, &out, &expected, (tile, shape));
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
    let narrowed = || Epilogue::new().activation(Activation::Swish).narrowed(1.0);
    assert_refused(gpu.matmul_int8(None, [&whole; 2], &columns, narrowed(), out), "out");
    let half = &mut rig.output(&[8, 4])?;
    assert_refused(gpu.matmul_int8(None, [&whole; 2], &columns, narrowed().accumulate(), half), "Narrow");
    assert_refused(gpu.matmul(&columns, &columns, narrowed(), out), "Narrow");
    assert_refused(basic.matmul_int8(None, [&whole; 2], &columns, Epilogue::new(), out), "basic");
    Ok(())
}
