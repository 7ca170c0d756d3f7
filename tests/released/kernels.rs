//! Every released function of `ferroclip::cuda`, on sums that can be done by hand. Never edit this file.

use std::time::Duration;

use ferroclip::cuda::{
    Attention, BatchNorm, Convolution, Epilogue, Float, Gpu, GpuInfo, KernelSet, Layout, Pooling, Tensor, f16,
};
use ferroclip::{Activation, Error, Result};

pub fn run(gpu: &Gpu) -> Result<()> {
    device(gpu)?;
    tensors(gpu)?;
    pixels(gpu)?;
    for check in [elements::<f32>, rows::<f32>, products::<f32>, images::<f32>, sequences::<f32>] {
        check(gpu)?;
    }
    for check in [elements::<f16>, rows::<f16>, products::<f16>, images::<f16>, sequences::<f16>] {
        check(gpu)?;
    }
    Ok(())
}

fn tensor<T: Float>(gpu: &Gpu, shape: &[usize], values: &[f32]) -> Result<Tensor<T>> {
    gpu.tensor(shape, &values.iter().map(|&value| T::from_f32(value)).collect::<Vec<T>>())
}

#[track_caller]
fn expect<T: Float>(launched: Result<()>, out: &Tensor<T>, expected: &[f32]) {
    launched.unwrap();
    let values: Vec<f32> = out.to_vec().unwrap().into_iter().map(T::to_f32).collect();
    let close = values.iter().zip(expected).all(|(value, expected)| (value - expected).abs() < 2e-3);
    assert!(close && values.len() == expected.len(), "{values:?} is not {expected:?}");
}

fn device(gpu: &Gpu) -> Result<()> {
    let open: fn(usize) -> Result<Gpu> = Gpu::open;
    assert!(matches!(open(usize::MAX), Err(Error::NoGpu(_))));
    let GpuInfo { name, compute_capability, driver_version, multiprocessors, total_memory, .. } =
        gpu.info().clone();
    let _: (String, (u32, u32)) = (name, driver_version);
    assert!(compute_capability >= (7u32, 5u32) && multiprocessors > 0u32);
    let free: usize = gpu.free_memory()?;
    assert!(free <= total_memory);
    let basic: Gpu = gpu.with_kernels(KernelSet::Basic)?.with_sync(true);
    assert_eq!(basic.kernels(), KernelSet::Basic);
    let _: Duration = gpu.time(|| basic.synchronize())?;
    assert!(matches!(gpu.time(|| Err(Error::OutOfMemory)), Err(Error::OutOfMemory)));
    Ok(())
}

fn tensors(gpu: &Gpu) -> Result<()> {
    let (mut a, mut b): (Tensor<u32>, Tensor<u32>) =
        (gpu.zeros(&[2, 2])?, gpu.tensor(&[2, 2], &[1, 2, 3, 4])?);
    let facts: (&[usize], usize, bool, &Gpu) = (a.shape(), a.len(), a.is_empty(), a.gpu());
    assert_eq!((facts.0, facts.1, facts.2, facts.3.kernels()), (&[2, 2][..], 4, false, gpu.kernels()));
    assert_eq!(a.to_vec()?, [0; 4]);
    a.copy_from(&b)?;
    b.write(&[8, 7, 6, 5])?;
    b.reshape(&[3])?;
    assert_eq!((a.to_vec()?, b.to_vec()?), (vec![1, 2, 3, 4], vec![8, 7, 6]));
    assert!(
        matches!(b.reshape(&[5]), Err(Error::Invalid(_))) && matches!(b.write(&[1]), Err(Error::Invalid(_)))
    );
    Ok(())
}

fn elements<T: Float>(gpu: &Gpu) -> Result<()> {
    let (x, out) = (&tensor::<T>(gpu, &[1, 2], &[-1.0, 2.0])?, &mut gpu.zeros::<T>(&[1, 2])?);
    expect(gpu.relu(x, out), out, &[0.0, 2.0]);
    expect(gpu.activate(x, Activation::Sigmoid, out), out, &[0.2689, 0.8808]);
    expect(gpu.add(x, x, out), out, &[-2.0, 4.0]);
    expect(gpu.add_in_place(out, x), out, &[-3.0, 6.0]);
    expect(gpu.scale(x, 0.5f32, out), out, &[-0.5, 1.0]);
    expect(gpu.scale_bias(x, x, x, out), out, &[0.0, 6.0]);
    expect(gpu.add_sinusoidal_positions(out), out, &[0.0, 7.0]);
    Ok(())
}

fn rows<T: Float>(gpu: &Gpu) -> Result<()> {
    let (x, out) = (&tensor::<T>(gpu, &[1, 2], &[3.0, 4.0])?, &mut gpu.zeros::<T>(&[1, 2])?);
    let (gamma, beta) = (&gpu.tensor(&[2], &[2.0f32, 3.0])?, &gpu.tensor(&[2], &[1.0f32, 1.0])?);
    expect(gpu.layer_norm(x, gamma, beta, 0.0f32, out), out, &[-1.0, 4.0]);
    let (variances, means) = (&mut gpu.zeros::<f32>(&[1])?, &mut gpu.zeros::<f32>(&[1])?);
    expect(
        gpu.layer_norm_with_statistics(x, (gamma, beta, 0.0), out, variances, Some(&mut *means)),
        variances,
        &[0.25],
    );
    assert_eq!(means.to_vec()?, [3.5]);
    expect(gpu.softmax(x, out), out, &[0.2689, 0.7311]);
    let (unit, dot) = (&mut gpu.zeros::<f32>(&[1, 2])?, &mut gpu.zeros::<f32>(&[1, 1])?);
    expect(gpu.l2_normalize(x, unit), unit, &[0.6, 0.8]);
    expect(gpu.dot(x, x, dot), dot, &[25.0]);
    Ok(())
}

fn products<T: Float>(gpu: &Gpu) -> Result<()> {
    let (a, out) = (&tensor::<T>(gpu, &[2, 2], &[1.0, 2.0, 3.0, 4.0])?, &mut gpu.zeros::<T>(&[2, 2])?);
    expect(gpu.transpose(a, out), out, &[1.0, 3.0, 2.0, 4.0]);
    expect(gpu.matmul(a, a, Epilogue::new(), out), out, &[5.0, 11.0, 11.0, 25.0]);
    let bias = &gpu.tensor(&[2], &[-6.0f32, 1.0])?;
    let epilogue: Epilogue<'_, T> = Epilogue::new().bias(bias).activation(Activation::Relu).residual(a);
    expect(gpu.matmul(a, a, epilogue, out), out, &[1.0, 14.0, 8.0, 30.0]);
    expect(gpu.matmul(a, a, Epilogue::default().accumulate(), out), out, &[6.0, 25.0, 19.0, 55.0]);

    let (x, weights) =
        (&tensor::<T>(gpu, &[1, 4, 1], &[1.0, 2.0, 3.0, 4.0])?, &tensor(gpu, &[1, 2, 1], &[10.0, 1.0])?);
    let convolution = Convolution::new().stride(&[2]).padding(&[1]).dilation(&[2]).groups(1);
    let shape: Vec<usize> = convolution.output_shape(x.shape(), weights.shape())?;
    let out = &mut gpu.zeros(&shape)?;
    expect(gpu.conv(x, weights, &convolution, Epilogue::new(), out), out, &[2.0, 24.0]);
    Ok(())
}

fn pixels(gpu: &Gpu) -> Result<()> {
    let (x, weights) = (gpu.tensor(&[1, 2, 1], &[0u8, 192])?, tensor::<f16>(gpu, &[1, 1, 1], &[2.0])?);
    let out = &mut gpu.zeros::<f16>(&[1, 2, 1])?;
    expect(gpu.conv_pixels(&x, &weights, &Convolution::new(), Epilogue::new(), out), out, &[-2.0, 1.0]);
    Ok(())
}

fn images<T: Float>(gpu: &Gpu) -> Result<()> {
    let (x, one) = (&tensor::<T>(gpu, &[1, 2, 2, 1], &[1.0, 2.0, 3.0, 4.0])?, &mut gpu.zeros::<T>(&[1, 1])?);
    expect(gpu.project_patches(x, x, one), one, &[30.0]);
    expect(gpu.global_average_pool(x, Layout::ChannelsLast, one), one, &[2.5]);
    let padded = Pooling::max([2, 2]).stride([2, 2]).padding([0, 1]);
    for (pooling, expected) in [(padded, &[3.0, 4.0][..]), (Pooling::average([2, 2]), &[2.5][..])] {
        let shape: Vec<usize> = pooling.output_shape(x.shape(), Layout::ChannelsLast)?;
        let out = &mut gpu.zeros(&shape)?;
        expect(gpu.pool(x, Layout::ChannelsLast, pooling, out), out, expected);
    }
    let (ones, threes) = (&gpu.tensor(&[2], &[1.0f32; 2])?, &gpu.tensor(&[2], &[3.0f32; 2])?);
    let norm: BatchNorm<'_> =
        BatchNorm { mean: ones, variance: threes, gamma: threes, beta: ones, epsilon: 1.0f32 };
    let out = &mut gpu.zeros(x.shape())?;
    expect(gpu.batch_norm(x, Layout::ChannelsFirst, norm, out), out, &[1.0, 2.5, 4.0, 5.5]);
    Ok(())
}

fn sequences<T: Float>(gpu: &Gpu) -> Result<()> {
    // Every score is zero, so each token gets the mean of the values that it sees.
    let qkv = &tensor::<T>(gpu, &[3, 3], &[0.0, 0.0, 3.0, 0.0, 0.0, 6.0, 0.0, 0.0, 12.0])?;
    let (out, starts) = (&mut gpu.zeros::<T>(&[3, 1])?, &gpu.tensor(&[3], &[0u32, 1, 3])?);
    let attention: Attention<'_> = Attention::new(1, 3);
    expect(gpu.attention(qkv, attention, out), out, &[7.0; 3]);
    expect(gpu.attention(qkv, attention.causal(true), out), out, &[3.0, 4.5, 7.0]);
    expect(gpu.attention(qkv, attention.ragged(starts), out), out, &[3.0, 9.0, 9.0]);

    let (table, ids) = (&tensor::<T>(gpu, &[3, 1], &[1.0, 2.0, 6.0])?, &gpu.tensor(&[3], &[2u32, 2, 0])?);
    expect(gpu.gather_rows((table, ids), None, out), out, &[6.0, 6.0, 1.0]);
    expect(gpu.gather_rows((table, ids), Some((table, starts)), out), out, &[7.0, 8.0, 1.0]);
    let mean = &mut gpu.zeros(&[1])?;
    expect(gpu.mean_pool(table, mean), mean, &[3.0]);
    Ok(())
}
