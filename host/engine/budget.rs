//! A limit on the memory that several threads hold between them.

use std::sync::{Condvar, LazyLock, Mutex};

use crate::memory;

/// For all the images that the process decodes at once.
pub static DECODING: LazyLock<Budget> = LazyLock::new(|| Budget::new((memory::limit() / 4).min(1536 << 20)));

const NO_PANIC: &str = "counting cannot panic";

pub struct Budget {
    total: usize,
    state: Mutex<State>,
    returned: Condvar,
}

struct State {
    free: usize,
    /// Kept so that the usual case, with nobody to wake, costs no system call.
    waiting: usize,
}

/// Goes back to its budget when it is dropped.
pub struct Share<'a> {
    budget: &'a Budget,
    bytes: usize,
}

impl Budget {
    pub fn new(total: usize) -> Self {
        Self { total, state: Mutex::new(State { free: total, waiting: 0 }), returned: Condvar::new() }
    }

    /// Waits until `bytes` are free. Whoever asks for more than the whole budget has it alone.
    pub fn take(&self, bytes: usize) -> Share<'_> {
        let bytes = bytes.min(self.total);
        let mut state = self.state.lock().expect(NO_PANIC);
        state.waiting += 1;
        state = self.returned.wait_while(state, |state| state.free < bytes).expect(NO_PANIC);
        state.waiting -= 1;
        state.free -= bytes;
        Share { budget: self, bytes }
    }
}

impl Drop for Share<'_> {
    fn drop(&mut self) {
        let mut state = self.budget.state.lock().expect(NO_PANIC);
        state.free += self.bytes;
        if state.waiting > 0 {
            self.budget.returned.notify_all();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
    use std::time::Duration;

    use super::*;

    #[test]
    fn only_a_share_that_is_alone_exceeds_the_budget() {
        let (budget, held) = (&Budget::new(100), &AtomicUsize::new(0));
        std::thread::scope(|scope| {
            for bytes in [10, 40, 40, 60, 90, 100, 500, 500] {
                scope.spawn(move || {
                    for _ in 0..10 {
                        let _share = budget.take(bytes);
                        let others = held.fetch_add(bytes, SeqCst);
                        std::thread::sleep(Duration::from_micros(200));
                        held.fetch_sub(bytes, SeqCst);
                        assert!(others == 0 || others + bytes <= 100, "{bytes} beside {others}");
                    }
                });
            }
        });
    }
}
