//! A small pipeline of TMA, `mbarrier` and wgmma, and each way to get its waiting wrong.

use super::Memory;
use crate::Result;
use crate::simulator::{Dimensions, run};
use Mistake::*;
use gpu::arch::hopper::*;
use gpu::arch::simulated::hopper::Tensor;
use gpu::arch::*;
use gpu::element::{Element, Half, Packet};
use gpu::kernel::{Kernel, Module};
use gpu::shared;
use gpu::view::Global;
use half::f16;

const STEPS: u32 = 3;
/// The matrix's shape. Its rows end within the last step, and within the second block's 64.
const ROWS: u32 = 100;
const DEPTH: u32 = 64 * STEPS - 24;
/// The producer, which follows a warpgroup of consumers.
const PRODUCER: u32 = WARPGROUP;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mistake {
    NoWaitForInit,
    NoWaitForPreviousKernel,
    NoWaitUntilEmpty,
    NoWaitUntilFull,
    NoWaitForPeer,
    NoWaitBeforeRelease,
    NoWaitBeforeEnd,
    NoWaitBeforePin,
    NoBegin,
    NoCommit,
    NoPin,
    NoPublish,
    LatePublish,
    ScaleBeforePin,
    OverwriteBeforeWait,
    MoreBytesExpected,
    FewerBytesExpected,
    OneWarpDiffers,
    OneWarpLeaves,
}

struct Probe {
    /// The matrix, in boxes of 64 rows and of 8.
    tall: TensorMap,
    short: TensorMap,
    matrix: Global<Half>,
    /// 64 x 16 for each block.
    out: Global<f32>,
    mistake: Option<Mistake>,
}

impl Probe {
    fn makes(&self, mistake: Mistake) -> bool {
        self.mistake == Some(mistake)
    }

    fn write(&self, sums: &Sums<2>) {
        for i in 0..8 {
            let (row, column) =
                (16 * warp() + i / 2 % 2 * 8 + lane() / 4, i / 4 * 8 + lane() % 4 * 2 + i % 2);
            self.out.set((64 * block_index() + row) * 16 + column, sums[i / 4][i as usize % 4]);
        }
    }
}

/// Small integers, so that every sum is exact.
fn entry(row: u32, column: u32) -> f32 {
    if row < ROWS && column < DEPTH {
        ((row * row + 3 * column + row * column) % 23) as f32 - 11.0
    } else {
        0.0
    }
}

/// The number of clusters seeds the order in which their warps run.
fn launch(clusters: u32, threads: u32, mistake: Option<Mistake>, body: fn(&Probe)) -> Result<Vec<f32>> {
    let (blocks, len) = (2 * clusters, 2 * clusters * 64 * 16);
    let (mut matrix, mut out) = (Memory::new(ROWS * DEPTH / 8), Memory::new(len / 4));
    (0..).zip(matrix.values()).for_each(|(i, value)| *value = f16::from_f32(entry(i / DEPTH, i % DEPTH)));
    let data = matrix.view();
    let map =
        |box_rows| Tensor { data, shape: [1, 1, ROWS, DEPTH], box_rows, corners: None }.encode().unwrap();
    let probe = Probe { tall: map(64), short: map(8), matrix: data, out: out.view(), mistake };
    let kernel = Kernel { name: "probe", suffix: "", module: Module::Hopper, threads, cluster: 2, run: body };
    // SAFETY: the views and the maps are of the memory above.
    unsafe { run(&kernel, Dimensions { blocks, threads, shared_bytes: 12 << 10 }, &probe) }?;
    Ok(out.values().to_vec())
}

/// What each cluster should give: 128 rows times the first 16, over `depth` columns.
fn product(depth: u32) -> Vec<f32> {
    (0..128 * 16).map(|i| (0..depth).map(|k| entry(i / 16, k) * entry(i % 16, k)).sum()).collect()
}

/// Checks that the report is the same on each run, and that under several orders of the warps it has `words`,
/// and ends at a line of this file that has `code`.
#[track_caller]
fn assert_found(threads: u32, body: fn(&Probe), mistake: Mistake, words: &str, code: &str) {
    for clusters in 1..=6 {
        let report = || launch(clusters, threads, Some(mistake), body).expect_err("it is wrong").to_string();
        let (report, again) = (report(), report());
        assert_eq!(report, again);
        assert!(
            report.starts_with("kernel probe failed: block ") && report.contains(words),
            "{mistake:?}: {report}"
        );
        let line: usize =
            report.rsplit_once("tests/hopper.rs:").unwrap().1.split(':').next().unwrap().parse().unwrap();
        let line = include_str!("hopper.rs").lines().nth(line - 1).unwrap();
        assert!(line.contains(code), "{mistake:?}: {report}, which is {line}");
    }
}

/// A ring of one stage. Each block loads its own 64 rows of `a`, and 8 rows of `b` for both.
fn pipeline(p: &Probe) {
    let (a, rank) = (shared_tiles(), block_index() % 2);
    let (b, barriers) = (a.at(64 * 64), a.at(80 * 64).cast());
    let (full, empty) = (Barrier(barriers), Barrier(barriers.at(1)));
    if thread_index() == PRODUCER {
        full.init(1);
        empty.init(if p.makes(NoWaitForPeer) { 4 } else { 8 });
    }
    if !p.makes(NoWaitForInit) {
        sync_cluster();
    }
    if !p.makes(NoWaitForPreviousKernel) {
        wait_for_previous_kernel();
    }
    if thread_index() == PRODUCER {
        let rows = 80 + u32::from(p.makes(MoreBytesExpected)) - u32::from(p.makes(FewerBytesExpected));
        for step in 0..STEPS {
            if !p.makes(NoWaitUntilEmpty) {
                empty.wait(!step & 1);
            }
            full.expect(rows * 128);
            p.tall.load(a, 64 * rank, 64 * step, full);
            p.short.multicast(b.at(8 * 64 * rank), 8 * rank, 64 * step, full, 0b11);
        }
    } else if thread_index() < WARPGROUP {
        consume(p, [a, b].map(Descriptor::new), full, empty);
    }
    if !p.makes(NoWaitBeforeEnd) {
        sync_cluster();
    }
}

fn consume(p: &Probe, [a, b]: [Descriptor; 2], full: Barrier, empty: Barrier) {
    let mut sums = unset::<2, f32>();
    for step in 0..STEPS {
        if !p.makes(NoWaitUntilFull) {
            full.wait(step & 1);
        }
        begin_multiplies();
        for k in 0..4 {
            sums.multiply(a.at(0, 16 * k), b.at(0, 16 * k), step + k > 0);
        }
        commit_multiplies();
        if p.makes(NoWaitBeforeRelease) {
            wait_multiplies::<1>();
        } else {
            wait_multiplies::<0>();
        }
        if lane() < 2 && (lane() == block_index() % 2 || !p.makes(NoWaitForPeer)) {
            empty.arrive_at(lane());
        }
    }
    wait_multiplies::<0>();
    pin(&mut sums);
    p.write(&sums);
}

#[test]
fn a_pipeline_multiplies_in_any_order() {
    assert_eq!(launch(20, 160, None, pipeline).unwrap(), product(DEPTH).repeat(20));
}

#[test]
fn each_missing_wait_of_a_pipeline_is_found() {
    let found = |mistake, words, code| assert_found(160, pipeline, mistake, words, code);
    found(NoWaitForInit, "initialis", "full");
    found(
        NoWaitForPreviousKernel,
        "thread 128: race: global memory, with no wait_for_previous_kernel",
        "p.tall.load(",
    );
    found(NoWaitUntilFull, "is read by wgmma", "sums.multiply(");
    found(NoWaitUntilEmpty, "thread 128: ", "full");
    found(NoWaitBeforeRelease, "with no wait for the wgmma by thread ", "p.tall.load(");
    found(NoWaitForPeer, "thread 128: in block ", "p.short.multicast(");
    found(NoWaitBeforeEnd, "ends with no wait for the arrival", "empty.arrive_at(");
}

#[test]
fn bytes_that_do_not_add_up_are_a_deadlock() {
    let found = |mistake, words| assert_found(160, pipeline, mistake, words, "full.wait(");
    found(MoreBytesExpected, "deadlock: it waits for an mbarrier that lacks 0 arrivals and 128 bytes");
    found(FewerBytesExpected, "has had 128 bytes more than it expects");
}

/// One multiplication of a tile that the warpgroup itself has written.
fn one_tile(p: &Probe) {
    wait_for_previous_kernel();
    let tile = shared_tiles();
    for i in (thread_index()..80 * 8).step_by(WARPGROUP as usize) {
        let row = if i / 8 < 64 { block_index() % 2 * 64 + i / 8 } else { i / 8 - 64 };
        let packet = if row < ROWS { p.matrix.load(row * DEPTH + i % 8 * 8) } else { Packet::ZERO };
        tile.store(swizzled(i / 8, i % 8), packet);
    }
    if !p.makes(LatePublish) && (thread_index() != 77 || !p.makes(NoPublish)) {
        publish_shared();
    }
    sync_block();
    if p.makes(LatePublish) {
        publish_shared();
    }
    if p.makes(OneWarpLeaves) && warp() == 2 {
        return;
    }
    let (a, mut sums) = (Descriptor::new(tile), Sums::<2>::splat([0.0; 4]));
    if !p.makes(NoBegin) {
        begin_multiplies();
    }
    sums.multiply(a, a.at(if p.makes(OneWarpDiffers) && warp() == 2 { 0 } else { 64 }, 0), true);
    if !p.makes(NoCommit) {
        commit_multiplies();
    }
    if p.makes(OverwriteBeforeWait) {
        tile.set(swizzled(16 * warp(), 0) + lane(), Half(0));
    }
    if !p.makes(NoWaitBeforePin) {
        wait_multiplies::<0>();
    }
    if p.makes(ScaleBeforePin) {
        sums.0.as_flattened_mut().iter_mut().for_each(|sum| *sum *= 2.0);
    }
    if !p.makes(NoPin) {
        pin(&mut sums);
    }
    p.write(&sums);
}

#[test]
fn sums_arrive_only_with_their_wait_and_pin() {
    assert_eq!(launch(1, 128, None, one_tile).unwrap(), product(16));
    assert!(launch(1, 128, Some(NoPin), one_tile).unwrap().iter().all(|sum| sum.is_nan()));
    let found = |mistake, words, code| assert_found(128, one_tile, mistake, words, code);
    found(NoWaitBeforePin, "sums, with no wait for the wgmma by thread ", "pin(&mut sums)");
    found(NoCommit, "sums, with no wait for the wgmma by thread ", "pin(&mut sums)");
    found(ScaleBeforePin, "sums were changed", "pin(&mut sums)");
    found(NoBegin, "with no begin_multiplies", "sums.multiply(");
    found(OverwriteBeforeWait, "with no wait for the wgmma by thread ", "tile.set(");
}

#[test]
fn wgmma_reads_only_what_was_published_before_the_barrier() {
    assert_found(
        128,
        one_tile,
        NoPublish,
        "no publish_shared since it was written by thread 77 ",
        "sums.multiply(",
    );
    assert_found(128, one_tile, LatePublish, "is read by wgmma", "sums.multiply(");
}

#[test]
fn the_warps_of_a_warpgroup_must_agree() {
    assert_found(128, one_tile, OneWarpDiffers, "a warpgroup's threads must agree", "sums.multiply(");
    assert_found(
        128,
        one_tile,
        OneWarpLeaves,
        "thread 64: never reaches the warpgroup",
        "begin_multiplies()",
    );
    let report = launch(1, 96, None, |_| begin_multiplies()).unwrap_err().to_string();
    assert!(report.contains("fewer than 128 threads"), "{report}");
}

/// Warp 1 reads a tile from TMA, and hands it on through warp 2 to warp 0.
fn relay(p: &Probe) {
    let (tile, passed, barriers) = (shared_tiles(), shared![f32; 32], shared![u64; 3]);
    let [loaded, first, second] = [0, 1, 2].map(|i| Barrier(barriers.at(i)));
    if thread_index() == 0 {
        loaded.init(1);
        first.init(WARP);
        second.init(1);
    }
    sync_block();
    wait_for_previous_kernel();
    if thread_index() == 0 {
        loaded.expect(8 * 128);
        p.short.load(tile, 96, 8, loaded);
    }
    sync_block();
    match warp() {
        1 => {
            if !p.makes(NoWaitUntilFull) {
                loaded.wait(0);
            }
            passed.set(lane(), tile.get(swizzled(lane() / 4, lane() % 4) + 5).to_f32());
            first.arrive();
        }
        2 if lane() == 0 => {
            if !p.makes(NoWaitForPeer) {
                first.wait(0);
            }
            second.arrive();
        }
        2 => {}
        _ => {
            second.wait(0);
            p.out.set(block_index() * WARP + lane(), passed.get(lane()));
        }
    }
}

#[test]
fn an_mbarrier_orders_plain_accesses_only_for_those_who_wait() {
    let expected: Vec<f32> = (0..WARP).map(|lane| entry(96 + lane / 4, 8 + lane % 4 * 8 + 5)).collect();
    assert_eq!(launch(10, 96, None, relay).unwrap()[..20 * 32], expected.repeat(20));
    assert_found(96, relay, NoWaitUntilFull, "with no wait for the TMA copy by thread 0 ", "tile.get(");
    assert_found(96, relay, NoWaitForPeer, "race: shared byte", "passed.");
}

#[test]
fn misuse_of_an_instruction_is_refused() {
    fn barrier() -> Barrier {
        wait_for_previous_kernel();
        let barrier = Barrier(shared![u64; 1]);
        barrier.init(1);
        sync_cluster();
        barrier
    }
    let refused = |words: &str, body: fn(&Probe)| {
        let report = launch(1, 1, None, body).expect_err(words).to_string();
        assert!(report.contains(words) && report.contains("tests/hopper.rs"), "{report}");
    };
    refused("out-of-bounds shared", |p| p.tall.load(shared_tiles().at(33 * 64), 0, 0, barrier()));
    refused("no multiple of 128", |p| p.short.load(shared_tiles().at(8), 0, 0, barrier()));
    refused("no multiple of 8", |p| p.short.load(shared_tiles(), 0, 4, barrier()));
    refused("not encoded in im2col mode", |p| {
        p.short.load_taps(shared_tiles(), [0; 3], [0; 2], 0, barrier())
    });
    refused("not encoded in tiled mode", |_| TensorMap([0; 16]).load(shared_tiles(), 0, 0, barrier()));
    refused("ends with no wait for the TMA copy", |p| p.short.load(shared_tiles(), 0, 0, barrier()));
    refused("has no block 2", |_| barrier().arrive_at(2));
    refused("and is so again", |_| barrier().init(1));
    refused("with no wait for its last phase", |_| [barrier(); 2].into_iter().for_each(|same| same.arrive()));
    refused("lacks 1 arrival", |_| barrier().wait(0));
    refused("does not fit in a row", |_| {
        let tile = Descriptor::new(shared_tiles().at(56));
        unset::<2, f32>().multiply(tile, tile, false);
    });
    refused("never reaches the cluster's barrier", |_| (0..block_index()).for_each(|_| sync_cluster()));
    super::assert_fault(super::two_warps(), &["not in the hopper module"], |_| publish_shared());
}
