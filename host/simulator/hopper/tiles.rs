//! The search for races with TMA and wgmma, which use shared memory in whole rows of 128 bytes.

use super::{Kind, Use};
use crate::simulator::clock::{Clock, Moment};
use gpu::arch::WARP;
use gpu::arch::simulated::hopper::ROW_BYTES;
use std::ops::Range;

/// Each agent's last uses of a row, since TMA last filled it.
#[derive(Clone, Default)]
struct Row {
    reads: Vec<Use>,
    writes: Vec<Use>,
    /// The threads that wrote to it, and have not published that. A warp's share an entry, with a bit each.
    unpublished: Vec<(Use, u32)>,
}

/// The uses of one block's shared memory.
pub struct Tiles {
    rows: Vec<Row>,
    /// For each thread, the rows in which it is among the `unpublished`.
    written: Vec<Vec<usize>>,
}

impl Tiles {
    pub fn new(threads: u32) -> Self {
        Self { rows: Vec::new(), written: vec![Vec::new(); threads as usize] }
    }

    pub fn clear(&mut self) {
        self.rows.clear();
        self.written.iter_mut().for_each(Vec::clear);
    }

    /// Notes a use of `bytes`, or says how it races. Two plain accesses are left to their `History`.
    pub fn note(&mut self, clock: &Clock, bytes: Range<u32>, this: Use) -> Result<(), String> {
        let rows = (bytes.start / ROW_BYTES) as usize..bytes.end.div_ceil(ROW_BYTES) as usize;
        if self.rows.len() < rows.end {
            self.rows.resize(rows.end, Row::default());
        }
        let (thread, writes) = (this.origin.thread, matches!(this.kind, Kind::Write | Kind::Copy));
        for index in rows {
            let (row, byte) = (&mut self.rows[index], bytes.start.max(index as u32 * ROW_BYTES));
            let races = |earlier: &&Use| {
                (this.kind.is_asynchronous() || earlier.kind.is_asynchronous())
                    && !earlier.is_over(clock, thread)
            };
            let reads = if writes { &row.reads[..] } else { &[] };
            if let Some(earlier) = row.writes.iter().find(races).or_else(|| reads.iter().find(races)) {
                return Err(format!(
                    "race: shared byte {byte}, {}, is {}",
                    earlier.unawaited(thread),
                    this.kind.done()
                ));
            }
            match this.kind {
                Kind::Multiply if row.writes.is_empty() => {
                    return Err(format!(
                        "shared byte {byte}, with no wait for anything to fill it, is read by wgmma"
                    ));
                }
                Kind::Multiply if !row.unpublished.is_empty() => {
                    let write = row.unpublished[0].0.origin.seen_from(thread);
                    return Err(format!(
                        "shared byte {byte}, with no publish_shared since it was written by {write}, is read by wgmma"
                    ));
                }
                Kind::Copy => {
                    row.reads.clear();
                    row.writes.clear();
                    row.unpublished.clear();
                }
                Kind::Write if row.add_unpublished(this) => self.written[thread.index as usize].push(index),
                _ => {}
            }
            this.record(if writes { &mut row.writes } else { &mut row.reads });
        }
        Ok(())
    }

    /// Publishes what `thread` has written. For wgmma, those writes have happened only `now`.
    pub fn publish(&mut self, thread: u32, now: Moment) {
        for index in self.written[thread as usize].drain(..) {
            let Row { writes, unpublished, .. } = &mut self.rows[index];
            for (write, lanes) in unpublished.iter_mut().filter(|(write, _)| write.end.0 == now.0) {
                *lanes &= !(1 << (thread % WARP));
                // A report should name a thread that is at fault.
                write.origin.thread.index = thread - thread % WARP + lanes.trailing_zeros();
            }
            unpublished.retain(|&(_, lanes)| lanes != 0);
            writes.iter_mut().filter(|write| write.end.0 == now.0).for_each(|write| write.end = now);
        }
    }
}

impl Row {
    /// Returns whether its thread is new among them.
    fn add_unpublished(&mut self, write: Use) -> bool {
        let lane = 1 << (write.origin.thread.index % WARP);
        match self.unpublished.iter_mut().find(|(earlier, _)| earlier.end.0 == write.end.0) {
            Some((_, lanes)) => std::mem::replace(lanes, *lanes | lane) & lane == 0,
            None => {
                self.unpublished.push((write, lane));
                true
            }
        }
    }
}
