//! The simulator's counts of sectors and bank conflicts show why each rung of a ladder is quicker.

use ferroclip::Result;
use ferroclip::cuda::{Gpu, TransposeRung};
use ferroclip::unstable::{GlobalTraffic, SharedTraffic, Traffic};
use libtest_mimic::Trial;

pub fn trials() -> Vec<Trial> {
    vec![Trial::test("simulator::traffic::transpose_ladder", || Ok(transpose_ladder()?))]
}

/// 128 x 128 values of f32 are 512 requests of one value a lane, and fill 2,048 sectors.
fn transpose_ladder() -> Result<()> {
    let global = |requests, sectors| GlobalTraffic { requests, sectors, bytes: 4 * 128 * 128 };
    let shared = |ways: u64| SharedTraffic { requests: 512, conflicts: 512 * (ways - 1) };
    let (coalesced, wide, unused) = (global(512, 2048), global(128, 2048), SharedTraffic::default());
    let ladder = [
        // Each value is stored into a sector of its own.
        (coalesced, global(512, 128 * 128), unused, unused),
        // A column of the tile lies in one bank.
        (coalesced, coalesced, shared(1), shared(32)),
        (coalesced, coalesced, shared(1), shared(1)),
        // Lanes are four words apart, so lanes 8 apart meet in a bank.
        (wide, wide, shared(2), shared(2)),
    ];
    assert_eq!(ladder.len(), TransposeRung::ALL.len());

    let gpu = Gpu::simulator();
    let (x, mut out) = (gpu.zeros::<f32>(&[128, 128])?, gpu.zeros(&[128, 128])?);
    for (rung, (global_loads, global_stores, shared_stores, shared_loads)) in
        TransposeRung::ALL.into_iter().zip(ladder)
    {
        let (result, traffic) = gpu.count_traffic(|| gpu.transpose_by(Some(rung), &x, &mut out));
        result?;
        assert_eq!(traffic, Traffic { global_loads, global_stores, shared_loads, shared_stores }, "{rung:?}");
    }
    Ok(())
}
