//! `ferroclip tutorial`: the small untrained model, CPU beside GPU.

use ferroclip::unstable::tutorial;

use crate::options::Shared;
use crate::output::{Outcome, line, note, time, times};

pub fn run(shared: &Shared) -> Outcome {
    let (gpu, simulated) = tutorial::device(&shared.options())?;
    match &simulated {
        Some(reason) => note(format!("device: the kernels run in the simulator, as {reason}")),
        None => note(format!("device: {}", gpu.info().name)),
    }

    let expected = tutorial::on_cpu()?;
    line(format!("CPU cosine similarity: {:.6}", expected.cosine))?;
    time("CPU time", expected.total)?;
    line("")?;

    if simulated.is_none() {
        // The first pass also loads the kernels, so it is the second that is timed.
        tutorial::on_gpu(&gpu)?;
    }
    let (outcome, timings) = tutorial::on_gpu(&gpu)?;
    line(format!("GPU cosine similarity: {:.6}", outcome.cosine))?;
    times(timings, outcome.total)?;
    line("")?;

    let least = tutorial::check(&outcome, &expected)?;
    let device = if simulated.is_some() { "simulator" } else { "GPU" };
    line(format!("The {device}'s embeddings match the CPU's, at cosine {least:.7}."))
}
