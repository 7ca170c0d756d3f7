//! Convolution of every rank on every kernel set, and the tutorial's patch embedding.

use crate::fused::{Fused, Steps, kernel_sets, repeated, run_twice, weights};
use crate::rig::{Case, Rig, assert_close, assert_refused};
use ferroclip::cuda::{Convolution, Epilogue, Float, Gpu, KernelSet, f16};
use ferroclip::unstable::reference::{Conv, ConvAxis};
use ferroclip::{Activation, Result};
use gpu::matmul::wgmma::conv_kernels;

pub fn cases() -> Vec<Case> {
    cases![
        every_rank<T>,
        groups<T>,
        epilogues<T>,
        few_channels<T>,
        whole_chunks_of_channels,
        either_side_of_half_a_tile,
        many_tiles,
        pixels,
        converted_pixels,
        shared_taps,
        every_wgmma_kernel,
        patches<T>,
        empty_tensors<T>,
        wrong_shapes,
        wrong_patches,
    ]
}

/// The only epilogue that Hopper has kernels for, in a convolution of pixels.
const ONLY_BIAS: Steps = Steps { bias: true, ..Steps::NONE };

/// Each axis is `[size, taps, stride, padding, dilation]`, and the channels `[inputs, outputs, groups]`.
fn conv(images: usize, axes: &[[usize; 5]], [inputs, outputs, groups]: [usize; 3]) -> Conv {
    let axis = |&[size, taps, stride, padding, dilation]: &[usize; 5]| ConvAxis {
        size,
        taps,
        stride,
        padding,
        dilation,
    };
    Conv { images, axes: axes.iter().map(axis).collect(), inputs, outputs, groups }
}

/// Axes with up to `most` outputs and taps each. The padding may be wider than the window.
fn random_axes(rig: &mut Rig, rank: usize, most: usize) -> Vec<[usize; 5]> {
    let mut axis = || {
        let [taps, stride, dilation] = [most.min(3), 3, 2].map(|most| rig.random.usize(1..=most));
        let padded = (taps - 1) * dilation + 1 + rig.random.usize(stride..most * stride);
        let padding = rig.random.usize(..=((padded - 1) / 2).min(3));
        [padded - 2 * padding, taps, stride, padding, dilation]
    };
    (0..rank).map(|_| axis()).collect()
}

fn check<T: Float>(rig: &mut Rig, conv: &Conv, steps: Steps) -> Result<()> {
    check_on::<T>(kernel_sets::<T>(rig), rig, conv, steps)
}

/// The batch repeats after five images.
fn check_on<T: Float>(gpus: Vec<Gpu>, rig: &mut Rig, conv: &Conv, steps: Steps) -> Result<()> {
    let period = Conv { images: conv.images.min(5), ..conv.clone() };
    let (images, weights) = (rig.input::<T>(&period.input_shape())?, weights(rig, &conv.weight_shape())?);
    let input = repeated(rig, &images, &conv.input_shape())?;
    let fused = Fused::new(rig, steps, &conv.output_shape(), &period.apply(&images.values, &weights.values))?;
    for gpu in gpus {
        fused.check(rig, (&gpu, conv), |out| {
            gpu.conv(&input, &weights, &conv.convolution(), fused.epilogue(), out)
        })?;
    }
    Ok(())
}

fn check_all<T: Float>(rig: &mut Rig, convs: impl IntoIterator<Item = Conv>) -> Result<()> {
    convs.into_iter().try_for_each(|conv| {
        let steps = Steps::random(rig);
        check::<T>(rig, &conv, steps)
    })
}

fn every_rank<T: Float>(rig: &mut Rig) -> Result<()> {
    let mut convs = Vec::new();
    for (rank, most) in
        [(1, 80), (2, 10), (3, 4), (4, 3), (5, 2), (6, 2)].repeat(if rig.large { 4 } else { 1 })
    {
        for inputs in [rig.size(1..=7), 8] {
            convs.push(conv(2, &random_axes(rig, rank, most), [inputs, rig.size(4..=20), 1]));
        }
    }
    check_all::<T>(rig, convs)
}

/// Groups of whole chunks and of ragged ones, depthwise, and wider than a tile.
fn groups<T: Float>(rig: &mut Rig) -> Result<()> {
    let channels = [[16, 32, 2], [9, 6, 3], [5, 5, 5], [8, 8, 2], [16, 272, 2], [128, 16, 2]];
    let mut convs = channels.map(|channels| conv(2, &random_axes(rig, 2, 5), channels)).to_vec();
    convs.push(conv(1, &random_axes(rig, 3, 3), [24, 9, 3]));
    check_all::<T>(rig, convs)
}

fn epilogues<T: Float>(rig: &mut Rig) -> Result<()> {
    let conv = conv(1, &[[5, 2, 1, 1, 1], [4, 1, 1, 0, 1]], [32, 24, 1]);
    Steps::each().try_for_each(|steps| check::<T>(rig, &conv, steps))
}

/// Where the launcher merges the innermost taps into channels, and where it must not.
fn few_channels<T: Float>(rig: &mut Rig) -> Result<()> {
    let rows = [6, 2, 2, 1, 1];
    let columns = [
        [24, 8, 8, 0, 1],
        [25, 8, 8, 0, 1],
        [24, 8, 4, 0, 1],
        [24, 8, 8, 8, 1],
        [24, 8, 8, 0, 2],
        [9, 9, 1, 0, 1],
    ];
    check_all::<T>(rig, columns.map(|columns| conv(2, &[rows, columns], [3, 16, 1])))?;
    check_all::<T>(
        rig,
        [conv(2, &[rows, [12, 2, 2, 0, 1]], [4, 8, 1]), conv(2, &[[30, 8, 1, 0, 1]], [4, 8, 1])],
    )
}

/// The rest of the tile is loaded from rows that stand in for the missing weights.
fn either_side_of_half_a_tile(rig: &mut Rig) -> Result<()> {
    let axes = [[7, 3, 2, 1, 1], [9, 3, 1, 2, 2]];
    check_all::<f16>(rig, [64, 72].map(|outputs| conv(2, &axes, [24, outputs, 1])))
}

/// What Hopper reads through TMA: 32 channels or more, in whole chunks, with each of its tile widths.
fn whole_chunks_of_channels(rig: &mut Rig) -> Result<()> {
    let mut convs = vec![
        conv(3, &[[7, 3, 1, 1, 1], [9, 3, 1, 1, 1]], [64, 64, 1]),
        conv(2, &[[9, 3, 2, 1, 1], [8, 1, 2, 0, 1]], [40, 136, 1]),
        conv(2, &[[7, 2, 1, 2, 3], [11, 3, 3, 0, 2]], [72, 8, 1]),
        conv(2, &[[40, 3, 2, 4, 1]], [32, 16, 1]),
        conv(1, &[[20, 2, 9, 0, 1], [1, 1, 1, 1, 1]], [32, 16, 1]),
    ];
    for _ in 0..if rig.large { 20 } else { 1 } {
        let channels = [8 * rig.size(4..=17), 8 * rig.size(1..=34), 1];
        convs.push(conv(rig.size(1..=3), &random_axes(rig, 2, if rig.large { 16 } else { 4 }), channels));
    }
    check_all::<f16>(rig, convs)
}

/// On an H100, several tiles for each persistent block, at each tile width.
fn many_tiles(rig: &mut Rig) -> Result<()> {
    let (images, outputs): (_, &[_]) = if rig.large { (411, &[64, 128, 256]) } else { (7, &[8]) };
    let axes = [[14, 3, 1, 1, 1], [13, 3, 1, 1, 1]];
    let inputs = if rig.large { 64 } else { 8 };
    check_all::<f16>(rig, outputs.iter().map(|&outputs| conv(images, &axes, [inputs, outputs, 1])))
}

/// Three taps from one load, with lines shorter and longer than a tile, and with each amount of padding.
fn shared_taps(rig: &mut Rig) -> Result<()> {
    let axes = [
        [[75, 3, 1, 1, 1], [11, 3, 1, 1, 1]],
        [[5, 2, 2, 1, 2], [301, 3, 1, 0, 1]],
        [[90, 1, 1, 0, 1], [1, 3, 1, 2, 1]],
    ];
    // With fewer, a smaller tile would be chosen.
    let images = rig.gpu.info().multiprocessors as usize;
    for (axes, inputs) in axes.iter().zip([32, 72, 64]) {
        let (conv, steps) = (conv(images, axes, [inputs, 8, 1]), Steps::random(rig));
        let gpu = rig.gpu.clone();
        let launches = gpu.profile(|| check_on::<f16>(vec![gpu.clone()], rig, &conv, steps))?;
        assert!(gpu.kernels() != KernelSet::Hopper || launches[0].kernel.contains("lines"), "{launches:?}");
    }
    Ok(())
}

/// The models' patches, of which the last leaves pixels over, and a window with padding.
fn pixels(rig: &mut Rig) -> Result<()> {
    let mut axes = [(16, 32), (32, 32), (14, 28), (7, 21), (14, 31)]
        .map(|(patch, size)| [size, patch, patch, 0, 1])
        .to_vec();
    axes.push([9, 3, 2, 1, 1]);
    axes.extend(rig.large.then_some([224, 16, 16, 0, 1]));
    for axis in axes {
        // The kernel that unfolds patches takes four images at a time.
        let conv = conv(5, &[axis, axis], [3, 24, 1]);
        let steps = Steps::random(rig);
        check_pixels_on(kernel_sets::<f16>(rig), rig, &conv, steps)?;
        check_pixels_on(vec![rig.gpu.clone()], rig, &conv, ONLY_BIAS)?;
    }
    Ok(())
}

/// Outputs that fill Hopper's largest tiles, whose kernel converts the pixels by itself. Each block has several tiles.
fn converted_pixels(rig: &mut Rig) -> Result<()> {
    // Patches, windows that overlap and end halfway through a step, and dilated ones.
    let mut convs = vec![
        conv(3, &[[128, 8, 8, 0, 1], [120, 8, 8, 0, 1]], [3, 248, 1]),
        conv(3, &[[17, 3, 1, 0, 1], [136, 16, 8, 0, 1]], [3, 256, 1]),
        conv(3, &[[19, 3, 1, 0, 2], [20, 3, 1, 0, 2]], [16, 256, 1]),
    ];
    convs.extend(rig.large.then(|| conv(256, &[[112, 8, 8, 0, 1]; 2], [3, 512, 1])));
    let gpu = rig.gpu.clone();
    for conv in &convs {
        let launches = gpu.profile(|| check_pixels_on(vec![gpu.clone()], rig, conv, ONLY_BIAS))?;
        // The small ones would leave most of a real GPU idle.
        if gpu.kernels() == KernelSet::Hopper && (gpu.info().name == "simulator" || conv.images > 3) {
            assert!(launches.iter().all(|launch| launch.kernel == "conv_pixels_128x256"), "{launches:?}");
        }
    }
    Ok(())
}

fn check_pixels_on(gpus: Vec<Gpu>, rig: &mut Rig, conv: &Conv, steps: Steps) -> Result<()> {
    let bytes: Vec<u8> = (0..conv.input_shape().iter().product()).map(|_| rig.random.u8(..)).collect();
    let values: Vec<f64> = bytes.iter().map(|&byte| (f64::from(byte) - 128.0) / 128.0).collect();
    let (input, weights) =
        (rig.gpu.tensor(&conv.input_shape(), &bytes)?, weights(rig, &conv.weight_shape())?);
    let fused = Fused::new(rig, steps, &conv.output_shape(), &conv.apply(&values, &weights.values))?;
    for gpu in gpus {
        let window = conv.convolution();
        fused.check(rig, (&gpu, conv), |out| {
            gpu.conv_pixels(&input, &weights, &window, fused.epilogue(), out)
        })?;
    }
    Ok(())
}

/// On the simulator's two multiprocessors, each of these gets another kernel, and several tiles for each block.
fn every_wgmma_kernel(rig: &mut Rig) -> Result<()> {
    let gpu = rig.gpu.clone();
    let launches = gpu.profile(|| {
        let (dilated, adjacent) = ([6, 2, 1, 1, 2], [6, 3, 1, 1, 1]);
        for (across, outputs) in [(dilated, 56), (adjacent, 56), (dilated, 120), (dilated, 248)] {
            let conv = conv(24, &[[7, 3, 1, 1, 1], across], [40, outputs, 1]);
            let only = |activation| Steps { activation, ..ONLY_BIAS };
            for steps in [only(Activation::Relu), only(Activation::Tanh), Steps::random(rig)] {
                check_on::<f16>(vec![gpu.clone()], rig, &conv, steps)?;
            }
        }
        Ok(())
    })?;
    if gpu.info().name == "simulator" {
        for name in conv_kernels().into_iter().map(|variant| variant.kernel.name) {
            assert!(launches.iter().any(|launch| launch.kernel == name), "{name} is not in {launches:?}");
        }
    }
    Ok(())
}

fn patches<T: Float>(rig: &mut Rig) -> Result<()> {
    for [images, height, width, patch_height, patch_width] in
        [[1, 64, 32, 32, 32], [2, 15, 23, 7, 5], [1, 64, 64, 64, 64], [3, 2, 2, 1, 1], [0, 4, 4, 2, 2]]
    {
        let axes = [[height, patch_height, patch_height, 0, 1], [width, patch_width, patch_width, 0, 1]];
        let conv = conv(images, &axes, [3, 19, 1]);
        let (input, weights) = (rig.input::<T>(&conv.input_shape())?, weights(rig, &conv.weight_shape())?);
        let expected = conv.apply(&input.values, &weights.values);
        let shape = [expected.len() / conv.outputs, conv.outputs];
        let out = run_twice(rig, &shape, &conv, |out| rig.gpu.project_patches(&input, &weights, out))?;
        assert_close(&out, &expected, conv);
    }
    Ok(())
}

/// No images, no outputs, no inputs, and an image that is all padding.
fn empty_tensors<T: Float>(rig: &mut Rig) -> Result<()> {
    let axis = [4, 3, 1, 1, 1];
    let convs = [
        conv(0, &[axis, axis], [32, 8, 1]),
        conv(2, &[axis, axis], [32, 0, 1]),
        conv(2, &[axis, axis], [0, 8, 1]),
        conv(2, &[axis, [0, 1, 1, 1, 1]], [32, 8, 1]),
        conv(0, &[axis; 3], [3, 3, 1]),
    ];
    convs.iter().try_for_each(|conv| check::<T>(rig, conv, Steps { bias: true, ..Steps::NONE }))
}

fn wrong_shapes(rig: &mut Rig) -> Result<()> {
    let mut out = rig.output::<f32>(&[1, 3, 3, 6])?;
    let mut refuses = |input: &[usize], weights: &[usize], window: Convolution, naming| {
        let (input, weights) = (rig.gpu.zeros(input)?, rig.gpu.zeros(weights)?);
        assert_refused(rig.gpu.conv(&input, &weights, &window, Epilogue::new(), &mut out), naming);
        Result::<()>::Ok(())
    };
    let (input, weights, plain) = (&[1, 5, 5, 4], &[6, 3, 3, 4], Convolution::new);
    refuses(input, &[6, 3, 4], plain(), "spatial axes")?;
    refuses(&[1, 4], &[6, 4], plain(), "spatial axes")?;
    refuses(&[1; 9], &[1; 9], plain(), "spatial axes")?;
    refuses(input, &[6, 3, 3, 2], plain(), "channels")?;
    refuses(input, &[6, 3, 3, 1], plain().groups(4), "groups")?;
    refuses(input, weights, plain().groups(0), "groups")?;
    refuses(input, &[6, 3, 6, 4], plain(), "window")?;
    refuses(input, &[6, 0, 3, 4], plain(), "window")?;
    refuses(input, weights, plain().dilation(&[3]), "window")?;
    refuses(input, weights, plain().dilation(&[0]), "dilation")?;
    refuses(input, weights, plain().stride(&[1, 0]), "stride")?;
    refuses(input, weights, plain().stride(&[1, 1, 1]), "stride")?;
    refuses(input, weights, plain().stride(&[]), "stride")?;
    refuses(input, weights, plain().padding(&[usize::MAX]), "padding")?;
    refuses(input, weights, plain().padding(&[1 << 30]), "index range")?;
    refuses(input, weights, plain().padding(&[1]), "conv: out")?;
    assert_close(&out, &[f64::NAN; 54], "nothing was launched");
    Ok(())
}

fn wrong_patches(rig: &mut Rig) -> Result<()> {
    let (images, mut out) = (rig.input::<f32>(&[1, 70, 70, 3])?, rig.output(&[1, 2])?);
    let wrong = [
        ([2, 8, 8, 4], "weights"),
        ([2, 71, 8, 3], "an image"),
        ([2, 70, 70, 3], "shared"),
        ([2, 8, 8, 3], "out"),
    ];
    for (weights, naming) in wrong {
        assert_refused(rig.gpu.project_patches(&images, &rig.gpu.zeros(&weights)?, &mut out), naming);
    }
    Ok(())
}
