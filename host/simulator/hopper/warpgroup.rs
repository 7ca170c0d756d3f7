//! A warpgroup's instructions, and the sums that the tensor cores hold for each of its warps.

use super::{Kind, Use};
use crate::simulator::clock::{Agent, Clock, Moment};
use crate::simulator::shared::SharedMemory;
use crate::simulator::{Fault, Origin, Thread};
use gpu::arch::WARP;
use gpu::arch::hopper::WARPGROUP;
use gpu::arch::simulated::hopper::{Fragment, Multiplication, Ticket, WarpgroupInstruction};

const WARPS: usize = (WARPGROUP / WARP) as usize;

/// A warp's sums, from their first multiplication until every lane has taken its own back.
struct Held {
    ticket: Ticket,
    /// Each lane's, in turn.
    fragments: Vec<Fragment>,
    /// The last multiplication into them.
    last: Option<Use>,
    lanes_to_serve: u32,
}

#[derive(Default)]
struct TensorCores {
    /// How many of the warpgroup's instructions the warp has executed.
    executed: usize,
    /// How many of its lanes have reached the next, and their parts of its left operand.
    lanes: u32,
    a: [[u32; 4]; WARP as usize],
    /// How many groups are closed, and whether the next is open.
    groups: u32,
    open: bool,
    held: Vec<Held>,
    tickets: u16,
}

/// Its warps need not keep in step, but must all execute the same instructions.
#[derive(Default)]
pub struct Warpgroup {
    /// The instructions so far, each with the first thread to reach it.
    program: Vec<(WarpgroupInstruction, Origin)>,
    warps: [TensorCores; WARPS],
}

/// Which of its warpgroup's warps a thread is in, and its lane there.
fn place(thread: Thread) -> (usize, usize) {
    ((thread.index % WARPGROUP / WARP) as usize, (thread.index % WARP) as usize)
}

impl Warpgroup {
    /// One lane reaches `instruction`, which the last of its warp executes. Returns the use that this starts.
    pub fn reach(
        &mut self,
        clock: &mut Clock,
        shared: &SharedMemory,
        origin: Origin,
        instruction: WarpgroupInstruction,
        a: [u32; 4],
    ) -> Result<Option<Use>, String> {
        let (warp, lane) = place(origin.thread);
        let cores = &mut self.warps[warp];
        match self.program.get(cores.executed) {
            None => self.program.push((instruction, origin)),
            Some(&(expected, first)) if expected != instruction || first.site != origin.site => {
                let first = first.seen_from(origin.thread);
                return Err(format!(
                    "a warpgroup's threads must agree, but the instruction of {first} or its operands differ from those"
                ));
            }
            Some(_) => {}
        }
        (cores.a[lane], cores.lanes) = (a, (cores.lanes + 1) % WARP);
        if cores.lanes > 0 {
            return Ok(None);
        }
        cores.executed += 1;
        let agent = Agent::TensorCores(clock.warp());
        match instruction {
            WarpgroupInstruction::Begin => cores.open = true,
            WarpgroupInstruction::Multiply(multiplication) => {
                let this = Use { kind: Kind::Multiply, origin, end: Moment(agent, cores.groups) };
                return cores.multiply(clock, shared, multiplication, this).map(|()| Some(this));
            }
            WarpgroupInstruction::Commit => (cores.groups, cores.open) = (cores.groups + 1, false),
            WarpgroupInstruction::Wait(pending) if pending < cores.groups => {
                clock.known_mut().add(Moment(agent, cores.groups - 1 - pending));
            }
            WarpgroupInstruction::Wait(_) | WarpgroupInstruction::SetRegisters(_) => {}
        }
        Ok(None)
    }

    pub fn hand_over(&mut self, thread: Thread, sums: &[Fragment]) -> Ticket {
        let (warp, lane) = place(thread);
        let TensorCores { held, tickets, .. } = &mut self.warps[warp];
        let len = WARP as usize * sums.len();
        if held.last().is_none_or(|newest| newest.last.is_some() || newest.fragments.len() != len) {
            *tickets = tickets.wrapping_add(1);
            held.push(Held {
                ticket: Ticket(*tickets),
                fragments: vec![[0.0; 4]; len],
                last: None,
                lanes_to_serve: WARP,
            });
        }
        let newest = held.last_mut().expect("there is one by now");
        newest.fragments[lane * sums.len()..][..sums.len()].copy_from_slice(sums);
        newest.ticket
    }

    pub fn take_back(
        &mut self,
        clock: &Clock,
        thread: Thread,
        ticket: Ticket,
        sums: &mut [Fragment],
    ) -> Result<(), String> {
        let (warp, lane) = place(thread);
        let cores = &mut self.warps[warp];
        let held = cores.find(ticket)?;
        if let Some(last) = held.last.filter(|last| !last.is_over(clock, thread)) {
            return Err(format!("sums, {}, are pinned", last.unawaited(thread)));
        }
        sums.copy_from_slice(&held.fragments[lane * sums.len()..][..sums.len()]);
        held.lanes_to_serve -= 1;
        cores.held.retain(|held| held.lanes_to_serve > 0);
        Ok(())
    }

    /// Checks that no warp has left an instruction out.
    pub fn end(&self) -> Result<(), Fault> {
        for (warp, cores) in (0..).zip(&self.warps) {
            if let Some(&(_, Origin { thread: first, site })) = self.program.get(cores.executed) {
                let thread = Thread { index: first.index - first.index % WARPGROUP + warp * WARP, ..first };
                let cause = format!(
                    "never reaches the warpgroup instruction at {site}, which thread {} does",
                    first.index
                );
                return Err(Fault { thread, cause });
            }
        }
        Ok(())
    }
}

impl TensorCores {
    /// The results are worked out at once, as nothing may change the operands or see the sums before the wait.
    fn multiply(
        &mut self,
        clock: &Clock,
        shared: &SharedMemory,
        what: Multiplication,
        this: Use,
    ) -> Result<(), String> {
        if !self.open {
            return Err("with no begin_multiplies since the last group, there is a wgmma".into());
        }
        let (warp, a) = (place(this.origin.thread).0 as u32, self.a);
        what.reads(warp).try_for_each(|bytes| shared.note_rows(clock, bytes, this))?;
        let held = self.find(what.sums)?;
        held.last = Some(this);
        what.apply(warp, shared.packets(), &a, &mut held.fragments);
        Ok(())
    }

    fn find(&mut self, ticket: Ticket) -> Result<&mut Held, String> {
        let held = self.held.iter_mut().find(|held| held.ticket == ticket);
        held.ok_or_else(|| {
            "sums were copied after their wgmma, and before its wait and pin. They are used".into()
        })
    }
}
