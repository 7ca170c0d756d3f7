//! Small kernels, right and deliberately wrong, that hold the simulator to its promises.

mod collectives;
mod global;
mod hopper;
mod traffic;

use super::{Dimensions, run};
use crate::Result;
use gpu::arch::*;
use gpu::element::{Element, Half, Packet};
use gpu::kernel::{Kernel, Module};
use gpu::shared;
use gpu::view::{Global, Shared};
use half::f16;

struct Buffers {
    /// 0, 1, 2 and so on, up to 511.
    counting: Global<Half>,
    /// Four for each thread.
    out: Global<f32>,
}

/// Zeros on the heap, from the start of a sector.
struct Memory(Vec<Sector>);

#[derive(Clone, Copy)]
#[repr(C, align(32))]
struct Sector([Packet; 2]);

impl Memory {
    fn new(packets: u32) -> Self {
        Self(vec![Sector([Packet::ZERO; 2]); packets.div_ceil(2) as usize])
    }

    fn values<T: bytemuck::Pod>(&mut self) -> &mut [T] {
        // SAFETY: a sector is 32 plain bytes.
        bytemuck::cast_slice_mut(unsafe { self.0.align_to_mut::<u8>() }.1)
    }

    fn view<T: Copy>(&mut self) -> Global<T> {
        // SAFETY: the tests keep the memory until their launches have ended.
        unsafe { Global::<Sector>::new(self.0.as_mut_ptr() as u64, self.0.len() as u32) }.cast()
    }
}

fn launch(grid: Dimensions, body: fn(&Buffers)) -> Result<Vec<f32>> {
    let (mut counting, mut out) = (Memory::new(512 / 8), Memory::new(grid.blocks * grid.threads));
    counting.values().iter_mut().zip(0u16..).for_each(|(value, i)| *value = f16::from_f32(i.into()));
    let kernel =
        Kernel { name: "probe", suffix: "", module: Module::Ampere, threads: 1024, cluster: 1, run: body };
    // SAFETY: both views are of the memory above.
    unsafe { run(&kernel, grid, &Buffers { counting: counting.view(), out: out.view() }) }?;
    Ok(out.values()[..4 * (grid.blocks * grid.threads) as usize].to_vec())
}

fn grid(blocks: u32, threads: u32) -> Dimensions {
    Dimensions { blocks, threads, shared_bytes: 0 }
}

#[track_caller]
fn assert_fault(grid: Dimensions, expected: &[&str], body: fn(&Buffers)) {
    let report = launch(grid, body).expect_err("the kernel is wrong").to_string();
    assert!(report.starts_with("kernel probe failed: block ") && !report.contains('\n'), "{report}");
    assert!(expected.iter().all(|part| report.contains(part)), "{report}");
}

fn two_warps() -> Dimensions {
    grid(1, 64)
}

/// Passes values to thread `index ^ DISTANCE` twice, with the barriers that the bits of `BARRIERS` keep.
fn swap_twice<const DISTANCE: u32, const BARRIERS: u32>(p: &Buffers) {
    let (tile, me) = (shared![f32; 64], thread_index());
    let sync = |bit: u32| match (BARRIERS >> bit & 1, DISTANCE) {
        (0, _) => {}
        (_, WARP..) => sync_block(),
        _ => sync_warp(),
    };
    let mut value = me as f32;
    for _ in 0..2 {
        tile.set(me, value);
        sync(0);
        value = tile.get(me ^ DISTANCE) + 1.0;
        sync(1);
    }
    p.out.set(me, value);
}

#[test]
fn barriers_pass_values_between_threads() {
    for body in [swap_twice::<32, 0b11>, swap_twice::<1, 0b11>] {
        assert!(launch(two_warps(), body).unwrap()[..64].iter().copied().eq((2..66).map(|i| i as f32)));
    }
}

#[test]
fn each_missing_barrier_is_a_race() {
    for body in [swap_twice::<32, 0b01>, swap_twice::<32, 0b10>, swap_twice::<1, 0b01>, swap_twice::<1, 0b10>]
    {
        assert_fault(two_warps(), &["race", "tests/mod.rs"], body);
    }
}

#[test]
fn a_race_is_found_whichever_thread_runs_first() {
    fn one_writer<const WRITER: u32>(p: &Buffers) {
        let cell = shared![f32; 1];
        if thread_index() == WRITER {
            cell.set(0, 1.0);
        }
        sync_warp();
        p.out.set(thread_index(), cell.get(0));
    }
    assert_fault(two_warps(), &["race"], one_writer::<0>);
    assert_fault(two_warps(), &["race"], one_writer::<32>);
    assert_fault(two_warps(), &["race"], |_| shared![f32; 1].set(0, 1.0));
}

#[test]
fn a_write_races_with_another_lanes_read_even_after_its_own() {
    fn all_read_then_one_writes<const WRITER: u32>(_: &Buffers) {
        let cell = shared![u32; 1];
        let value = shuffle(cell.get(0), 0);
        if lane() == WRITER {
            cell.set(0, value);
        }
    }
    // In one of these the writer was the first to read, or the last.
    macro_rules! each_lane {
        ($($lane:literal)*) => { [$(all_read_then_one_writes::<$lane> as fn(&Buffers)),*] };
    }
    for body in
        each_lane!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31)
    {
        assert_fault(grid(1, 32), &["race: shared byte 0", "read it, is written"], body);
    }
}

#[test]
fn an_access_out_of_bounds_names_its_block_and_thread() {
    assert_fault(grid(100, 64), &["block 8, thread 0: out-of-bounds global", "tests/mod.rs"], |p| {
        if thread_index() == 0 {
            p.counting.get(block_index() * 64);
        }
    });
    assert_fault(two_warps(), &["thread 63: out-of-bounds shared"], |_| {
        shared![f32; 63].set(thread_index(), 0.0)
    });
    assert_fault(
        Dimensions { shared_bytes: 252, ..two_warps() },
        &["thread 63: out-of-bounds shared"],
        |_| {
            Shared::<f32>::dynamic().set(thread_index(), 0.0);
        },
    );
    assert_fault(two_warps(), &["misaligned global"], |p| _ = Half::load_chunk(p.counting, 4));
    assert_fault(two_warps(), &["static shared memory"], |_| _ = shared![f32; 12289]);
}

#[test]
fn a_meeting_that_some_threads_miss_is_reported() {
    assert_fault(two_warps(), &["thread 40: never reaches the barrier", "the end of the kernel"], |_| {
        if thread_index() != 40 {
            sync_block();
        }
    });
    assert_fault(two_warps(), &["never reaches the barrier"], |_| (0..=warp()).for_each(|_| sync_block()));
    assert_fault(two_warps(), &["thread 5: never reaches the shuffle", "it is at the barrier"], |_| {
        if thread_index() != 5 {
            shuffle_xor(0.0, 1);
        }
        sync_block();
    });
    assert_fault(grid(1, 40), &["this warp has 8"], |_| sync_warp());
}

#[test]
fn shared_memory_starts_as_poison_in_every_block() {
    let out = launch(Dimensions { shared_bytes: 4, ..grid(4, 1) }, |p| {
        for (i, tile) in [shared![f32; 1], shared![f32; 1], Shared::dynamic()].into_iter().enumerate() {
            p.out.set(block_index() * 3 + i as u32, tile.get(0));
            tile.set(0, 1.0);
        }
    });
    assert!(out.unwrap()[..12].iter().all(|value| value.is_nan()));
}

#[test]
fn the_first_thread_to_run_varies_but_repeats() {
    let firsts = || {
        let body = |p: &Buffers| {
            // Threads can tell who runs first only through something that the simulator does not watch.
            thread_local!(static STARTED: std::cell::Cell<u32> = const { std::cell::Cell::new(0) });
            if STARTED.replace((STARTED.get() + 1) % block_size()) == 0 {
                p.out.set(block_index(), thread_index() as f32 + 1.0);
            }
        };
        launch(grid(1000, 64), body).unwrap()
    };
    let seen = firsts();
    assert!((1..=64).all(|thread| seen.contains(&(thread as f32))));
    assert_eq!(seen, firsts());
}

#[test]
fn a_copy_arrives_only_with_the_wait_that_covers_it() {
    let out = launch(grid(1, 1), |p| {
        let tile = shared![Half; 16];
        tile.set(9, Half(0));
        copy_async(tile, p.counting.at(9999), false);
        commit_copies();
        copy_async(tile.at(8), p.counting.at(40), true);
        commit_copies();
        p.out.set(0, tile.get(1).to_f32());
        wait_copies::<1>();
        p.out.set(1, tile.get(1).to_f32());
        p.out.set(2, tile.get(9).to_f32());
        wait_copies::<0>();
        p.out.set(3, tile.get(9).to_f32());
    });
    assert_eq!(format!("{:?}", out.unwrap()), "[NaN, 0.0, NaN, 41.0]");
}

#[test]
fn a_wait_after_the_barrier_is_a_race() {
    assert_fault(two_warps(), &["race"], |p| {
        let tile = shared![Half; 512];
        copy_async(tile.at(thread_index() * 8), p.counting, true);
        commit_copies();
        sync_block();
        wait_copies::<0>();
        tile.get((thread_index() ^ 32) * 8);
    });
}

#[test]
fn shuffles_read_the_named_lane() {
    let out = launch(two_warps(), |p| {
        let me = thread_index();
        p.out.set(me, shuffle_xor(me as f32, 5) + 100.0 * shuffle(me, 7) as f32);
    });
    assert!(
        out.unwrap()[..64].iter().copied().eq((0..64).map(|i| ((i ^ 5) + 100 * (i / 32 * 32 + 7)) as f32))
    );
}

/// Multiplies the 16x16 matrix of 0 to 255 by the first eight rows, or columns, of the one after it.
fn multiply<const COLUMNS: bool>(p: &Buffers) {
    let (tile, lane) = (shared![Half; 512], lane());
    (0..16).for_each(|i| tile.set(lane * 16 + i, p.counting.get(lane * 16 + i)));
    sync_warp();
    let a = load_matrices(tile.at(lane % 16 * 16 + lane / 16 * 8));
    let b = match COLUMNS {
        true => load_matrices_transposed(tile.at(256 + lane % 16 * 16)),
        false => load_matrices(tile.at(256 + lane % 8 * 16 + lane / 8 % 2 * 8)),
    };
    let mut sums = [1.0; 4];
    mma(&mut sums, a, [b[0], b[1]]);
    (0..4).for_each(|i| p.out.set((i / 2 * 8 + lane / 4) * 8 + lane % 4 * 2 + i % 2, sums[i as usize]));
}

#[test]
fn fragments_multiply_as_matrices() {
    for (body, n_step, k_step) in [(multiply::<false> as fn(&Buffers), 16, 1), (multiply::<true>, 1, 16)] {
        let entry =
            |m: u32, n: u32| (0..16).map(|k| (m * 16 + k) * (256 + n * n_step + k * k_step)).sum::<u32>();
        let expected: Vec<f32> = (0..128).map(|i| (1 + entry(i / 8, i % 8)) as f32).collect();
        assert_eq!(launch(grid(1, 32), body).unwrap(), expected);
    }
}

#[test]
fn f16_conversions_agree_with_the_half_crate() {
    for half in (0..=u16::MAX).map(f16::from_bits).filter(|half| !half.is_nan()) {
        let bits = half.to_f32().to_bits();
        assert_eq!(half_to_f32(half.to_bits()).to_bits(), bits);
        let tie = half.to_f32().midpoint(f16::from_bits(half.to_bits() + 1).to_f32()).to_bits();
        for value in [bits, bits + 0x1000, tie - 1, tie, tie + 1].map(f32::from_bits) {
            assert!(value.is_nan() || f32_to_half(value) == f16::from_f32(value).to_bits(), "{value}");
        }
    }
    assert!(half_to_f32(f32_to_half(f32::NAN)).is_nan());
}
