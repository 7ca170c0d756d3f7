//! The real instructions.

mod ampere;
mod math;
mod thread;
mod turing;

pub use ampere::*;
pub use math::*;
pub use thread::*;
pub use turing::*;
