//! A case's arrays: inputs of seeded values, and outputs that know what they should become.

use super::rig::{Checked, Mistake};
use ferroclip::cuda::{Gpu, Launch, Tensor, Value};
use gpu::view::Global;
use std::any::Any;

/// What an output starts as. As an f32 it is a signalling NaN, whose bits any arithmetic changes.
const UNWRITTEN: u32 = 0x7fa0_dead;

/// A type that an output can have.
pub trait Number: Copy {
    /// The error that is allowed, as a share of the value's size plus the root mean square of all.
    const TOLERANCE: f64;
    fn decode(bits: u32) -> f64;
}

impl Number for f32 {
    const TOLERANCE: f64 = 1e-3;
    fn decode(bits: u32) -> f64 {
        f32::from_bits(bits).into()
    }
}

impl Number for u32 {
    const TOLERANCE: f64 = 0.0;
    fn decode(bits: u32) -> f64 {
        bits.into()
    }
}

/// An array for the kernel, and its exact values for the reference.
pub struct Input<T> {
    pub view: Global<T>,
    pub values: Vec<f64>,
}

struct Output {
    name: &'static str,
    bits: Tensor<u32>,
    decode: fn(u32) -> f64,
    tolerance: f64,
    expected: Vec<f64>,
}

/// Owns the memory behind every view that it gives out.
pub struct Arrays {
    gpu: Gpu,
    random: fastrand::Rng,
    inputs: Vec<Box<dyn Any>>,
    outputs: Vec<Output>,
    /// How many of the outputs are of cases that are over.
    compared: usize,
}

impl Arrays {
    pub fn new(gpu: Gpu) -> Self {
        Self {
            gpu,
            random: fastrand::Rng::with_seed(0),
            inputs: Vec::new(),
            outputs: Vec::new(),
            compared: 0,
        }
    }

    /// `len` values from -1 to 1.
    pub fn input(&mut self, len: u32) -> Checked<Input<f32>> {
        self.input_of(len, |x| x)
    }

    /// `len` values, each made from one between -1 and 1.
    pub fn input_of<T: Value + Into<f64>>(
        &mut self,
        len: u32,
        make: impl Fn(f32) -> T,
    ) -> Checked<Input<T::Device>> {
        let values = Vec::from_iter((0..len).map(|_| make(2.0 * self.random.f32() - 1.0)));
        let tensor = self.gpu.tensor(&[values.len()], &values)?;
        let view = self.gpu.view(&tensor)?;
        self.inputs.push(Box::new(tensor));
        Ok(Input { view, values: values.into_iter().map(T::into).collect() })
    }

    /// An array that the next launch must fill with `expected`.
    pub fn output<T: Number>(
        &mut self,
        name: &'static str,
        shape: &[u32],
        expected: impl IntoIterator<Item = f64>,
    ) -> Checked<Global<T>> {
        let (shape, expected) =
            (Vec::from_iter(shape.iter().map(|&size| size as usize)), Vec::from_iter(expected));
        let bits = self.gpu.tensor(&shape, &vec![UNWRITTEN; expected.len()])?;
        let view = self.gpu.view(&bits)?.cast();
        self.outputs.push(Output { name, bits, decode: T::decode, tolerance: T::TOLERANCE, expected });
        Ok(view)
    }

    /// Finds the first wrong element of the outputs that were made since the last call.
    pub fn compare(&mut self) -> Checked {
        let first = std::mem::replace(&mut self.compared, self.outputs.len());
        self.outputs[first..].iter().try_for_each(Output::compare)
    }
}

impl Output {
    fn compare(&self) -> Checked {
        let Self { name, decode, tolerance, expected, .. } = self;
        let bits = self.bits.to_vec()?;
        let typical = (expected.iter().map(|x| x * x).sum::<f64>() / expected.len() as f64).sqrt();
        let is_right =
            |i: usize| (decode(bits[i]) - expected[i]).abs() <= tolerance * (expected[i].abs() + typical);
        let wrong = Vec::from_iter((0..bits.len()).filter(|&i| !is_right(i)));
        let Some(&first) = wrong.first() else { return Ok(()) };

        let place = match self.bits.shape() {
            [_, columns] => format!("{}, {}", first / columns, first % columns),
            _ => first.to_string(),
        };
        let fault = match bits[first] {
            UNWRITTEN => "is never written".into(),
            bits => format!("is {:?}, not {:?}", decode(bits) as f32, expected[first] as f32),
        };
        Err(Mistake(format!("{name}[{place}] {fault} (wrong: {} of {})", wrong.len(), bits.len())))
    }
}
