//! Prefix sums, against a plain loop.

use crate::rig::{Case, Rig, assert_refused};
use ferroclip::Result;
use gpu::scan::{MAX_SPANS, TILE};

pub fn cases() -> Vec<Case> {
    cases![lengths, several_tiles_a_block, wrong_shapes]
}

/// The values use all 32 bits, so the sums wrap.
fn check(rig: &mut Rig, shape: &[usize]) -> Result<()> {
    let values: Vec<u32> = (0..shape.iter().product()).map(|_| rig.random.u32(..)).collect();
    let (x, mut out) =
        (rig.gpu.tensor(shape, &values)?, rig.gpu.tensor(shape, &vec![0xdead_beef; values.len()])?);
    rig.gpu.prefix_sum(&x, &mut out)?;
    let mut sum = 0u32;
    for (index, (actual, value)) in out.to_vec()?.into_iter().zip(values).enumerate() {
        assert_eq!(actual, sum, "element {index} of {shape:?}");
        sum = sum.wrapping_add(value);
    }
    Ok(())
}

fn lengths(rig: &mut Rig) -> Result<()> {
    let tile = TILE as usize;
    let random = [(); 3].map(|()| rig.size(1..=20 * tile));
    for len in
        [0, 1, 3, 4, 5, 127, tile - 1, tile, tile + 1, 4 * tile, 5 * tile + 2].into_iter().chain(random)
    {
        check(rig, &[len])?;
    }
    check(rig, &[7, 11, 31])
}

fn several_tiles_a_block(rig: &mut Rig) -> Result<()> {
    let one_each = (MAX_SPANS * TILE) as usize;
    let larger: &[usize] = if rig.large { &[one_each, 2 * one_each, 10_000_003] } else { &[] };
    [one_each + 1027].iter().chain(larger).try_for_each(|&len| check(rig, &[len]))
}

fn wrong_shapes(rig: &mut Rig) -> Result<()> {
    assert_refused(rig.gpu.prefix_sum(&rig.gpu.zeros(&[4])?, &mut rig.gpu.zeros(&[5])?), "prefix_sum: out");
    Ok(())
}
