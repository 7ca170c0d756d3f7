//! The warps that multiply, and write the results out.

use super::results::Results;
use super::{Pipeline, Shape, STEP};
use crate::arch::hopper::{self, Descriptor, Multiply, Sums};
use crate::epilogue::factors::{Factors, Fetched};
use crate::epilogue::warp::{Spot, WarpEpilogue};
use crate::ring::Ring;
use crate::tensor_cores::Format;

/// A warpgroup's way through the steps of one tile.
struct Steps<'a, F: Format, const FRAGMENTS: usize> {
    sums: Sums<FRAGMENTS, F::Sum>,
    shape: Shape,
    ring: &'a mut Ring,
    /// The warpgroup's first row within the tile.
    first_row: u32,
    /// How many steps there are, and the number of the one to start next.
    count: u32,
    next: u32,
}

impl<'a, F: Format, const FRAGMENTS: usize> Steps<'a, F, FRAGMENTS>
where
    Sums<FRAGMENTS, F::Sum>: Multiply<F>,
{
    #[inline(always)]
    fn new(shape: Shape, ring: &'a mut Ring, warp: u32, count: u32) -> Self {
        Self { sums: hopper::unset(), shape, ring, first_row: warp / 4 * 64, count, next: 0 }
    }

    /// Starts the next step, and returns while the tensor cores work on it.
    #[inline(always)]
    fn start_next(&mut self) {
        self.ring.wait_until_full();
        let [a, b] = self.shape.operands(*self.ring);
        let (a, b) = (Descriptor::new(a).cast::<F>().at(self.first_row, 0), Descriptor::new(b).cast::<F>());
        hopper::begin_multiplies();
        // Until this is inlined, a count of `self.shape.taps` would leave 32 copies, which take minutes to compile.
        unroll!(for tap in 0..Shape::THREE_TAPS.taps {
            if tap < self.shape.taps {
                let (a, b) = (a.at(tap, 0), b.at(tap * self.shape.columns, 0));
                unroll!(for k in 0..STEP / 16 {
                    self.sums.multiply(a.at(0, 16 * k), b.at(0, 16 * k), tap + k > 0 || self.next > 0);
                });
            }
        });
        hopper::commit_multiplies();
        hopper::wait_multiplies::<1>();
        if self.next > 0 {
            self.ring.release_previous();
        }
        self.ring.advance();
        self.next += 1;
    }

    /// Starts a step for the warp's `turn` of other work. If it has more `turns` than steps, they are spread out.
    #[inline(always)]
    fn keep_busy(&mut self, turn: u32, turns: u32) {
        if self.next * turns < (turn + 1) * self.count {
            self.start_next();
        }
    }

    /// Runs the remaining steps, and waits for the sums.
    #[inline(always)]
    fn finish(mut self) -> Sums<FRAGMENTS, F::Sum> {
        while self.next < self.count {
            self.start_next();
        }
        hopper::wait_multiplies::<0>();
        self.ring.release_previous();
        hopper::pin(&mut self.sums);
        self.sums
    }
}

/// The work of consumer warp number `warp`. It writes each tile out while the next one is multiplied.
#[inline(always)]
pub fn consume<A, F: Format, const FRAGMENTS: usize>(
    p: &Pipeline<A>,
    shape: Shape,
    mut ring: Ring,
    warp: u32,
    out: WarpEpilogue<F>,
) where
    Sums<FRAGMENTS, F::Sum>: Multiply<F>,
{
    let mut previous = None::<Results<FRAGMENTS>>;
    for (row, column) in p.schedule.tiles(shape) {
        let mut spot = Spot::new(row + 16 * warp, column, p.epilogue.columns);
        if shape.is_trimmed() {
            spot.bottom = row + p.schedule.height(shape);
        }
        let mut steps = Steps::<F, FRAGMENTS>::new(shape, &mut ring, warp, p.steps);
        let mut fetched = None;
        if let Some(results) = &previous {
            // The last turn is for this tile's scales and biases.
            let turns = Results::<FRAGMENTS>::TURNS + 1;
            results.write_in_turns(
                out,
                #[inline(always)]
                |turn| {
                    steps.keep_busy(turn, turns);
                    // They are asked for halfway, when the results that have left have made room for them.
                    if turn + 1 == turns / 2 && out.form().fetches_early() {
                        fetched = Some(Fetched::new(&p.epilogue, spot, shape.columns));
                    }
                },
            );
            steps.keep_busy(turns - 1, turns);
        }
        let fetched = fetched.unwrap_or_else(|| Fetched::new(&p.epilogue, spot, shape.columns));
        let Factors { biases, scales } = fetched.arrive(p.epilogue.norm);
        out.share(biases, shape.columns);
        previous = Some(Results::new(out, spot, &steps.finish(), scales.0));
    }
    if let Some(results) = &previous {
        results.write(out);
    }
}
