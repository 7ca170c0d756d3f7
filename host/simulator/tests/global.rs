//! Races in global memory, and accesses that come close to one.

use super::{Buffers, Memory, assert_fault, grid, launch, two_warps};
use gpu::arch::*;
use gpu::element::Packet;
use gpu::view::Global;

const READ: u32 = 0;
const WRITE: u32 = 1;
const ATOMIC: u32 = 2;

fn touch(p: &Buffers, kind: u32) {
    let words = p.out.cast::<u32>();
    match kind {
        READ => _ = words.get(1),
        WRITE => words.set(1, 1),
        _ => words.atomic_or(1, 1),
    }
}

/// Two parties, which are blocks or threads, use one word. `SYNC` is 0 for no barrier, 1 for a warp's
/// and 2 for the block's.
fn pair<const FIRST: u32, const SECOND: u32, const OTHER: u32, const SYNC: u32>(p: &Buffers) {
    let me = block_index() * block_size() + thread_index();
    if me == 0 {
        touch(p, FIRST);
    }
    match SYNC {
        0 => _ = shuffle(0, 0),
        1 => sync_warp(),
        _ => sync_block(),
    }
    if me == OTHER {
        touch(p, SECOND);
    }
}

fn check_pair<const FIRST: u32, const SECOND: u32>(races: bool) {
    let unordered: [(fn(&Buffers), _); 3] = [
        (pair::<FIRST, SECOND, 1, 0>, "another thread"),
        (pair::<FIRST, SECOND, 32, 1>, "another thread"),
        (pair::<FIRST, SECOND, { 39 * 64 }, 2>, "another block"),
    ];
    // Enough blocks that several cores share them.
    for (body, rival) in unordered {
        match races {
            true => assert_fault(grid(40, 64), &["race: global byte", rival, "tests/global.rs"], body),
            false => _ = launch(grid(40, 64), body).unwrap(),
        }
    }
    for ordered in [pair::<FIRST, SECOND, 0, 0>, pair::<FIRST, SECOND, 1, 1>, pair::<FIRST, SECOND, 32, 2>] {
        launch(grid(40, 64), ordered).unwrap();
    }
}

#[test]
fn unordered_accesses_race_unless_both_are_reads_or_both_atomic() {
    check_pair::<READ, READ>(false);
    check_pair::<READ, WRITE>(true);
    check_pair::<READ, ATOMIC>(true);
    check_pair::<WRITE, READ>(true);
    check_pair::<WRITE, WRITE>(true);
    check_pair::<WRITE, ATOMIC>(true);
    check_pair::<ATOMIC, READ>(true);
    check_pair::<ATOMIC, WRITE>(true);
    check_pair::<ATOMIC, ATOMIC>(false);
}

/// One party reads bytes 48 to 71, across two lines, and the other writes byte `BYTE`.
fn wide_and_narrow<const BYTE: u32>(p: &Buffers) {
    let bytes = p.out.cast::<u8>();
    match block_index() + thread_index() {
        0 => _ = bytes.load::<[u64; 3]>(48),
        1 => bytes.set(BYTE, 1),
        _ => {}
    }
}

#[test]
fn races_are_exact_to_the_byte() {
    for grid in [grid(1, 8), grid(8, 1)] {
        for body in [wide_and_narrow::<47>, wide_and_narrow::<72>] {
            launch(grid, body).unwrap();
        }
        for body in
            [wide_and_narrow::<48>, wide_and_narrow::<63>, wide_and_narrow::<64>, wide_and_narrow::<71>]
        {
            assert_fault(grid, &["race: global byte"], body);
        }
    }
    launch(grid(7, 9), |p| p.out.cast::<u8>().set(thread_index() * 7 + block_index(), 1)).unwrap();
}

#[test]
fn a_wide_access_is_remembered_when_a_narrow_one_splits_its_line() {
    assert_fault(grid(1, 32), &["thread 1: race", "wrote it, is read"], |p| {
        let bytes = p.out.cast::<u8>();
        if lane() == 0 {
            bytes.store(16, Packet::ZERO);
        }
        shuffle(0, 0);
        if lane() == 1 {
            bytes.get(15);
            bytes.get(32);
            bytes.get(31);
        }
    });
}

#[test]
fn a_race_between_blocks_names_the_thread() {
    assert_fault(grid(2, 64), &["thread 5: race", "another block wrote it, is written"], |p| {
        let own = if thread_index() == 5 { 0 } else { block_index() * 64 };
        p.out.set(own + thread_index(), 1.0);
    });
}

#[test]
fn a_view_that_was_read_from_memory_is_followed_too() {
    assert_fault(two_warps(), &["race: global byte", "wrote it, is written"], |p| {
        if thread_index() == 0 {
            p.out.store(0, p.out.at(100));
        }
        sync_block();
        match thread_index() {
            1 => p.out.load::<Global<f32>>(0).set(0, 1.0),
            2 => p.out.set(100, 2.0),
            _ => {}
        }
    });
}

#[test]
fn atomics_of_all_blocks_arrive() {
    let out =
        launch(grid(64, 64), |p| p.out.cast::<u32>().atomic_or(thread_index() % 2, 1 << (block_index() / 2)));
    assert_eq!(out.unwrap()[..3].iter().map(|word| word.to_bits()).collect::<Vec<_>>(), [!0, !0, 0]);
}

#[test]
#[should_panic = "only inside the simulator"]
fn the_host_cannot_follow_a_view() {
    Memory::new(1).view::<f32>().get(0);
}
