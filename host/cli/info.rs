//! `ferroclip info`: what a job would run on.

use ferroclip::Result;
use ferroclip::cuda::{Gpu, KernelSet};
use ferroclip::unstable::Processor;

use crate::options::Shared;
use crate::output::{self, Outcome};

type Facts = Vec<(&'static str, String)>;

pub fn run(shared: &Shared) -> Outcome {
    let processor = Processor::open(&shared.options())?;
    let mut facts = processor.gpu().map_or_else(|| Ok(cpu()), gpu)?;
    facts.extend(processor.fallback_reason().map(|reason| ("gpu", reason.into())));
    output::line(format!("ferroclip {}", env!("CARGO_PKG_VERSION")))?;
    facts.iter().try_for_each(|(name, value)| output::line(format!("{:9} {value}", format!("{name}:"))))
}

fn cpu() -> Facts {
    vec![("device", "CPU".into()), ("threads", rayon::current_num_threads().to_string())]
}

fn gpu(gpu: &Gpu) -> Result<Facts> {
    let info = gpu.info();
    let version = |(major, minor)| format!("{major}.{minor}");
    let gibibytes = |bytes| format!("{:.1} GiB", bytes as f64 / f64::from(1 << 30));
    let runnable = KernelSet::ALL.iter().filter(|&&set| gpu.with_kernels(set).is_ok());
    let runnable: Vec<String> = runnable.map(KernelSet::to_string).collect();
    let capability = version(info.compute_capability);
    Ok(vec![
        (
            "device",
            format!(
                "{}, compute capability {capability}, {} multiprocessors",
                info.name, info.multiprocessors
            ),
        ),
        ("driver", format!("CUDA {}", version(info.driver_version))),
        ("kernels", format!("{} (can run {})", gpu.kernels(), runnable.join(", "))),
        ("memory", format!("{} free of {}", gibibytes(gpu.free_memory()?), gibibytes(info.total_memory))),
    ])
}
