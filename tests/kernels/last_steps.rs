//! The steps that only some of the matmul's kernels end in: a ReLU after the residual, and rotary positions.

use crate::fused::{run_twice, weights};
use crate::matmul::rungs;
use crate::rig::{Case, Rig, assert_refused, assert_within, tolerance};
use ferroclip::Result;
use ferroclip::cuda::{Epilogue, MatmulRung, f16};
use ferroclip::unstable::reference;
use gpu::matmul::wgmma::Shape;

pub fn cases() -> Vec<Case> {
    cases![rectified, rotated, wrong_arguments]
}

/// The rungs that have such a step: from the register rung up, but for some tiles of wgmma.
fn rungs_without(rig: &Rig, shape: [usize; 3], lacking: &[Shape]) -> Vec<MatmulRung> {
    let lacks = |rung: &MatmulRung| match rung {
        MatmulRung::Wgmma(Some(tile)) => lacking.contains(tile),
        rung => matches!(rung, MatmulRung::Naive | MatmulRung::Tiled),
    };
    rungs::<f16>(rig, shape).into_iter().filter(|rung| !lacks(rung)).collect()
}

fn rectified(rig: &mut Rig) -> Result<()> {
    let mut shapes = vec![[1, 8, 8], [131, 72, 24], [19, 264, 13]];
    shapes.extend(rig.large.then_some([3136, 256, 64]));
    for shape @ [m, n, k] in shapes {
        let (a, b) = (rig.input::<f16>(&[m, k])?, weights(rig, &[n, k])?);
        let (bias, residual) = (rig.input(&[n])?, rig.input::<f16>(&[m, n])?);
        let sums = reference::matmul(&a.values, &b.values, shape);
        let finish = |(i, sum): (usize, &f64)| (sum + bias.values[i % n] + residual.values[i]).max(0.0);
        let expected = Vec::from_iter(sums.iter().enumerate().map(finish));
        for rung in rungs_without(rig, shape, &[Shape::SMALL]) {
            let out = run_twice(rig, &[m, n], rung, |out| {
                out.copy_from(&residual)?;
                rig.gpu.matmul_on(rung, &a, &b, Epilogue::new().bias(&bias).accumulate().rectified(), out)
            })?;
            // Rounded to f16 after the bias, and after the residual.
            assert_within(2.0 * tolerance::<f16>(), &out, &expected, (rung, shape));
        }
    }
    Ok(())
}

fn rotated(rig: &mut Rig) -> Result<()> {
    let mut shapes = vec![[1, 1, 1, 8], [3, 17, 2, 24], [2, 70, 1, 96]];
    shapes.extend(rig.large.then_some([5, 197, 12, 64]));
    for [sequences, tokens, heads, head_size] in shapes {
        let shape @ [m, n, k] = [sequences * tokens, 3 * heads * head_size, 40];
        let (a, b, bias) = (rig.input::<f16>(&[m, k])?, weights(rig, &[n, k])?, rig.input(&[n])?);
        let turn =
            |i: usize| if i.is_multiple_of(2) { ((i / 2) as f32).cos() } else { ((i / 2) as f32).sin() };
        let (turns, end) = (rig.filled::<f16>(&[tokens, head_size], turn)?, 2 * heads * head_size);

        let mut expected = reference::matmul(&a.values, &b.values, shape);
        for (row, values) in expected.chunks_mut(n).enumerate() {
            values.iter_mut().zip(&bias.values).for_each(|(value, bias)| *value += bias);
            let turns = turns.values[row % tokens * head_size..][..head_size].as_chunks().0;
            for ([x, y], [cosine, sine]) in
                values[..end].as_chunks_mut().0.iter_mut().zip(turns.iter().cycle())
            {
                (*x, *y) = (*x * cosine - *y * sine, *x * sine + *y * cosine);
            }
        }
        for rung in rungs_without(rig, shape, &[Shape::SQUARE, Shape::TINY]) {
            let out = run_twice(rig, &[m, n], rung, |out| {
                rig.gpu.matmul_on(rung, &a, &b, Epilogue::new().bias(&bias).rotated(&turns, end), out)
            })?;
            // Both values of a pair are rounded to f16 before the turn, and each after it.
            assert_within(3.0 * tolerance::<f16>(), &out, &expected, (rung, shape));
        }
    }
    Ok(())
}

fn wrong_arguments(rig: &mut Rig) -> Result<()> {
    let tensor = |shape: &[usize]| rig.output::<f16>(shape);
    let (a, b, turns) = (tensor(&[4, 8])?, tensor(&[16, 8])?, tensor(&[4, 4])?);
    for epilogue in [Epilogue::new().rectified(), Epilogue::new().rotated(&turns, 8)] {
        assert_refused(rig.gpu.matmul(&a, &b, epilogue, &mut tensor(&[4, 16])?), "matmul");
    }
    let rectified = Epilogue::new().accumulate().rectified();
    assert_refused(
        rig.gpu.matmul_on(MatmulRung::Tiled, &a, &b, rectified, &mut tensor(&[4, 16])?),
        "Rectified",
    );
    Ok(())
}
