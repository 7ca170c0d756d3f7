//! The real instructions.

mod ampere;
mod math;
mod thread;

pub use ampere::*;
pub use math::*;
pub use thread::*;
