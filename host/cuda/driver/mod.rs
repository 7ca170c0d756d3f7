//! The CUDA driver: cust, and thin owners for the handles that cust 0.3 lacks or gets wrong.

mod context;
mod status;
mod stream;
mod symbols;
pub mod tensor_map;

pub use context::Context;
pub use stream::{Event, Graph, Stream};

pub use status::check;
use status::cust_error;
