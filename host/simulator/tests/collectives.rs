//! Votes, integer reductions and prefix sums over warps and blocks, against plain loops.

use super::{Buffers, assert_fault, grid, launch};
use gpu::arch::*;
use gpu::reduce::{Block, Max, Sum, Team, Warp, any_in_block};
use gpu::scan::{block_prefix_sum, warp_prefix_sum};

/// Spread over all 32 bits, so that sums wrap and half are negative as `i32`.
fn value(thread: u32) -> u32 {
    (thread + 1).wrapping_mul(0x9e37_79b9)
}

fn sum(threads: std::ops::Range<u32>) -> u32 {
    threads.map(value).fold(0, u32::wrapping_add)
}

fn lanes_of(thread: u32) -> std::ops::Range<u32> {
    thread / WARP * WARP..(thread / WARP + 1) * WARP
}

fn report(p: &Buffers, results: [u32; 4]) {
    p.out.store(4 * thread_index(), results);
}

/// Checks what each thread reports against `expected(thread, threads)`.
#[track_caller]
fn check(body: fn(&Buffers), expected: fn(u32, u32) -> [u32; 4]) {
    for threads in [32, 96, 1024] {
        let out = launch(grid(1, threads), body).unwrap();
        for (thread, results) in (0..).zip(bytemuck::cast_slice::<f32, [u32; 4]>(&out)) {
            assert_eq!(*results, expected(thread, threads), "thread {thread} of {threads}");
        }
    }
}

#[test]
fn a_ballot_has_a_bit_for_each_lane() {
    check(
        |p| {
            report(
                p,
                [
                    ballot(value(warp()) >> lane() & 1 == 1),
                    ballot(false),
                    ballot(true),
                    shuffle_up(lane(), 3),
                ],
            )
        },
        |thread, _| [value(thread / 32), 0, !0, if thread % 32 < 3 { thread % 32 } else { thread % 32 - 3 }],
    );
    assert_fault(grid(1, 32), &["thread 3: never reaches the ballot"], |_| {
        _ = lane() == 3 || ballot(true) > 0
    });
}

#[test]
fn a_block_loops_while_any_thread_has_work() {
    check(
        |p| {
            let (work, mut rounds) = (if thread_index() == block_size() - 2 { 5 } else { lane() % 3 }, 0);
            while any_in_block(rounds < work) {
                rounds += 1;
            }
            report(p, [rounds, any_in_block(thread_index() == 0).into(), any_in_block(false).into(), 0]);
        },
        |_, _| [5, 1, 0, 0],
    );
}

#[test]
fn integers_reduce() {
    check(
        |p| {
            let mine = value(thread_index());
            let all_negative = Block::reduce::<Max<i32>>((mine | 1 << 31) as i32);
            let of_warp = Warp::reduce::<Sum<i32>>(mine as i32);
            let of_block = [Block::reduce::<Sum<u32>>(mine), Block::reduce::<Max<u32>>(mine)];
            report(p, [of_block[0], of_block[1], all_negative as u32, of_warp as u32]);
        },
        |thread, threads| {
            let largest = |set: u32| (0..threads).map(|thread| value(thread) | set).max().unwrap();
            [sum(0..threads), largest(0), largest(1 << 31), sum(lanes_of(thread))]
        },
    );
}

#[test]
fn prefix_sums_count_the_threads_before() {
    check(
        |p| {
            let (warp, block) =
                (warp_prefix_sum(value(thread_index())), block_prefix_sum(value(thread_index())));
            report(p, [warp.before, warp.total, block.before, block.total]);
        },
        |thread, threads| {
            [sum(lanes_of(thread).start..thread), sum(lanes_of(thread)), sum(0..thread), sum(0..threads)]
        },
    );
}
