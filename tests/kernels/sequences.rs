//! Into a sequence of tokens and out of it: embedding and pooling.

use crate::rig::{Case, Rig, assert_close, assert_refused, assert_within, tolerance};
use ferroclip::Result;
use ferroclip::cuda::Float;
use ferroclip::unstable::reference;

pub fn cases() -> Vec<Case> {
    cases![gather<T>, sinusoidal_positions<T>, mean_pool<T>, attention_pool<T>, empty_tensors, wrong_shapes]
}

fn gather<T: Float>(rig: &mut Rig) -> Result<()> {
    for _ in 0..20 {
        let (rows, width, table_rows) = (rig.size(1..=40), rig.size(1..=100), rig.size(0..=9));
        let mut lookup = || -> Result<_> {
            let table = rig.input::<T>(&[table_rows, width])?;
            let mut ids: Vec<u32> = (0..rows + 2).map(|_| rig.random.u32(..=table_rows as u32)).collect();
            ids[rig.random.usize(..rows + 2)] = u32::MAX;
            let expected = reference::gather_rows(&table.values, &ids[..rows], width);
            Ok((table, rig.gpu.tensor(&[rows + 2], &ids)?, expected))
        };
        let ((tokens, ids, alone), (positions, places, added)) = (lookup()?, lookup()?);
        let mut out = rig.output(&[rows, width])?;
        rig.gpu.gather_rows((&tokens, &ids), None, &mut out)?;
        assert_close(&out, &alone, "tokens");
        rig.gpu.gather_rows((&tokens, &ids), Some((&positions, &places)), &mut out)?;
        assert_close(
            &out,
            &alone.iter().zip(added).map(|(a, b)| a + b).collect::<Vec<_>>(),
            "with positions",
        );
    }
    Ok(())
}

fn sinusoidal_positions<T: Float>(rig: &mut Rig) -> Result<()> {
    for shape @ [_, tokens, width] in [[1, 1, 1], [2, 49, 256], [3, 77, 33], [1, 1024, 6]] {
        let mut x = rig.input::<T>(&shape)?;
        rig.gpu.add_sinusoidal_positions(&mut x.tensor)?;
        let waves = reference::sinusoidal_positions(tokens, width);
        let expected: Vec<f64> =
            x.values.iter().zip(waves.iter().cycle()).map(|(x, wave)| x + wave).collect();
        // The angle is an f32, whose error grows with the position.
        assert_within(tolerance::<T>() + 4e-7 * tokens as f64, &x, &expected, shape);
    }
    Ok(())
}

fn mean_pool<T: Float>(rig: &mut Rig) -> Result<()> {
    let mut shapes = vec![[1, 1, 1], [2, 49, 256], [1, 77, 72], [1, 729, 16]];
    shapes.extend((0..12).map(|_| [rig.size(1..=3), rig.size(1..=300), rig.size(1..=80)]));
    for shape @ [sequences, tokens, width] in shapes {
        let (x, mut out) = (rig.uniform::<T>(&shape, -1.0..=2.0)?, rig.output(&[sequences, width])?);
        rig.gpu.mean_pool(&x, &mut out)?;
        assert_close(&out, &reference::mean_pool(&x.values, tokens, width), shape);
    }
    Ok(())
}

fn attention_pool<T: Float>(rig: &mut Rig) -> Result<()> {
    let mut shapes =
        vec![[1, 196, 12, 64, 4], [2, 729, 2, 72, 6], [1, 1, 1, 1, 0], [2, 9, 4, 8, 1], [2, 9, 4, 3, 0]];
    shapes.extend((0..10).map(|_| [1..=3, 1..=300, 1..=4, 1..=24, 0..=8].map(|range| rig.size(range))));
    for shape @ [sequences, tokens, heads, head_size, padding] in shapes {
        let (width, mut random) = (heads * head_size, rig.random.fork());
        let pitch = width + heads + padding;
        let x = rig.filled::<T>(&[sequences * tokens, pitch], |i| match i % pitch {
            column if column < width => random.f32() * 3.0 - 1.0,
            column if column < width + heads => 200.0 + random.f32() * 6.0,
            _ => f32::NAN,
        })?;
        let mut out = rig.output(&[sequences, width])?;
        rig.gpu.attention_pool(&x, tokens, heads, &mut out)?;
        assert_close(&out, &reference::attention_pool(&x.values, [tokens, pitch], heads, width), shape);
    }
    Ok(())
}

fn empty_tensors(rig: &mut Rig) -> Result<()> {
    let (gpu, tensor) = (&rig.gpu, |shape: &[usize]| rig.output::<f32>(shape));
    gpu.gather_rows((&tensor(&[3, 8])?, &gpu.zeros(&[0])?), None, &mut tensor(&[0, 8])?)?;
    gpu.gather_rows((&tensor(&[3, 0])?, &gpu.zeros(&[2])?), None, &mut tensor(&[2, 0])?)?;
    gpu.mean_pool(&tensor(&[0, 5, 8])?, &mut tensor(&[0, 8])?)?;
    gpu.mean_pool(&tensor(&[2, 5, 0])?, &mut tensor(&[2, 0])?)?;
    gpu.attention_pool(&tensor(&[0, 10])?, 5, 2, &mut tensor(&[0, 8])?)
}

fn wrong_shapes(rig: &mut Rig) -> Result<()> {
    let (gpu, tensor) = (&rig.gpu, |shape: &[usize]| rig.output::<f32>(shape));
    let (table, narrow, ids, out) =
        (tensor(&[4, 8])?, tensor(&[4, 7])?, gpu.zeros(&[2])?, &mut tensor(&[2, 8])?);
    assert_refused(gpu.gather_rows((&narrow, &ids), None, out), "table");
    assert_refused(gpu.gather_rows((&table, &ids), Some((&narrow, &ids)), out), "positions");
    assert_refused(gpu.gather_rows((&table, &gpu.zeros(&[1])?), None, out), "1 ids");
    assert_refused(gpu.mean_pool(&table, out), "out");
    assert_refused(gpu.mean_pool(&tensor(&[8])?, out), "2 or more axes");
    assert_refused(gpu.mean_pool(&tensor(&[2, 0, 8])?, out), "no mean");
    for (tokens, heads) in [(2, 0), (2, 3), (2, 4), (3, 2)] {
        assert_refused(gpu.attention_pool(&tensor(&[4, 11])?, tokens, heads, out), "attention_pool");
    }
    Ok(())
}
