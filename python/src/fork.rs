//! A forked child has a copy of its parent's memory, but none of its threads and no use of its GPU.
//!
//! Whatever waited there for an engine's threads, or for rayon's global pool, would wait for ever. A new model
//! would need that same pool. So the first process to start any work owns the library, and its children are refused.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use pyo3::PyResult;

/// The owner's process id, or 0 while there is none.
static OWNER: AtomicU32 = AtomicU32::new(0);

fn is_owner() -> bool {
    let this = std::process::id();
    OWNER.compare_exchange(0, this, Relaxed, Relaxed).map_or_else(|owner| owner == this, |_| true)
}

/// Call it before anything that may start a thread or wait for one.
pub fn check() -> PyResult<()> {
    let refusal = "ferroclip cannot run in a process that was forked after it had been used: \
        start workers with multiprocessing's 'spawn' method, or fork before the first Model or Store";
    if is_owner() { Ok(()) } else { Err(crate::Error::new_err(refusal)) }
}

/// A value that a forked child can neither use nor drop, since dropping may join threads.
pub struct ParentOnly<T>(Option<T>);

const PRESENT: &str = "only `drop` takes the value";

impl<T> ParentOnly<T> {
    pub fn new(value: T) -> Self {
        Self(Some(value))
    }

    pub fn get(&self) -> PyResult<&T> {
        check().map(|()| self.0.as_ref().expect(PRESENT))
    }

    pub fn get_mut(&mut self) -> PyResult<&mut T> {
        check().map(|()| self.0.as_mut().expect(PRESENT))
    }
}

impl<T> Drop for ParentOnly<T> {
    fn drop(&mut self) {
        if !is_owner() {
            std::mem::forget(self.0.take());
        }
    }
}
