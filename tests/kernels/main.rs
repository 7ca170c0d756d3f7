//! Property tests of every kernel, through its launcher, against an f64 reference.
//!
//! Each case runs as `simulator::NAME`, and on a GPU as `gpu::NAME` and `gpu::no_sync::NAME`, with and without
//! a wait after every launch. Those two are ignored where there is no GPU, unless `FERROCLIP_REQUIRE_GPU=1`.
//!
//! Cases are seeded. `FERROCLIP_SEED=N` draws other shapes and values. `FERROCLIP_SMALL=1` gives the
//! GPU the simulator's shapes, which compute-sanitizer's racecheck can get through.

#[macro_use]
mod rig;

mod attention;
mod conv;
mod elementwise;
mod examples;
mod fused;
mod images;
mod int8;
mod jpeg;
mod last_steps;
mod matmul;
mod queue;
#[path = "../support/gpu.rs"]
mod real_gpu;
mod rows;
mod scan;
mod sequences;
mod traffic;

use ferroclip::cuda::Gpu;
use libtest_mimic::{Arguments, Trial};
use rig::{Case, Rig};
use std::process::ExitCode;

/// Each family of kernels is a file, with a function that lists its cases.
const FAMILIES: &[fn() -> Vec<Case>] = &[
    attention::cases,
    conv::cases,
    matmul::cases,
    last_steps::cases,
    elementwise::cases,
    images::cases,
    int8::cases,
    jpeg::cases,
    queue::cases,
    rows::cases,
    scan::cases,
    sequences::cases,
];

fn main() -> ExitCode {
    let seed =
        std::env::var("FERROCLIP_SEED").map_or(0, |seed| seed.parse().expect("FERROCLIP_SEED is a number"));
    let has_gpu =
        real_gpu::reason_to_skip().inspect(|why| eprintln!("the gpu:: cases are ignored: {why}")).is_none();
    let large = std::env::var_os("FERROCLIP_SMALL").is_none();
    let mut trials = examples::trials(has_gpu);
    trials.extend(traffic::trials());
    for Case { name, run } in FAMILIES.iter().flat_map(|cases| cases()) {
        let simulated = move || Ok(run(&mut Rig::new(Gpu::simulator(), false, seed))?);
        trials.push(Trial::test(format!("simulator::{name}"), simulated));
        for (device, sync) in [("gpu", true), ("gpu::no_sync", false)] {
            let real = move || Ok(run(&mut Rig::new(Gpu::open(0)?.with_sync(sync), large, seed))?);
            trials.push(Trial::test(format!("{device}::{name}"), real).with_ignored_flag(!has_gpu));
        }
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}
