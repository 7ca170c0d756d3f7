//! Whole models against their own libraries' answers, on every back end, and checkpoints in every form.

mod answers;
mod checkpoints;
mod embedding;
mod engine;
mod folder;
mod int8;
#[path = "../support/gpu.rs"]
mod real_gpu;

use std::path::{Path, PathBuf};

use ferroclip::cuda::{Gpu, KernelSet};
use ferroclip::{DEFAULT_MODEL, Device, Engine, Error, Model, Options, Result};
use libtest_mimic::{Arguments, Completion, Trial};

use crate::answers::Answers;

const TINY_MODELS: [&str; 3] = ["tiny-clip", "tiny-siglip", "awkward-clip"];
const FAMILIES: [&str; 10] = [
    "open-clip-vit",
    "open-clip-awkward",
    "open-clip-resnet",
    "open-clip-worldwide",
    "timm-siglip",
    "pe-core",
    "naflex",
    "metaclip2",
    "sentence-transformers",
    "sentence-transformers-saved",
];

/// Where a trial runs.
#[derive(Clone, Copy)]
enum Place {
    Cpu,
    Simulator(KernelSet),
    Gpu(KernelSet),
}

impl Place {
    fn all() -> Vec<(String, Self)> {
        let mut places = vec![("cpu".into(), Self::Cpu)];
        places.extend(KernelSet::ALL.iter().map(|&set| (format!("simulator::{set}"), Self::Simulator(set))));
        places.extend(KernelSet::ALL.iter().map(|&set| (format!("gpu::{set}"), Self::Gpu(set))));
        places
    }

    fn load(self, model: impl AsRef<Path>, batch_size: Option<usize>) -> Result<Model> {
        let mut options = Options::default();
        options.batch_size = batch_size;
        self.load_with(model, options)
    }

    fn load_with(self, model: impl AsRef<Path>, mut options: Options) -> Result<Model> {
        (options.device, options.kernels) = match self {
            Self::Cpu => (Device::Cpu, None),
            Self::Gpu(set) => (Device::Cuda(0), Some(set)),
            Self::Simulator(set) => {
                return Engine::load_on(model, Gpu::simulator().with_kernels(set)?, &options)
                    .map(Model::from);
            }
        };
        Model::load_with(model, &options)
    }

    /// Why this machine cannot run a trial here: it has no GPU, or one that lacks this set's instructions.
    fn reason_to_skip(self) -> Option<String> {
        let Self::Gpu(set) = self else { return None };
        real_gpu::reason_to_skip().or_else(|| Some(Gpu::open(0).ok()?.with_kernels(set).err()?.to_string()))
    }

    /// A trial that is ignored where this machine lacks the GPU, or cannot get the model.
    fn trial(self, name: String, model: PathBuf, check: fn(Self, &Path)) -> Trial {
        Trial::ignorable_test(name, move || {
            if let Some(reason) = self.reason_to_skip() {
                return Ok(Completion::ignored_with(reason));
            }
            match self.load(&model, None) {
                Err(error @ Error::Unreachable { .. }) => return Ok(Completion::ignored_with(error)),
                loaded => drop(loaded?),
            }
            check(self, &model);
            Ok(Completion::Completed)
        })
    }
}

fn fixture(name: &str) -> PathBuf {
    Path::new("tests/fixtures").join(name)
}

fn main() {
    let mut trials = checkpoints::trials();
    for (place_name, place) in Place::all() {
        for model in TINY_MODELS {
            for (name, check) in embedding::CHECKS.into_iter().chain(embedding::MORE_CHECKS) {
                trials.push(place.trial(format!("{place_name}::{model}::{name}"), fixture(model), check));
            }
        }
        for model in FAMILIES {
            for (name, check) in embedding::CHECKS {
                trials.push(place.trial(
                    format!("{place_name}::{model}::{name}"),
                    fixture("families").join(model),
                    check,
                ));
            }
        }
        for model in int8::MODELS {
            trials.push(place.trial(
                format!("{place_name}::int8::{model}"),
                fixture(model),
                int8::is_near_or_refused,
            ));
        }
        for (name, check) in engine::CHECKS {
            trials.push(place.trial(format!("{place_name}::engine::{name}"), fixture("awkward-clip"), check));
        }
        // The simulator would take hours over a full-size model.
        if matches!(place, Place::Simulator(_)) {
            continue;
        }
        trials.push(place.trial(format!("{place_name}::trained"), DEFAULT_MODEL.into(), |place, model| {
            Answers::trained().check(&mut place.load(model, None).unwrap());
        }));
        trials.push(place.trial(format!("{place_name}::int8::trained"), DEFAULT_MODEL.into(), int8::trained));
    }
    trials.push(Place::Cpu.trial("trained::spiece".into(), DEFAULT_MODEL.into(), checkpoints::spiece_model));
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}
