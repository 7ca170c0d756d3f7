//! `ferroclip info`: what a job would run on, and what a model is.

use ferroclip::cuda::{Gpu, KernelSet};
use ferroclip::unstable::{Processor, Resize, Size, TowerShape};
use ferroclip::{Engine, Result};
use indicatif::BinaryBytes;

use crate::options::Shared;
use crate::output::{self, Outcome};

type Facts = Vec<(&'static str, String)>;

pub fn run(shared: &Shared) -> Outcome {
    let processor = Processor::open(&shared.options())?;
    let mut facts = processor.gpu().map_or_else(|| Ok(cpu()), gpu)?;
    facts.extend(processor.fallback_reason().map(|reason| ("gpu", reason.into())));
    if let Some(name) = &shared.model {
        facts.extend(model(&Engine::load_with(name, &shared.options())?));
    }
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

fn model(engine: &Engine) -> Facts {
    let identity = engine.identity();
    let revision = identity.revision.map(|commit| format!(" at {commit}")).unwrap_or_default();
    let mut pixels = resize(engine.resize());
    if let Some([mean, deviation]) = engine.normalisation() {
        pixels += &format!("; mean {mean:.3?}, deviation {deviation:.3?}");
    }
    let [for_images, for_texts] = engine.memory().map(|sizes| sizes.map(|bytes| BinaryBytes(bytes as u64)));
    let needs = |[weights, workspace]: [BinaryBytes; 2], batch, kind| {
        format!("for {kind}, {weights} of weights and {workspace} for a batch of {batch}")
    };
    vec![
        ("model", identity.name + &revision),
        ("family", engine.family().into()),
        ("output", format!("{} dimensions", engine.dimension())),
        ("images", tower(&engine.image_shape())),
        ("texts", format!("{}; {} token ids", tower(&engine.text_shape()), engine.vocabulary())),
        ("resize", pixels),
        ("memory", needs(for_images, engine.batch_size(), "images")),
        ("memory", needs(for_texts, engine.text_batch_size(), "texts")),
    ]
}

fn tower(&TowerShape { tokens, width, mlp, heads, layers, parameters, flops, .. }: &TowerShape) -> String {
    let body = if layers == 0 { "convolutions".into() } else { format!("{layers} layers, MLP {mlp}") };
    let (millions, billions) = (parameters as f64 / 1e6, flops / 1e9);
    format!(
        "{body}, width {width}, {heads} heads, {tokens} tokens; {millions:.1} M parameters, {billions:.1} GFLOP"
    )
}

fn resize(resize: &Resize) -> String {
    let (width, height) = resize.output();
    let rule = match resize.size {
        Size::ShortSide(side) => format!("short side to {side}, then the central {width}x{height}"),
        Size::Exact { width: w, height: h } if (w, h) != (width, height) => {
            format!("to {w}x{h}, then the central {width}x{height}")
        }
        Size::Exact { .. } | Size::Same => format!("to {width}x{height}"),
        Size::Cover { .. } => format!("to cover {width}x{height}, then cropped"),
        Size::Contain { fill, .. } => format!("to fit {width}x{height}, then padded with {fill}"),
        Size::Patches { side, most } => {
            format!("to at most {most} patches of {side}x{side}, in its own aspect ratio")
        }
    };
    format!("{rule}, {}", format!("{:?}", resize.filter).to_lowercase())
}
