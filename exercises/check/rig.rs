//! Runs one kernel through its cases, and puts its first mistake into words.

use super::arrays::Arrays;
use super::limits::Limit;
use super::{Verdict, panics};
use ferroclip::Error;
use ferroclip::cuda::{Gpu, Grid, KernelSet, Launch};
use ferroclip::unstable::Traffic;
use gpu::kernel::{Kernel, Module};

/// Advice for a mistake whose description has the first text in it. For a wrong value, that includes its case.
pub type Hint = (&'static str, &'static str);

/// For when an exercise has no better one.
const GENERAL_HINTS: &[Hint] = &[
    ("not yet implemented", "The task is at the top of that file."),
    (
        "never reaches",
        "All must get there: put the `if` around the access, not around a barrier or a shuffle.",
    ),
    ("race: shared", "A `sync_block()` must lie between a write and any other thread's use of that element."),
    ("race: global", "Each element of an output must belong to one thread."),
    ("out-of-bounds", "Threads past the edge must skip the access."),
    ("never written", "Look at the index of the write, and at the test around it."),
    ("is NaN", "Shared memory and outputs start as NaNs: is one read before it is written?"),
    ("not coalesced", "Neighbouring lanes should use neighbouring elements."),
    ("bank conflicts", "Lanes that are a multiple of 32 elements apart take turns: pad each row by one."),
];

pub enum Device {
    Simulator,
    Real { gpu: Gpu, ptx: String },
}

pub struct Mistake(pub String);

pub type Checked<T = ()> = Result<T, Mistake>;

impl From<Error> for Mistake {
    fn from(error: Error) -> Self {
        Self(match error {
            Error::Gpu { operation, cause } if operation.starts_with("kernel ") => cause,
            other => other.to_string(),
        })
    }
}

pub struct Rig<P> {
    pub arrays: Arrays,
    /// The first that fits is given.
    pub hints: &'static [Hint],
    gpu: Gpu,
    kernel: fn() -> Kernel<P>,
    simulated: bool,
    /// The latest case, in words.
    case: String,
    /// The latest case's, which only the simulator counts.
    traffic: Option<Traffic>,
}

pub fn judge<P>(device: Device, kernel: fn() -> Kernel<P>, cases: fn(&mut Rig<P>) -> Checked) -> Verdict {
    let (gpu, simulated) = match device {
        Device::Simulator => (Gpu::simulator(), true),
        Device::Real { gpu, .. } if gpu.kernels() < KernelSet::Ampere && kernel().module != Module::Basic => {
            return Ok(format!("not run on {}, which is too old for it", gpu.info().name));
        }
        Device::Real { gpu, ptx } => {
            gpu.load(&kernel(), &ptx).map_err(|error| error.to_string())?;
            (gpu.with_sync(true), false)
        }
    };
    let arrays = Arrays::new(gpu.clone());
    let mut rig = Rig { arrays, hints: &[], gpu, kernel, simulated, case: String::new(), traffic: None };
    match (cases(&mut rig), rig.traffic) {
        (Ok(()), None) => Ok(format!("right on {} too", rig.gpu.info().name)),
        (Ok(()), Some(traffic)) => Ok(format!(
            "{} sectors loaded, {} stored, {} bank conflicts",
            traffic.global_loads.sectors,
            traffic.global_stores.sectors,
            traffic.shared_loads.conflicts + traffic.shared_stores.conflicts
        )),
        (Err(Mistake(mistake)), _) => {
            let line = format!("with {}: {mistake}.", rig.case);
            let described = if mistake.contains(", not ") { &line } else { &mistake };
            let hint = rig.hints.iter().chain(GENERAL_HINTS).find(|(symptom, _)| described.contains(symptom));
            Err(hint.map_or(line.clone(), |(_, advice)| format!("{line} {advice}")))
        }
    }
}

impl<P> Rig<P> {
    /// Launches the kernel on one case, whose views are all from [`Rig::arrays`], and compares its outputs.
    pub fn run(&mut self, case: String, grid: Grid, parameter: P) -> Checked {
        self.case = case;
        if (self.kernel)().threads < grid.threads {
            return Err(Mistake(format!("its `#[launch]` must allow {} threads", grid.threads)));
        }
        // SAFETY: `arrays` keeps the memory. The simulator checks the rest, and a GPU gets only a kernel
        // that it has passed on these cases, built from the same file.
        let launch = || panics::locating(|| unsafe { self.gpu.launch((self.kernel)(), grid, &parameter) });
        launch()?;
        self.arrays.compare()?;
        // Counted in a second launch, as the addresses of an endless loop would fill the memory.
        if self.simulated {
            let (outcome, traffic) = self.gpu.count_traffic(launch);
            self.traffic = outcome.map(|()| Some(traffic))?;
        }
        Ok(())
    }

    /// Holds the latest case to `limits`.
    pub fn demand(&self, limits: &[Limit]) -> Checked {
        self.traffic.iter().try_for_each(|traffic| limits.iter().try_for_each(|limit| limit.check(traffic)))
    }
}
