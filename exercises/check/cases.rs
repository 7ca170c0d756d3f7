//! Each exercise's cases, hints and limits. The right answers are plain loops in f64.
//!
//! Cases go from the easiest to the most awkward. The last has round sizes, since the limits are held against it.

use super::limits::Limit::{Loads, NoBankConflicts, NoSharedMemory, SomeSharedMemory, Stores};
use super::rig::{Checked, Rig};
use crate::parameters::{Add, Attention, Conv, HalfMatmul, LayerNorm, Matmul, Matrix, Vector};
use ferroclip::cuda::{Grid, f16};
use ferroclip::unstable::reference::{self, ConvAxis};

pub fn grid_stride(rig: &mut Rig<Add>) -> Checked {
    rig.hints = &[
        ("never written", "Each thread must go on to further elements, one whole grid apart."),
        ("race", "Two threads took one element. The step is the number of blocks times the threads in each."),
    ];
    for len in [100, 3000, 2048] {
        let (a, b) = (rig.arrays.input(len)?, rig.arrays.input(len)?);
        let out = rig.arrays.output("out", &[len], a.values.iter().zip(&b.values).map(|(a, b)| a + b))?;
        rig.run(format!("{len} elements"), Grid::new(2, 256), Add { a: a.view, b: b.view, out, len })?;
    }
    Ok(())
}

pub fn overrun(rig: &mut Rig<Vector>) -> Checked {
    rig.hints = &[
        ("out-of-bounds", "Does the test on that line guard the index that is read?"),
        ("out[", "The first and the last element have an answer too, in which the missing neighbour is 0."),
    ];
    for len in [1000, 1, 512] {
        let x = rig.arrays.input(len)?;
        let padded = [&[0.0], &x.values[..], &[0.0]].concat();
        let out = rig.arrays.output("out", &[len], padded.windows(3).map(|three| three.iter().sum()))?;
        rig.run(
            format!("{len} elements"),
            Grid::new(len.div_ceil(256), 256),
            Vector { x: x.view, out, len },
        )?;
    }
    Ok(())
}

pub fn coalescing(rig: &mut Rig<Matrix>) -> Checked {
    rig.hints = &[
        ("never written", "There are only 128 threads, so each must loop."),
        (", not ", "Element `i` is in row `i / p.columns`."),
    ];
    for (rows, columns) in [(3, 5), (150, 37), (128, 64)] {
        let x = rig.arrays.input(rows * columns)?;
        let scaled = x.values.iter().zip(0..).map(|(x, i)| x * f64::from(i / columns + 1));
        let out = rig.arrays.output("out", &[rows, columns], scaled)?;
        rig.run(shape(rows, columns), Grid::new(2, 64), Matrix { x: x.view, out, rows, columns })?;
    }
    rig.demand(&[Loads(128 * 64), Stores(128 * 64)])
}

pub fn race(rig: &mut Rig<Vector>) -> Checked {
    rig.hints =
        &[("race: shared", "What may a slow thread still be doing when a quick one begins the next run?")];
    for len in [200, 1000, 1024] {
        let x = rig.arrays.input(len)?;
        let out = rig.arrays.output(
            "out",
            &[len],
            x.values.chunks(128).flat_map(|run| run.iter().rev().copied()),
        )?;
        rig.run(format!("{len} elements"), Grid::new(2, 128), Vector { x: x.view, out, len })?;
    }
    Ok(())
}

pub fn transpose(rig: &mut Rig<Matrix>) -> Checked {
    const EDGES: &str =
        "A tile of `out` starts at row `left` and column `top`. Test the element that is stored.";
    rig.hints = &[
        (
            "not coalesced",
            "Lanes must go along a row of `x`, and then along a row of `out`: turn the tile in between.",
        ),
        ("out-of-bounds global", EDGES),
        ("race: global", EDGES),
        ("never written", EDGES),
        ("is NaN", EDGES),
        (
            ", not ",
            "Write the shared tile at `[y, x]`, and read it at `[x, y]`. A row of `out` is `p.rows` long.",
        ),
        ("out-of-bounds shared", "With padding, the array is longer too: 32 times the length of a row."),
    ];
    for (rows, columns) in [(32, 32), (40, 70), (64, 96)] {
        let x = rig.arrays.input(rows * columns)?;
        let turned = reference::transpose(&x.values, rows as usize, columns as usize);
        let out = rig.arrays.output("out", &[columns, rows], turned)?;
        let grid = Grid::new(rows.div_ceil(32) * columns.div_ceil(32), 1024);
        rig.run(shape(rows, columns), grid, Matrix { x: x.view, out, rows, columns })?;
    }
    rig.demand(&[Loads(64 * 96), Stores(64 * 96), NoBankConflicts])
}

pub fn warp_sum(rig: &mut Rig<Matrix>) -> Checked {
    rig.hints = &[
        ("race: global", "All 32 lanes have the sum, but only one may write it."),
        ("never reaches", "A lane with no element must still shuffle, with a sum of 0."),
        ("out-of-bounds", "A warp with no row must do nothing, and no lane may go past its row's end."),
        (", not ", "Each lane adds every 32nd element. Then five shuffles, with masks 1, 2, 4, 8 and 16."),
    ];
    for (rows, columns) in [(4, 32), (6, 5), (3, 100), (8, 256)] {
        sum_rows(rig, rows, columns, Grid::new(rows.div_ceil(4), 128))?;
    }
    rig.demand(&[Loads(8 * 256), NoSharedMemory])
}

pub fn block_sum(rig: &mut Rig<Matrix>) -> Checked {
    rig.hints = &[
        (
            "race: shared",
            "One lane of each warp writes its own element, and a `sync_block()` comes before the reads.",
        ),
        ("race: global", "Only one thread of the block may write the sum."),
        (
            "out-of-bounds shared",
            "The array has an element for each of the 8 warps, and none for lanes 8 to 31.",
        ),
        ("is NaN", "Shared memory starts as NaNs: read only the elements that a warp has written."),
        (", not ", "Each thread adds every 256th element, and the sums of all 8 warps count."),
        ("no shared memory", "Give all 8 warps a share of the row."),
    ];
    for (rows, columns) in [(2, 256), (3, 5), (2, 700), (4, 1024)] {
        sum_rows(rig, rows, columns, Grid::new(rows, 256))?;
    }
    rig.demand(&[Loads(4 * 1024), SomeSharedMemory])
}

fn sum_rows(rig: &mut Rig<Matrix>, rows: u32, columns: u32, grid: Grid) -> Checked {
    let x = rig.arrays.input(rows * columns)?;
    let out =
        rig.arrays.output("out", &[rows], x.values.chunks(columns as usize).map(|row| row.iter().sum()))?;
    rig.run(shape(rows, columns), grid, Matrix { x: x.view, out, rows, columns })
}

pub fn prefix_sum(rig: &mut Rig<Matrix<u32>>) -> Checked {
    rig.hints = &[
        ("out[0, 0] is never", "The first element's answer is 0."),
        (
            "out[0, 0] is",
            "Nothing comes before the first element. Leave out your own, and what no earlier lane sent.",
        ),
        ("out[0, 32] is", "The second warp starts from the first one's total, which its last lane has."),
        (
            ", not ",
            "Shuffle the running sum, by 1, 2, 4, 8 and 16. Then add the totals of all earlier warps.",
        ),
        ("its loads", "Load only your own element, and get the others' by shuffles."),
    ];
    for (rows, columns) in [(1, 32), (2, 100), (3, 1), (4, 256)] {
        let x = rig.arrays.input_of(rows * columns, |x| (5.0 * x + 6.0) as u32)?;
        let before = |i: usize| x.values[i - i % columns as usize..i].iter().fold(0.0, |sum, x| sum + x);
        let out = rig.arrays.output("out", &[rows, columns], (0..x.values.len()).map(before))?;
        rig.run(shape(rows, columns), Grid::new(rows, 256), Matrix { x: x.view, out, rows, columns })?;
    }
    rig.demand(&[Loads(4 * 256)])
}

pub fn softmax(rig: &mut Rig<Matrix>) -> Checked {
    rig.hints = &[
        ("never reaches", "A thread with no column must still reduce: 0 for a sum, and -inf for a maximum."),
        (
            "near 1000",
            "`exp` overflows from 89 on. Subtract the row's maximum first, which changes no answer.",
        ),
        (
            "near -1000",
            "Every `exp` has vanished. Does your maximum start from 0, and not `f32::NEG_INFINITY`?",
        ),
        (
            ", not ",
            "The maximum and the sum are both over the whole row, from all threads. And `exp(x)` is `exp2(x * LOG2_E)`.",
        ),
        ("its loads", "Each thread should visit only its own columns: every 128th."),
    ];
    for (columns, centre) in [(128, 0.0), (5, 0.0), (300, 0.0), (300, 1000.0), (300, -1000.0), (512, 0.0)] {
        let (rows, x) = (2, rig.arrays.input_of(2 * columns, |x| centre + 4.0 * x)?);
        let out =
            rig.arrays.output("out", &[rows, columns], reference::softmax(&x.values, columns as usize))?;
        let case = format!("rows of {columns} values near {centre}");
        rig.run(case, Grid::new(rows, 128), Matrix { x: x.view, out, rows, columns })?;
    }
    // A pass over `out` is as good as the third over `x`.
    rig.demand(&[Loads(3 * 2 * 512)])
}

pub fn layer_norm(rig: &mut Rig<LayerNorm>) -> Checked {
    rig.hints = &[
        ("never reaches", "A thread with no column must still reduce, with a sum of 0."),
        ("within 1 of 1000", "`mean(x²) - mean²` cancels here. Find the mean first, then sum `(x - mean)²`."),
        ("within 0.001 of", "The variance is tiny here: add `p.epsilon` to it, under the root."),
        (
            ", not ",
            "Divide both sums by `p.columns`, let a thread with no column add nothing to either, and end with `gamma` and `beta`.",
        ),
        ("its loads", "Each thread should visit only its own columns: every 128th."),
    ];
    let cases = [
        (128, 1.0, 0.0),
        (5, 1.0, 0.0),
        (300, 1.0, 2.0),
        (300, 1.0, 1000.0),
        (300, 0.001, 0.0),
        (512, 1.0, 0.0),
    ];
    for (columns, spread, centre) in cases {
        let (rows, epsilon) = (2, 1e-5);
        let x = rig.arrays.input_of(rows * columns, |x| centre + spread * x)?;
        let (gamma, beta) = (rig.arrays.input(columns)?, rig.arrays.input(columns)?);
        let normed = reference::layer_norm(&x.values, &gamma.values, &beta.values, f64::from(epsilon));
        let out = rig.arrays.output("out", &[rows, columns], normed)?;
        let p = LayerNorm { x: x.view, gamma: gamma.view, beta: beta.view, out, columns, epsilon };
        rig.run(format!("rows of {columns} values within {spread} of {centre}"), Grid::new(rows, 128), p)?;
    }
    // Three passes over `x`, and one each over `gamma` and `beta`.
    rig.demand(&[Loads(5 * 2 * 512)])
}

pub fn tiled_matmul(rig: &mut Rig<Matmul>) -> Checked {
    const ZEROS: &str = "Where a tile overhangs its matrix, in rows or in columns, write 0 into it.";
    rig.hints = &[
        ("repeat themselves", "Load each tile once, into shared memory, for the whole block."),
        (
            "race: shared",
            "Each step needs two barriers: after the tiles are written, and after they are read.",
        ),
        (
            "never reaches",
            "A thread outside `out` must stay in the loop: the others need its loads, and wait for it.",
        ),
        ("out-of-bounds global", ZEROS),
        ("is NaN", ZEROS),
        ("depth of 45", ZEROS),
        (
            ", not ",
            "Thread `[y, x]` copies entry `[y, x]` of each tile, and sums `a_tile[y, k] * b_tile[k, x]`.",
        ),
    ];
    for (rows, columns, depth) in [(32, 32, 32), (32, 32, 64), (33, 40, 45), (64, 32, 96)] {
        let (a, b) = (rig.arrays.input(rows * depth)?, rig.arrays.input(depth * columns)?);
        let b_turned = reference::transpose(&b.values, depth as usize, columns as usize);
        let out = rig.arrays.output(
            "out",
            &[rows, columns],
            reference::dot(&a.values, &b_turned, depth as usize),
        )?;
        let grid = Grid::new(rows.div_ceil(32) * columns.div_ceil(32), 1024);
        let p = Matmul { a: a.view, b: b.view, out, rows, columns, depth };
        rig.run(format!("{} and a depth of {depth}", shape(rows, columns)), grid, p)?;
    }
    // Two blocks, each with 32 rows of `a` and 32 columns of `b`.
    rig.demand(&[Loads(2 * 64 * 96), NoBankConflicts])
}

pub fn mma_matmul(rig: &mut Rig<HalfMatmul>) -> Checked {
    const SUMS: &str =
        "A lane's sums are in rows `lane / 4` and 8 below, at column `lane % 4 * 2` and the next.";
    rig.hints = &[
        ("misaligned", "A register's pair starts at an even column: `lane % 4 * 2`."),
        ("race: global", SUMS),
        ("never written", SUMS),
        (
            "out-of-bounds",
            "Rows of `a` and of `b` are `p.depth` long, and rows of `out` are `p.columns` long.",
        ),
        (
            "depth of 16",
            "The blocks of `a` go top left, bottom left, top right, bottom right: down first. The sums go across first: `sums[1]` is beside `sums[0]`.",
        ),
        (", not ", "Each step is 16 further along the rows of `a` and `b`, which start at `top` and `left`."),
        ("its loads", "A lane should load only its own fragments, and leave the products to `mma`."),
    ];
    for (rows, columns, depth) in [(16, 8, 16), (16, 8, 48), (32, 24, 64)] {
        let a = rig.arrays.input_of(rows * depth, f16::from_f32)?;
        let b = rig.arrays.input_of(columns * depth, f16::from_f32)?;
        let out = rig.arrays.output(
            "out",
            &[rows, columns],
            reference::dot(&a.values, &b.values, depth as usize),
        )?;
        let p = HalfMatmul { a: a.view, b: b.view, out, columns, depth };
        rig.run(
            format!("{} and a depth of {depth}", shape(rows, columns)),
            Grid::new(rows / 16 * columns / 8, 32),
            p,
        )?;
    }
    // Six warps, each with 16 + 8 rows of 32 pairs. A row of an 8x8 block is half a sector, which doubles that.
    rig.demand(&[Loads(6 * 24 * 32 * 2)])
}

pub fn conv_epilogue(rig: &mut Rig<Conv>) -> Checked {
    rig.hints = &[
        ("race: global", "All 32 lanes have the sum of squares, but only one may write it."),
        ("never reaches", "All 32 lanes must reduce. Only the write belongs under `if lane() == 0`."),
        ("squares[", "Square the finished value, with its residual, and add that up over the warp."),
        (", not ", "The order is: the bias, then the ReLU, then the residual."),
        ("its stores", "Keep the value in a variable until it is finished."),
    ];
    for (height, width) in [(3, 5), (8, 8)] {
        let pixels = height * width;
        let (x, weights) = (rig.arrays.input(pixels)?, rig.arrays.input(9 * 32)?);
        let (bias, residual) = (rig.arrays.input(32)?, rig.arrays.input(pixels * 32)?);
        let axis = |size| ConvAxis { size: size as usize, taps: 3, stride: 1, padding: 1, dilation: 1 };
        let conv = reference::Conv {
            images: 1,
            axes: vec![axis(height), axis(width)],
            inputs: 1,
            outputs: 32,
            groups: 1,
        };
        let sums = conv.apply(&x.values, &reference::transpose(&weights.values, 9, 32));
        let finish = |i: usize| (sums[i] + bias.values[i % 32]).max(0.0) + residual.values[i];
        let values = Vec::from_iter((0..sums.len()).map(finish));
        let out = rig.arrays.output("out", &[pixels, 32], values.clone())?;
        let squares = values.chunks(32).map(|pixel| pixel.iter().map(|x| x * x).sum());
        let squares = rig.arrays.output("squares", &[pixels], squares)?;
        let [x, weights, bias, residual] = [x, weights, bias, residual].map(|input| input.view);
        let p = Conv { x, weights, bias, residual, out, squares, height, width };
        rig.run(format!("{height}x{width} pixels"), Grid::new(pixels.div_ceil(4), 128), p)?;
    }
    // A pixel's sum of squares takes a whole sector, which is 8 words.
    rig.demand(&[Stores(64 * (32 + 8))])
}

pub fn attention(rig: &mut Rig<Attention>) -> Checked {
    rig.hints = &[
        (
            "large scores",
            "`exp` overflows or vanishes here. Subtract the largest score so far, which starts at -inf.",
        ),
        (
            "is NaN",
            "Start the largest score at `f32::NEG_INFINITY`, and update it before you take any `exp`.",
        ),
        (
            ", not ",
            "Is the score over `sqrt(32)`, and `exp(x)` written `exp2(x * LOG2_E)`? Do both the total and the weighted sum fade when the largest grows?",
        ),
        ("its loads", "Find the largest score in the same pass as the sums, not in one before it."),
    ];
    // Queries and keys near -6 and 6 make every score about -200.
    for (tokens, scores, [query, key]) in [
        (5, "small", [0.0, 0.0]),
        (9, "large", [6.0, 6.0]),
        (9, "large", [-6.0, 6.0]),
        (24, "small", [0.0, 0.0]),
    ] {
        let queries = rig.arrays.input_of(tokens * 32, |x| query + 2.0 * x)?;
        let (keys, values) = (rig.arrays.input_of(tokens * 32, |x| key + x)?, rig.arrays.input(tokens * 32)?);
        let token = |t: usize| [&queries, &keys, &values].map(|part| &part.values[t * 32..][..32]).concat();
        let mixed = reference::attention(&Vec::from_iter((0..tokens as usize).flat_map(token)), 1, 32, false);
        let out = rig.arrays.output("out", &[tokens, 32], mixed)?;
        let p = Attention { queries: queries.view, keys: keys.view, values: values.view, out, tokens };
        rig.run(format!("{tokens} tokens and {scores} scores"), Grid::new(tokens, 32), p)?;
    }
    // Each warp has its query, and all the keys and values.
    rig.demand(&[Loads(24 * (1 + 2 * 24) * 32)])
}

fn shape(rows: u32, columns: u32) -> String {
    format!("{rows}x{columns} elements")
}
