//! The released types: their traits, variants, fields and constants. Never edit this file.

use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::PathBuf;
use std::str::FromStr;

use ferroclip::cuda::{
    Attention, BatchNorm, Convolution, Epilogue, Float, Gpu, GpuInfo, KernelSet, Layout, Pooling, Tensor,
    Value, f16,
};
use ferroclip::{Activation, DEFAULT_MODEL, Device, Embedding, Error, Model, Options, Result};

/// Compiles only if each type has these traits.
macro_rules! implement {
    ($([$($T:ty),*]: [$($bounds:tt)*];)*) => {$(
        const _: () = {
            const fn check<T: $($bounds)*>() {}
            $(check::<$T>();)*
        };
    )*};
}

implement! {
    [Model]: [Debug + Send + Unpin + 'static];
    [Error, Activation, Device, Options, Gpu, GpuInfo, KernelSet, Layout, Pooling, Convolution, Attention, BatchNorm,
        Tensor<f32>, Tensor<f16>, Tensor<u32>, Tensor<u8>]: [Debug + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe];
    [Epilogue<f32>, Epilogue<f16>]: [Debug + Default + Send + Sync + Unpin + RefUnwindSafe];
    [Error]: [std::error::Error + 'static];
    [Options, Gpu, GpuInfo, Convolution]: [Clone];
    [Activation, Device, KernelSet, Layout, Pooling, Attention, BatchNorm]: [Copy];
    [Activation, Device, KernelSet, Layout, Pooling, Convolution]: [Eq];
    [Activation, Device, Options, Convolution]: [Default];
    [Device, KernelSet]: [Display + FromStr<Err = Error>];
    [KernelSet]: [Ord + Hash];
    [f32, f16, u32, u8]: [Value];
    [f32, f16]: [Float];
}

const _: fn(Embedding) -> Vec<f32> = |embedding| embedding;
const _: fn(f16) -> half::f16 = |value| value;
const _: fn(Result<u8>) -> std::result::Result<u8, Error> = |result| result;
const _: fn(Result<u8, String>) -> std::result::Result<u8, String> = |result| result;

/// What generic code gets from the two traits.
fn round_trip<T: Float>(value: f32) -> f32 {
    fn plain<T: Value>(value: T) -> impl bytemuck::Pod + Send + Sync {
        value
    }
    assert_eq!(bytemuck::bytes_of(&plain(T::from_f32(value))).len(), size_of::<T>());
    T::from_f32(value).to_f32()
}

#[test]
fn floats_round_to_nearest() {
    assert_eq!([round_trip::<f32>(2049.0), round_trip::<f16>(2049.0)], [2049.0, 2048.0]);
}

#[test]
fn errors_have_their_fields_and_messages() {
    let text = || String::from("x");
    let errors = [
        (Error::File { path: PathBuf::from("a"), cause: text() }, "a: x"),
        (Error::Unreachable { model: String::from("a"), cause: text() }, "a: x"),
        (Error::Invalid(text()), "x"),
        (Error::NoGpu(text()), "no usable GPU: x"),
        (Error::OutOfMemory, "out of GPU memory"),
        (Error::Gpu { operation: String::from("a"), cause: text() }, "a failed: x"),
        (Error::NonFinite(text()), "x: the embedding is not finite"),
    ];
    for (error, message) in errors {
        assert_eq!(error.to_string(), message);
    }
}

#[test]
fn names_parse_and_print() -> Result<()> {
    for (device, name) in [(Device::Auto, "auto"), (Device::Cpu, "cpu"), (Device::Cuda(2usize), "cuda:2")] {
        assert_eq!((name.parse::<Device>()?, &*device.to_string()), (device, name));
    }
    assert_eq!("cuda".parse::<Device>()?, Device::Cuda(0));
    let sets: &'static [KernelSet] = KernelSet::ALL;
    for (set, name) in
        [(KernelSet::Basic, "basic"), (KernelSet::Ampere, "ampere"), (KernelSet::Hopper, "hopper")]
    {
        assert_eq!((name.parse::<KernelSet>()?, &*set.to_string()), (set, name));
        assert!(sets.contains(&set));
    }
    assert!(KernelSet::Basic < KernelSet::Ampere && KernelSet::Ampere < KernelSet::Hopper);
    assert!(matches!("nothing".parse::<Device>(), Err(Error::Invalid(_))));
    assert!(matches!("nothing".parse::<KernelSet>(), Err(Error::Invalid(_))));
    Ok(())
}

#[test]
fn defaults_and_constants_stay() {
    use Activation::{Gelu, GeluTanh, Identity, QuickGelu, Relu, Sigmoid, Swish, Tanh};
    let (model, activations): (&'static str, &'static [Activation]) = (DEFAULT_MODEL, Activation::ALL);
    assert_eq!(model, "google/siglip-base-patch16-224");
    assert!(
        [Identity, Relu, Sigmoid, Tanh, Gelu, GeluTanh, QuickGelu, Swish]
            .iter()
            .all(|a| activations.contains(a))
    );
    assert_eq!((Activation::default(), Device::default()), (Identity, Device::Auto));
    assert_eq!(Convolution::default(), Convolution::new());
    let Options { device, kernels, batch_size, sync, .. } = Options::default();
    assert_eq!((device, kernels, batch_size, sync), (Device::Auto, None::<KernelSet>, None::<usize>, false));
}
