//! What the cases of matmul, convolution and attention share, above all the fused epilogue.

use crate::rig::{Input, Rig, assert_within, tolerance};
use ferroclip::cuda::{Epilogue, Float, Gpu, KernelSet, Tensor};
use ferroclip::unstable::reference;
use ferroclip::{Activation, Result};
use std::fmt::Debug;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Residual {
    None,
    Separate,
    InPlace,
}

/// The steps of an epilogue.
#[derive(Clone, Copy, Debug)]
pub struct Steps {
    pub bias: bool,
    pub activation: Activation,
    pub residual: Residual,
}

impl Steps {
    pub const NONE: Self = Self { bias: false, activation: Activation::Identity, residual: Residual::None };

    /// Every activation with a bias, and each kind of residual in turn.
    pub fn each() -> impl Iterator<Item = Self> {
        let residuals = [Residual::InPlace, Residual::None, Residual::Separate].into_iter().cycle();
        Activation::ALL.iter().zip(residuals).map(|(&activation, residual)| Self {
            bias: true,
            activation,
            residual,
        })
    }

    pub fn random(rig: &mut Rig) -> Self {
        Self {
            bias: rig.random.bool(),
            activation: *rig.random.choice(Activation::ALL).unwrap(),
            residual: rig.random.choice([Residual::None, Residual::Separate, Residual::InPlace]).unwrap(),
        }
    }
}

/// An epilogue's tensors, and the output that it should make of some sums.
pub struct Fused<T: Float> {
    steps: Steps,
    bias: Input<f32>,
    residual: Input<T>,
    expected: Vec<f64>,
}

impl<T: Float> Fused<T> {
    /// If the output has more elements than `sums`, those repeat.
    pub fn new(rig: &mut Rig, steps: Steps, shape: &[usize], sums: &[f64]) -> Result<Self> {
        let columns = shape[shape.len() - 1];
        let (bias, residual) = (rig.input(&[columns])?, rig.input(shape)?);
        let activate = |(i, sum): (usize, &f64)| {
            reference::activate(
                steps.activation,
                sum + if steps.bias { bias.values[i % columns] } else { 0.0 },
            )
        };
        let activated: Vec<f64> = sums.iter().enumerate().map(activate).collect();
        let added = |residual: &f64| if steps.residual == Residual::None { 0.0 } else { *residual };
        let expected =
            residual.values.iter().zip(activated.iter().cycle()).map(|(r, x)| x + added(r)).collect();
        Ok(Self { steps, bias, residual, expected })
    }

    pub fn epilogue(&self) -> Epilogue<'_, T> {
        let epilogue = Epilogue::new().activation(self.steps.activation);
        let epilogue = if self.steps.bias { epilogue.bias(&self.bias) } else { epilogue };
        match self.steps.residual {
            Residual::None => epilogue,
            Residual::Separate => epilogue.residual(&self.residual),
            Residual::InPlace => epilogue.accumulate(),
        }
    }

    /// Checks what `launch` writes with [`Self::epilogue`], and returns it.
    #[track_caller]
    pub fn check(
        &self,
        rig: &Rig,
        context: impl Debug,
        mut launch: impl FnMut(&mut Tensor<T>) -> Result<()>,
    ) -> Result<Tensor<T>> {
        let Steps { activation, residual, .. } = self.steps;
        let out = run_twice(rig, self.residual.shape(), &context, |out| {
            if residual == Residual::InPlace {
                out.copy_from(&self.residual)?;
            }
            launch(out)
        })?;
        // Tensor-core kernels round to f16 after the bias, after the activation and after the residual.
        let roundings =
            1 + u8::from(activation != Activation::Identity) + u8::from(residual != Residual::None);
        assert_within(f64::from(roundings) * tolerance::<T>(), &out, &self.expected, (context, self.steps));
        Ok(out)
    }
}

/// What `launch` writes over NaNs. On a real GPU, where timing varies, a second run must give the same bits.
#[track_caller]
pub fn run_twice<T: Float>(
    rig: &Rig,
    shape: &[usize],
    context: impl Debug,
    mut launch: impl FnMut(&mut Tensor<T>) -> Result<()>,
) -> Result<Tensor<T>> {
    let mut out = rig.output(shape)?;
    launch(&mut out)?;
    if rig.large {
        let mut again = rig.output(shape)?;
        launch(&mut again)?;
        assert!(bits(&out)? == bits(&again)?, "{context:?}: two runs differ");
    }
    Ok(out)
}

pub fn bits<T: Float>(tensor: &Tensor<T>) -> Result<Vec<u8>> {
    Ok(bytemuck::cast_slice(&tensor.to_vec()?).to_vec())
}

/// The device with each kernel set that it can run. For f32 they are all the same kernels.
pub fn kernel_sets<T: Float>(rig: &Rig) -> Vec<Gpu> {
    if size_of::<T>() == 4 {
        return vec![rig.gpu.clone()];
    }
    KernelSet::ALL.iter().filter_map(|&set| rig.gpu.with_kernels(set).ok()).collect()
}

/// Weights whose sums with inputs from -1 to 1 have a deviation of 1, where the activations differ most.
pub fn weights<T: Float>(rig: &mut Rig, shape: &[usize]) -> Result<Input<T>> {
    let bound = 3.0 / (shape[1..].iter().product::<usize>().max(1) as f32).sqrt();
    rig.uniform(shape, -bound..=bound)
}

/// A large input that repeats a small one, so that a quick reference covers every element of the result.
pub fn repeated<T: Float>(rig: &Rig, period: &Input<T>, shape: &[usize]) -> Result<Tensor<T>> {
    let values: Vec<T> = period.to_vec()?.into_iter().cycle().take(shape.iter().product()).collect();
    rig.gpu.tensor(shape, &values)
}
