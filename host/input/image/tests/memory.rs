//! Budgets rest on `peak_memory`, so it is held against what decoding really allocates.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use super::{Decoder, Fault, files_in, readable};

thread_local! {
    /// The bytes that this thread holds, and the most that it has held.
    static HELD: Cell<(isize, isize)> = const { Cell::new((0, 0)) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn count(bytes: isize) {
    let (held, most) = HELD.get();
    HELD.set((held + bytes, most.max(held + bytes)));
}

// SAFETY: the system's allocator does the work, and counting allocates nothing.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        // SAFETY: the caller's contract is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        // SAFETY: the caller's contract is the same.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        // SAFETY: the caller's contract is the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// What decoding an image came to, and the most memory that it took.
fn measure(decoder: Decoder) -> (Result<(), Fault>, usize) {
    HELD.set((0, 0));
    let outcome = decoder.decode().map(drop);
    (outcome, HELD.get().1 as usize)
}

#[test]
fn peak_memory_is_enough_and_not_far_more() {
    for (name, file) in files_in("pillow/large") {
        let decoder = Decoder::new(&file).unwrap();
        let promised = decoder.peak_memory();
        let (outcome, taken) = measure(decoder);
        outcome.unwrap();
        assert!((taken..3 * taken).contains(&promised), "{name}: took {taken} of {promised}");
    }
}

#[test]
fn a_damaged_file_costs_one_line_of_error_and_bounded_memory() {
    let mut random = fastrand::Rng::with_seed(0);
    let (mut read, mut refused) = (0, 0);
    for (name, whole) in readable() {
        for round in 0..40 {
            let mut file = whole.clone();
            for _ in 0..random.usize(1..4) {
                file[random.usize(..whole.len())] ^= 1 << random.u8(..8);
            }
            let outcome = Decoder::new(&file).and_then(|decoder| {
                let promised = decoder.peak_memory();
                // A changed size may be within the limit, and still slow to decode.
                let (outcome, taken) = if promised < 1 << 26 { measure(decoder) } else { (Ok(()), 0) };
                // The WebP decoder trusts the length of a partition, which has 24 bits.
                let trusted = if name.ends_with("webp") { 1 << 24 } else { 0 };
                assert!(taken <= promised + trusted, "{name}, round {round}: took {taken} of {promised}");
                outcome
            });
            match outcome {
                Ok(()) => read += 1,
                Err(fault) if fault.to_string().contains('\n') => panic!("{name}, round {round}: {fault}"),
                Err(_) => refused += 1,
            }
        }
    }
    assert!(read > 1000 && refused > 1000, "{read} were read and {refused} refused");
}
