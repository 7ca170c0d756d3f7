//! Convolution of any rank.

use super::epilogue::Operation;
use super::product::Checked;
use crate::cuda::{Epilogue, Float, Gpu, KernelSet, Tensor, Value, f16};
use crate::{Error, Result};
use gpu::arch::hopper::Corners;
use gpu::conv::{Axis, MAX_RANK, Windows};
use gpu::divisor::Divisor;
use gpu::matmul::wgmma::{self, Shape, Taps};
use gpu::matmul::{Matrix, mma, register};
use gpu::registers::Registers;

/// How a convolution's window moves. Each list has a value for each spatial axis, or one for all.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Convolution {
    stride: Vec<usize>,
    padding: Vec<usize>,
    dilation: Vec<usize>,
    groups: usize,
}

impl Default for Convolution {
    fn default() -> Self {
        Self { stride: vec![1], padding: vec![0], dilation: vec![1], groups: 1 }
    }
}

impl Convolution {
    /// Stride 1, no padding, no dilation, one group.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the positions from one window to the next.
    pub fn stride(self, stride: &[usize]) -> Self {
        Self { stride: stride.to_vec(), ..self }
    }

    /// Sets how many zeros stand at each end of each axis.
    pub fn padding(self, padding: &[usize]) -> Self {
        Self { padding: padding.to_vec(), ..self }
    }

    /// Sets the positions from one of a window's taps to the next.
    pub fn dilation(self, dilation: &[usize]) -> Self {
        Self { dilation: dilation.to_vec(), ..self }
    }

    /// Splits the input and the output channels into this many separate convolutions.
    pub fn groups(self, groups: usize) -> Self {
        Self { groups, ..self }
    }

    /// The shape of the output, for an input and weights of these shapes. See [`Gpu::conv`].
    pub fn output_shape(&self, input: &[usize], weights: &[usize]) -> Result<Vec<usize>> {
        let positions = self.axes(input, weights)?.into_iter().rev().map(|axis| axis.output.get() as usize);
        Ok([input[0]].into_iter().chain(positions).chain([weights[0]]).collect())
    }

    /// Checks the shapes, and returns the spatial axes, innermost first.
    fn axes(&self, input: &[usize], weights: &[usize]) -> Result<Vec<Axis>> {
        let invalid = |cause: String| Error::Invalid(format!("conv: {cause}"));
        let rank = input.len().saturating_sub(2);
        if !(1..=MAX_RANK).contains(&rank) || weights.len() != input.len() {
            return Err(invalid(format!(
                "input {input:?} and weights {weights:?} need the same number of spatial axes, from 1 to {MAX_RANK}"
            )));
        }
        let (channels, groups) = (input[rank + 1], self.groups);
        if groups == 0
            || weights[rank + 1].checked_mul(groups) != Some(channels)
            || !weights[0].is_multiple_of(groups)
        {
            return Err(invalid(format!(
                "weights {weights:?} do not fit {channels} channels in {groups} groups"
            )));
        }
        let mut pitch = channels;
        let axis = |axis: usize| {
            let setting = |name: &str, values: &[usize], least: usize| match values {
                _ if values.iter().any(|&value| value < least || value > i32::MAX as usize) => {
                    Err(invalid(format!("{name} {values:?} is out of range")))
                }
                [all] => Ok(*all),
                _ if values.len() == rank => Ok(values[axis]),
                _ => Err(invalid(format!("{name} {values:?} does not fit {rank} spatial axes"))),
            };
            let (stride, dilation) =
                (setting("stride", &self.stride, 1)?, setting("dilation", &self.dilation, 1)?);
            let (padding, size, taps) =
                (setting("padding", &self.padding, 0)?, input[axis + 1], weights[axis + 1]);
            let (padded, window) =
                (size.saturating_add(2 * padding), taps.saturating_sub(1).saturating_mul(dilation));
            if padded > i32::MAX as usize {
                return Err(invalid(format!("axis {axis}, padded to {padded}, is past the index range")));
            }
            if taps == 0 || window >= padded {
                return Err(invalid(format!(
                    "on axis {axis}, a window of {taps} taps at dilation {dilation} does not fit the padded input of {padded}"
                )));
            }
            let axis = Axis {
                input: size as u32,
                output: Divisor::new(((padded - window - 1) / stride + 1) as u32),
                taps: Divisor::new(taps as u32),
                stride: stride as u32,
                padding: padding as u32,
                dilation: dilation as u32,
                pitch: pitch as u32,
            };
            pitch = pitch.saturating_mul(size);
            Ok(axis)
        };
        (0..rank).rev().map(axis).collect()
    }
}

/// A convolution whose shapes have been checked, for kernels of up to `AXES` axes.
pub(super) type CheckedConv<I, T, const AXES: usize> =
    Checked<Windows<<I as Value>::Device, AXES>, <T as Value>::Device>;

impl Gpu {
    /// `out = epilogue(convolution of input with weights)`, over 1 to 6 spatial axes, channels last.
    ///
    /// | Tensor | Shape |
    /// | --- | --- |
    /// | `input` | `[images, positions.., channels]` |
    /// | `weights` | `[output channels, taps.., channels / groups]` |
    /// | `out` | `[images, output positions.., output channels]`: see [`Convolution::output_shape`] |
    ///
    /// As in PyTorch, the window is not flipped. f16 runs on tensor cores unless the kernel set is
    /// `basic`, and is quickest when each group's channels are a multiple of 8.
    pub fn conv<T: Float>(
        &self,
        input: &Tensor<T>,
        weights: &Tensor<T>,
        convolution: &Convolution,
        epilogue: Epilogue<T>,
        out: &mut Tensor<T>,
    ) -> Result<()> {
        let generation = self.kernels().generation();
        if input.shape().len() > 4 {
            let conv = self.check_conv::<T, T, MAX_RANK>(
                input,
                (weights, weights.shape()),
                convolution,
                epilogue,
                out,
            )?;
            return match conv.typed().zip(generation) {
                Some((half, generation)) => half.launch_mma(self, generation, mma::conv_nd),
                None => conv.launch(self, register::conv_nd_register(), register::TILE, 0),
            };
        }
        let conv =
            self.check_conv::<T, T, 2>(input, (weights, weights.shape()), convolution, epilogue, out)?;
        match conv.typed().zip(generation) {
            Some((half, generation)) => match corners(half).filter(|_| self.kernels() == KernelSet::Hopper) {
                Some(corners) => self.launch_wgmma_conv(half, input.shape()[0], &corners),
                None => half.launch_mma(self, generation, mma::conv),
            },
            None => conv.launch(self, register::conv_register(), register::TILE, 0),
        }
    }

    pub(super) fn check_conv<I: Value, T: Float, const AXES: usize>(
        &self,
        input: &Tensor<I>,
        (weights, weight_shape): (&Tensor<T>, &[usize]),
        convolution: &Convolution,
        epilogue: Epilogue<T>,
        out: &Tensor<T>,
    ) -> Result<CheckedConv<I, T, AXES>> {
        out.expect_shape("conv: out", &convolution.output_shape(input.shape(), weight_shape)?)?;
        let axes = convolution.axes(input.shape(), weight_shape)?;
        if axes.len() > AXES {
            return Err(Error::Invalid(format!("conv: this input takes at most {AXES} spatial axes")));
        }
        let depth: usize = weight_shape[1..].iter().product();
        let padded_depth: usize = weights.shape()[1..].iter().product();
        let epilogue = epilogue.bind(self, Operation::Conv, depth, out)?;
        let one = Divisor::new(1);
        let unused = Axis { input: 1, output: one, taps: one, stride: 1, padding: 0, dilation: 1, pitch: 0 };
        let windows = Windows {
            input: self.view(input)?,
            axes: Registers(std::array::from_fn(|axis| axes.get(axis).copied().unwrap_or(unused))),
            channels: Divisor::new(weight_shape[axes.len() + 1] as u32),
            image_pitch: input.shape()[1..].iter().product::<usize>() as u32,
            rows: epilogue.rows,
            columns: depth as u32,
            run: 1,
        };
        Ok(Checked {
            a: with_longest_runs(windows, convolution.groups),
            b: Matrix { data: self.view(weights)?, rows: epilogue.columns, columns: padded_depth as u32 },
            epilogue,
            groups: convolution.groups as u32,
            a_bytes: input.bytes(),
            packed: 1,
        })
    }

    fn launch_wgmma_conv(
        &self,
        conv: &CheckedConv<f16, f16, 2>,
        images: usize,
        corners: &Corners,
    ) -> Result<()> {
        let (Registers([mut x, y]), channels, mut corners) = (conv.a.axes, conv.a.channels.get(), *corners);
        let choose = |taps: u32| {
            let variants = wgmma::conv_kernels().into_iter().filter(|variant| variant.shape.taps == taps);
            conv.choose(self, variants.collect()).expect("these kernels run any epilogue")
        };
        // A tile of few columns does little with each pixel, and waits for L2 unless its taps share their loads.
        let mut variant = choose(1);
        let adjacent = (x.taps.get(), x.stride, x.dilation) == (Shape::THREE_TAPS.taps, 1, 1);
        if variant.shape == Shape::TALL && adjacent && conv.epilogue.norm.squares.parts == 0 {
            variant = choose(x.taps.get());
            (x.output, x.taps) = (Divisor::new(x.input + 2 * x.padding), Divisor::new(1));
            corners.last[0] = x.padding as i32;
        }
        let shape = [images as u32, y.input, x.input, channels];
        let map = self.windows_map(conv.a.input, shape, &corners, variant.shape.loaded_rows())?;
        let steps_a_tap = channels.div_ceil(wgmma::STEP);
        let taps = Taps { map, x, y, channels, steps_a_tap: Divisor::new(steps_a_tap) };
        let steps = x.taps.get() * y.taps.get() * steps_a_tap;
        conv.launch_wgmma(self, variant, taps, steps)
    }
}

/// Finds how many entries a kernel can load at once.
///
/// With few channels, such as RGB, that would be one. But a window's innermost taps often lie back to
/// back, and then they may as well be called more channels of a single tap.
fn with_longest_runs<T, const AXES: usize>(mut windows: Windows<T, AXES>, groups: usize) -> Windows<T, AXES> {
    let inner = &mut windows.axes[0];
    if !windows.channels.get().is_multiple_of(8) && groups == 1 && inner.dilation == 1 && inner.padding == 0 {
        windows.channels = Divisor::new(windows.channels.get() * inner.taps.get());
        inner.taps = Divisor::new(1);
    }
    let steps = windows.axes.0.iter().flat_map(|axis| {
        let tap = if axis.taps.get() > 1 { axis.dilation } else { 0 };
        [axis.stride, axis.padding, tap].map(|positions| positions.wrapping_mul(axis.pitch))
    });
    let offsets = steps.fold(windows.channels.get() | windows.image_pitch, |all, step| all | step);
    windows.run = [8, 2].into_iter().find(|&run| offsets.is_multiple_of(run)).unwrap_or(1);
    windows
}

/// The windows' corners, if TMA's im2col mode can walk them and wgmma is worth its 64-channel steps.
fn corners(conv: &CheckedConv<f16, f16, 2>) -> Option<Corners> {
    let (Registers(axes), channels) = (conv.a.axes, conv.a.channels.get());
    let reach = |axis: Axis| (axis.taps.get() - 1) * axis.dilation;
    let in_range = |axis: Axis| axis.input > 0 && axis.stride <= 8 && axis.padding < 128 && reach(axis) < 128;
    let plain = channels == axes[0].pitch && channels >= 32 && channels.is_multiple_of(8);
    (conv.suits_wgmma() && plain && axes.into_iter().all(in_range)).then(|| Corners {
        first: axes.map(|axis| -(axis.padding as i32)),
        last: axes.map(|axis| axis.padding as i32 - reach(axis) as i32),
        stride: axes.map(|axis| axis.stride),
    })
}
