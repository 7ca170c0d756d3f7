//! Sectors and bank conflicts, against counts that follow from the hardware's rules.

use super::{Buffers, grid, launch};
use crate::simulator::{GlobalTraffic, SharedTraffic, Traffic, count_traffic};
use gpu::arch::*;
use gpu::element::{Half, Packet};
use gpu::shared;

fn count(blocks: u32, threads: u32, body: fn(&Buffers)) -> Traffic {
    let (result, traffic) = count_traffic(|| launch(grid(blocks, threads), body));
    result.unwrap();
    traffic
}

/// One warp's requests, sectors and bytes.
fn global_loads(body: fn(&Buffers)) -> [u64; 3] {
    let GlobalTraffic { requests, sectors, bytes } = count(1, 32, body).global_loads;
    [requests, sectors, bytes]
}

/// The conflicts of one load of a `V`, at the byte that `address` gives for each lane.
fn conflicts<V: Copy>(address: fn(u32) -> u32) -> u64 {
    thread_local!(static ADDRESS: std::cell::Cell<fn(u32) -> u32> = const { std::cell::Cell::new(|_| 0) });
    ADDRESS.set(address);
    let loads = count(1, 32, |_| _ = shared![u8; 8192].load::<V>(ADDRESS.get()(lane()))).shared_loads;
    assert_eq!(loads.requests, 1);
    loads.conflicts
}

#[test]
fn a_request_costs_the_sectors_that_it_touches() {
    assert_eq!(global_loads(|p| _ = p.out.get(lane())), [1, 4, 128]);
    assert_eq!(global_loads(|p| _ = p.out.get(31 - lane())), [1, 4, 128]);
    assert_eq!(global_loads(|p| _ = p.out.get(lane() + 1)), [1, 5, 128]);
    assert_eq!(global_loads(|p| _ = p.out.get(lane() * 2)), [1, 8, 128]);
    assert_eq!(global_loads(|p| _ = p.out.get(7)), [1, 1, 128]);
    assert_eq!(global_loads(|p| _ = p.counting.get(lane())), [1, 2, 64]);
    assert_eq!(global_loads(|p| _ = p.counting.get(lane() * 16)), [1, 32, 64]);
}

#[test]
fn a_value_takes_an_instruction_for_each_aligned_part() {
    assert_eq!(global_loads(|p| _ = p.out.load::<Packet>(lane() * 4)), [1, 16, 512]);
    assert_eq!(global_loads(|p| _ = p.out.load::<[f32; 4]>(lane() * 4)), [4, 64, 512]);
}

#[test]
fn each_branch_and_each_turn_of_a_loop_is_a_request() {
    assert_eq!(
        global_loads(|p| _ = if lane() < 8 { p.out.get(lane()) } else { -p.out.get(lane()) }),
        [2, 4, 128]
    );
    // Two whole turns, and one of 6 lanes.
    assert_eq!(global_loads(|p| (lane()..70).step_by(32).for_each(|i| _ = p.out.get(i))), [3, 9, 280]);
    // The two halves pass the same place, but with a meeting between them.
    let in_turn = |p: &Buffers| {
        for half in 0..2 {
            if lane() / 16 == half {
                p.out.get(0);
            }
            sync_warp();
        }
    };
    assert_eq!(global_loads(in_turn), [2, 2, 128]);
}

#[test]
fn words_conflict_when_they_share_a_bank() {
    assert_eq!(conflicts::<f32>(|lane| 4 * lane), 0);
    assert_eq!(conflicts::<f32>(|lane| 4 * 2 * lane), 1);
    assert_eq!(conflicts::<f32>(|lane| 4 * 32 * lane), 31);
    assert_eq!(conflicts::<f32>(|lane| 4 * 33 * lane), 0);
    // The longest queue counts: bank 0 has three words, and bank 1 two.
    assert_eq!(conflicts::<f32>(|lane| 4 * [0, 32, 64, 1, 33][lane as usize % 5]), 2);
}

#[test]
fn lanes_that_want_one_word_share_it() {
    assert_eq!(conflicts::<f32>(|_| 0), 0);
    assert_eq!(conflicts::<f32>(|lane| 4 * 32 * (lane / 16)), 1);
    assert_eq!(conflicts::<u8>(|lane| lane), 0);
    assert_eq!(conflicts::<Half>(|lane| 64 * lane), 15);
}

#[test]
fn wide_accesses_go_by_half_and_quarter_warps() {
    assert_eq!(conflicts::<u64>(|lane| 8 * lane), 0);
    assert_eq!(conflicts::<u64>(|lane| 16 * lane), 2);
    assert_eq!(conflicts::<Packet>(|lane| 16 * lane), 0);
    assert_eq!(conflicts::<Packet>(|lane| 128 * lane), 4 * 7);
    assert_eq!(conflicts::<Packet>(|lane| 144 * lane), 0);
}

#[test]
fn a_copy_is_a_load_and_a_store_and_ldmatrix_a_load() {
    let traffic = count(1, 32, |p| {
        let tile = shared![Half; 512];
        copy_async(tile.at(lane() * 8), p.counting.at(lane() * 8), true);
        commit_copies();
        wait_copies::<0>();
        sync_warp();
        load_matrices(tile.at(lane() * 16));
    });
    let expected = "global loads:  1 request, 16 sectors for 512 bytes\n\
                    global stores: 0 requests, 0 sectors for 0 bytes\n\
                    shared loads:  1 request, 4 bank conflicts\n\
                    shared stores: 1 request, 0 bank conflicts";
    assert_eq!(traffic.to_string(), expected);
}

#[test]
fn all_blocks_and_launches_inside_the_call_add_up() {
    let body = |p: &Buffers| {
        p.out.set(block_index() * 40 + thread_index(), 0.0);
        shared![f32; 80].set(2 * thread_index(), 0.0);
        p.out.cast::<u32>().atomic_or(4000, 1);
    };
    // Each block has a warp of 32 lanes and one of 8.
    let of_blocks = |blocks: u64| Traffic {
        global_stores: GlobalTraffic { requests: 2 * blocks, sectors: 5 * blocks, bytes: 160 * blocks },
        shared_stores: SharedTraffic { requests: 2 * blocks, conflicts: blocks },
        ..Traffic::default()
    };
    launch(grid(100, 40), body).unwrap();
    let (inner, outer) = count_traffic(|| {
        launch(grid(30, 40), body).unwrap();
        count(100, 40, body)
    });
    assert_eq!((inner, outer), (of_blocks(100), of_blocks(130)));
}
