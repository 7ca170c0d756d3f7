//! The mistakes that a learner is likely to make, and what the checker must say to each.
//!
//! Each function here is an answer with room for several mistakes, of which a test switches on one.

use super::rig::{Checked, Device, Rig, judge};
use super::{EXERCISES, Set, cases};
use crate::parameters::{Add, Attention, Conv, HalfMatmul, LayerNorm, Matmul, Matrix, Vector};
use core::f32::consts::LOG2_E;
use gpu::arch::*;
use gpu::kernel::Kernel;
use gpu::reduce::{Block, Max, Sum, Team, Warp};
use gpu::shared;

/// Stands for this file and a line of it, in what a verdict must contain.
const LINE: &str = "exercises/check/wrong_answers.rs:";

/// One test, since a process has one panic hook.
#[test]
fn solutions_pass_and_each_wrong_answer_is_explained() {
    let mut unhelpful = Vec::new();
    macro_rules! expect {
        ($($file:ident::$name:ident { $($mistake:literal => $words:expr,)* })*) => {
            assert_eq!([$(stringify!($file)),*][..], Vec::from_iter(EXERCISES.iter().map(|each| each.name)));
            $($(
                let kernel = || Kernel { run: |p| $name(p, $mistake), ..crate::solutions::$file::$name() };
                unhelpful.extend(lacking(kernel, cases::$name, $mistake, &$words));
            )*)*
        };
    }
    expect! {
        e01_grid_stride::grid_stride {
            "steps by a block" => ["thread", "race", LINE, "number of blocks times the threads"],
            "asserts" => ["block 0, thread 7: panicked at", LINE, "left: 7"],
        }
        e02_overrun::overrun {
            "skips the last" => ["out[999] is never written", "missing neighbour is 0"],
            "forgets the first" => ["block 0, thread 0: panicked at", LINE, "subtract with overflow"],
        }
        e03_coalescing::coalescing {
            "takes a run a thread" => ["right, but its loads are not coalesced", "Neighbouring lanes"],
            "divides by the rows" => ["out[0, 3] is", "i / p.columns"],
        }
        e04_race::race {
            "waits inside the if" => ["thread", "never reaches", LINE, "put the `if` around the access"],
            "waits after the loop" => ["thread", "race", LINE, "slow thread"],
        }
        e05_transpose::transpose {
            "does not pad" => ["5952 bank conflicts", "pad each row"],
            "does not wait" => ["thread", "race", LINE, "sync_block()"],
            "keeps the first test" => ["Test the element that is stored"],
            "does not turn" => ["out[0, 1] is", "read it at `[x, y]`"],
        }
        e06_warp_sum::warp_sum {
            "writes from every lane" => ["thread", "race", LINE, "only one may write"],
            "stops at mask 8" => ["out[0] is", "five shuffles"],
            "sends idle lanes home" => ["thread", "never reaches", LINE, "must still shuffle"],
        }
        e07_block_sum::block_sum {
            "does not wait" => ["thread", "race", LINE, "sync_block()"],
            "reads 32 sums" => ["thread", "out-of-bounds", LINE, "none for lanes 8 to 31"],
        }
        e08_prefix_sum::prefix_sum {
            "includes its own" => ["out[0, 0] is", "Leave out your own"],
            "stops at its warp" => ["out[0, 32] is", "second warp"],
        }
        e09_softmax::softmax {
            "has no maximum" => ["near 1000", "Subtract the row's maximum"],
            "starts from zero" => ["near -1000", "NEG_INFINITY"],
            "uses base 2" => ["out[0, 0] is", "LOG2_E"],
        }
        e10_layer_norm::layer_norm {
            "takes one pass" => ["of 1000", "cancels"],
            "has no epsilon" => ["within 0.001", "p.epsilon"],
        }
        e11_tiled_matmul::tiled_matmul {
            "waits once" => ["thread", "race", LINE, "two barriers"],
            "returns early" => ["thread", "never reaches", LINE, "must stay in the loop"],
            "leaves the overhang" => ["depth of 45", "write 0"],
        }
        e12_mma_matmul::mma_matmul {
            "goes across first" => ["out[0, 0] is", "down first"],
            "takes single columns" => ["thread", "misaligned", LINE, "even column"],
        }
        e13_conv_epilogue::conv_epilogue {
            "activates last" => [", not ", "then the residual"],
            "stores twice" => ["its stores repeat themselves", "in a variable"],
            "reduces in one lane" => ["thread", "never reaches", "All 32 lanes must reduce"],
        }
        e14_attention::attention {
            "fades only the total" => [", not ", "both the total and the weighted sum"],
            "starts from zero" => ["large scores", "starts at -inf"],
            "takes two passes" => ["its loads repeat themselves", "same pass"],
        }
    }
    assert!(unhelpful.is_empty(), "{unhelpful:#?}");
    for exercise in EXERCISES {
        (exercise.check)(Set::Solutions, Device::Simulator).expect(exercise.name);
    }
}

/// The verdict, unless it is a failure, in one line that has all of `words`.
fn lacking<P>(
    kernel: fn() -> Kernel<P>,
    cases: fn(&mut Rig<P>) -> Checked,
    mistake: &str,
    words: &[&str],
) -> Option<String> {
    match judge(Device::Simulator, kernel, cases) {
        Err(line) if words.iter().all(|word| line.contains(word)) && !line.contains('\n') => None,
        verdict => Some(format!("{} that {mistake}: {verdict:?} lacks one of {words:?}", kernel().name)),
    }
}

fn thread_in_grid() -> u32 {
    block_index() * block_size() + thread_index()
}

fn own_columns(columns: u32) -> impl Iterator<Item = u32> {
    (thread_index()..columns).step_by(block_size() as usize)
}

fn grid_stride(p: &Add, mistake: &str) {
    if mistake == "asserts" {
        assert_ne!(thread_in_grid(), 7);
    }
    for i in (thread_in_grid()..p.len).step_by(block_size() as usize) {
        p.out.set(i, p.a.get(i) + p.b.get(i));
    }
}

fn overrun(p: &Vector, mistake: &str) {
    let i = thread_in_grid();
    if i + 1 < p.len {
        let left = if i > 0 || mistake == "forgets the first" { p.x.get(i - 1) } else { 0.0 };
        p.out.set(i, left + p.x.get(i) + p.x.get(i + 1));
    }
}

fn coalescing(p: &Matrix, mistake: &str) {
    let (len, run) = (p.rows * p.columns, (p.rows * p.columns).div_ceil(128));
    for i in thread_in_grid() * run..len.min((thread_in_grid() + 1) * run) {
        let row = i / if mistake == "divides by the rows" { p.rows } else { p.columns };
        p.out.set(i, p.x.get(i) * (row + 1) as f32);
    }
}

fn race(p: &Vector, mistake: &str) {
    let run = shared![f32; 128];
    for start in (block_index() * 128..p.len).step_by(256) {
        let (thread, len) = (thread_index(), 128.min(p.len - start));
        if thread < len {
            run.set(thread, p.x.get(start + thread));
        }
        sync_block();
        if thread < len {
            p.out.set(start + thread, run.get(len - 1 - thread));
            if mistake == "waits inside the if" {
                sync_block();
            }
        }
    }
    sync_block();
}

fn transpose(p: &Matrix, mistake: &str) {
    let (tile, pitch) = (shared![f32; 32 * 33], if mistake == "does not pad" { 32 } else { 33 });
    let (across, y, x) = (p.columns.div_ceil(32), warp(), lane());
    let (top, left) = (block_index() / across * 32, block_index() % across * 32);
    let loads = top + y < p.rows && left + x < p.columns;
    if loads {
        tile.set(y * pitch + x, p.x.get((top + y) * p.columns + left + x));
    }
    if mistake != "does not wait" {
        sync_block();
    }
    let stores =
        if mistake == "keeps the first test" { loads } else { left + y < p.columns && top + x < p.rows };
    if stores {
        let from = if mistake == "does not turn" { y * pitch + x } else { x * pitch + y };
        p.out.set((left + y) * p.rows + top + x, tile.get(from));
    }
}

fn warp_sum(p: &Matrix, mistake: &str) {
    let row = thread_in_grid() / WARP;
    if row >= p.rows || (mistake == "sends idle lanes home" && lane() >= p.columns) {
        return;
    }
    let mut sum: f32 = (lane()..p.columns).step_by(32).map(|column| p.x.get(row * p.columns + column)).sum();
    for bit in 0..if mistake == "stops at mask 8" { 4 } else { 5 } {
        sum += shuffle_xor(sum, 1 << bit);
    }
    if lane() == 0 || mistake == "writes from every lane" {
        p.out.set(row, sum);
    }
}

fn block_sum(p: &Matrix, mistake: &str) {
    let (row, of_warps) = (block_index(), shared![f32; 8]);
    let sum =
        Warp::reduce::<Sum>(own_columns(p.columns).map(|column| p.x.get(row * p.columns + column)).sum());
    if lane() == 0 {
        of_warps.set(warp(), sum);
    }
    if mistake != "does not wait" {
        sync_block();
    }
    let sum = Warp::reduce::<Sum>(if lane() < 8 || mistake == "reads 32 sums" {
        of_warps.get(lane())
    } else {
        0.0
    });
    if thread_index() == 0 {
        p.out.set(row, sum);
    }
}

fn prefix_sum(p: &Matrix<u32>, mistake: &str) {
    let (inside, i) = (thread_index() < p.columns, block_index() * p.columns + thread_index());
    let value = if inside { p.x.get(i) } else { 0 };
    let before = gpu::scan::warp_prefix_sum(value).before;
    if inside {
        p.out.set(i, if mistake == "includes its own" { before + value } else { before });
    }
}

fn softmax(p: &Matrix, mistake: &str) {
    let (x, out) = (p.x.at(block_index() * p.columns), p.out.at(block_index() * p.columns));
    let start = if mistake == "starts from zero" { 0.0 } else { f32::NEG_INFINITY };
    let largest =
        Block::reduce::<Max>(own_columns(p.columns).map(|column| x.get(column)).fold(start, f32::max));
    let shift = if mistake == "has no maximum" { 0.0 } else { largest };
    let weight = |column| exp2((x.get(column) - shift) * if mistake == "uses base 2" { 1.0 } else { LOG2_E });
    let total = Block::reduce::<Sum>(own_columns(p.columns).map(weight).sum());
    own_columns(p.columns).for_each(|column| out.set(column, weight(column) / total));
}

fn layer_norm(p: &LayerNorm, mistake: &str) {
    let (x, out) = (p.x.at(block_index() * p.columns), p.out.at(block_index() * p.columns));
    let mean_of = |each: &dyn Fn(f32) -> f32| {
        Block::reduce::<Sum>(own_columns(p.columns).map(|column| each(x.get(column))).sum())
            / p.columns as f32
    };
    let mean = mean_of(&|x| x);
    let scale = match mistake {
        "takes one pass" => rsqrt(mean_of(&|x| x * x) - mean * mean + p.epsilon),
        _ => rsqrt(mean_of(&|x| (x - mean) * (x - mean))),
    };
    for column in own_columns(p.columns) {
        out.set(column, (x.get(column) - mean) * scale * p.gamma.get(column) + p.beta.get(column));
    }
}

fn tiled_matmul(p: &Matmul, mistake: &str) {
    let (a_tile, b_tile) = (shared![f32; 32 * 32], shared![f32; 32 * 32]);
    let (across, y, x) = (p.columns.div_ceil(32), warp(), lane());
    let (row, column) = (block_index() / across * 32 + y, block_index() % across * 32 + x);
    let inside = row < p.rows && column < p.columns;
    if mistake == "returns early" && !inside {
        return;
    }
    let mut sum = 0.0;
    for start in (0..p.depth).step_by(32) {
        // The mistake that is left if the others are off: these write nothing past the edges.
        if row < p.rows && start + x < p.depth {
            a_tile.set(y * 32 + x, p.a.get(row * p.depth + start + x));
        }
        if start + y < p.depth && column < p.columns {
            b_tile.set(y * 32 + x, p.b.get((start + y) * p.columns + column));
        }
        sync_block();
        sum += (0..32).map(|k| a_tile.get(y * 32 + k) * b_tile.get(k * 32 + x)).sum::<f32>();
        if mistake != "waits once" {
            sync_block();
        }
    }
    if inside {
        p.out.set(row * p.columns + column, sum);
    }
}

/// It gets no further than the first case, which is one tile.
fn mma_matmul(p: &HalfMatmul, mistake: &str) {
    let (y, x) = (lane() / 4, lane() % 4 * if mistake == "takes single columns" { 1 } else { 2 });
    let (a, b, mut sums) = (p.a.at(y * 16 + x), p.b.at(y * 16 + x), [0.0; 4]);
    mma(&mut sums, [a.load(0), a.load(8), a.load(8 * 16), a.load(8 * 16 + 8)], [b.load(0), b.load(8)]);
    for (offset, sum) in [0, 1, 64, 65].into_iter().zip(sums) {
        p.out.set(y * 8 + x + offset, sum);
    }
}

fn conv_epilogue(p: &Conv, mistake: &str) {
    let (i, pixel) = (thread_in_grid(), thread_in_grid() / WARP);
    if pixel >= p.height * p.width {
        return;
    }
    let (sum, residual) = (p.window_sum(pixel, lane()) + p.bias.get(lane()), p.residual.get(i));
    if mistake == "stores twice" {
        p.out.set(i, sum);
    }
    let value = if mistake == "activates last" { (sum + residual).max(0.0) } else { sum.max(0.0) + residual };
    p.out.set(i, value);
    if lane() == 0 || mistake != "reduces in one lane" {
        let squares = Warp::reduce::<Sum>(value * value);
        if lane() == 0 {
            p.squares.set(pixel, squares);
        }
    }
}

fn attention(p: &Attention, mistake: &str) {
    let query = p.queries.get(thread_in_grid()) * rsqrt(32.0) * LOG2_E;
    let score = |token: u32| Warp::reduce::<Sum>(query * p.keys.get(token * 32 + lane()));
    let mut largest = match mistake {
        "starts from zero" => 0.0,
        "takes two passes" => (0..p.tokens).map(score).fold(f32::NEG_INFINITY, f32::max),
        _ => f32::NEG_INFINITY,
    };
    let (mut total, mut weighted) = (0.0, 0.0);
    for token in 0..p.tokens {
        let score = score(token);
        let fade = exp2(largest - largest.max(score));
        largest = largest.max(score);
        total = total * fade + exp2(score - largest);
        weighted *= if mistake == "fades only the total" { 1.0 } else { fade };
        weighted += exp2(score - largest) * p.values.get(token * 32 + lane());
    }
    p.out.set(thread_in_grid(), weighted / total);
}
