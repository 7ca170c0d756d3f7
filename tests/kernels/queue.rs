//! What safe code may do while the GPU is still behind with its queue. `gpu::no_sync` is the real test.

use crate::rig::{Case, Rig, assert_close};
use ferroclip::Result;
use ferroclip::cuda::{Epilogue, Tensor};

pub fn cases() -> Vec<Case> {
    cases![dropping_an_input, dropping_an_output, writing_from_pinned_memory]
}

const LEN: usize = 1 << 14;

/// Queues some milliseconds of work. Its tensors are returned, since dropping them would wait for it.
fn keep_busy(rig: &Rig) -> Result<[Tensor<f32>; 2]> {
    let shape = [if rig.large { 2048 } else { 8 }; 2];
    let (a, mut out) = (rig.gpu.zeros(&shape)?, rig.gpu.zeros(&shape)?);
    (0..8).try_for_each(|_| rig.gpu.matmul(&a, &a, Epilogue::new(), &mut out))?;
    Ok([a, out])
}

fn dropping_an_input(rig: &mut Rig) -> Result<()> {
    // The first round also loads the kernels, which lets the GPU catch up.
    for round in 0..2 {
        let (x, mut out) = (rig.input::<f32>(&[LEN])?, rig.output(&[LEN])?);
        let _busy = keep_busy(rig)?;
        rig.gpu.scale(&x, 2.0, &mut out)?;
        drop(x.tensor);
        let _in_its_place = rig.output::<f32>(&[LEN])?;
        assert_close(&out, &x.values.iter().map(|x| 2.0 * x).collect::<Vec<_>>(), round);
    }
    Ok(())
}

fn dropping_an_output(rig: &mut Rig) -> Result<()> {
    for round in 0..2 {
        let (x, mut out) = (rig.input::<f32>(&[LEN])?, rig.output(&[LEN])?);
        let _busy = keep_busy(rig)?;
        rig.gpu.scale(&x, 2.0, &mut out)?;
        drop(out);
        assert_close(&rig.gpu.zeros::<f32>(&[LEN])?, &[0.0; LEN], round);
    }
    Ok(())
}

/// The driver reads pinned memory only when the copy's turn comes.
fn writing_from_pinned_memory(rig: &mut Rig) -> Result<()> {
    let (mut pinned, mut tensor) = (rig.gpu.pinned(LEN)?, rig.gpu.zeros::<u8>(&[LEN])?);
    for value in 1..3 {
        pinned.fill(value);
        let _busy = keep_busy(rig)?;
        tensor.write(&pinned)?;
        pinned.fill(0);
        assert!(tensor.to_vec()? == [value; LEN], "the copy read the slice after `write` had returned");
    }
    Ok(())
}
