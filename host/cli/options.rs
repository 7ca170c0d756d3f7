//! The options that every command takes.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use ferroclip::cuda::KernelSet;
use ferroclip::unstable::{Store, check_model, precision_of, revision_of, text};
use ferroclip::{DEFAULT_MODEL, Device, Engine, Error, Options, Precision, Result};

use crate::output::note;

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Model and device")]
pub struct Shared {
    #[arg(long, global = true, value_name = "ID|DIR")]
    #[arg(help = format!("A Hugging Face id or a folder [default: {DEFAULT_MODEL}]"))]
    pub model: Option<PathBuf>,
    /// The branch, tag or commit of a Hugging Face id [default: main]
    #[arg(long, global = true, value_name = "NAME")]
    pub revision: Option<String>,
    /// The most patches that a NaFlex model cuts an image into [default: the model's, or the store's]
    #[arg(long, global = true, value_name = "N")]
    pub patches: Option<u32>,
    /// f16, or int8, which is a little less exact [default: f16, or the store's]
    #[arg(long, global = true, value_name = "FORMAT")]
    pub precision: Option<Precision>,
    /// auto, cpu, cuda or cuda:N. Only auto falls back to the CPU
    #[arg(long, global = true, default_value = "auto")]
    pub device: Device,
    /// basic, turing, ampere or hopper [default: the best that the GPU can run]
    #[arg(long, global = true, value_name = "SET")]
    pub kernels: Option<KernelSet>,
    /// The most images or texts to run at once [default: what suits the device]
    #[arg(long, global = true, value_name = "N")]
    pub batch_size: Option<NonZeroUsize>,
    /// Wait after every launch, so that an error names the kernel that failed
    #[arg(long, global = true)]
    pub sync: bool,
}

impl Shared {
    pub fn options(&self) -> Options {
        let mut options = Options::default();
        options.device = self.device;
        options.kernels = self.kernels;
        options.batch_size = self.batch_size.map(usize::from);
        options.sync = self.sync;
        options.revision = self.revision.clone();
        options.precision = self.precision.unwrap_or_default();
        options.patches = self.patches;
        options
    }

    /// The model that was asked for, or the default.
    pub fn model_name(&self) -> &Path {
        self.model.as_deref().unwrap_or(DEFAULT_MODEL.as_ref())
    }

    /// Opens [`Self::model_name`], and says which device it is on.
    pub fn load(&self) -> Result<Engine> {
        self.load_named(self.model_name())
    }

    /// Loads the model that made `store`. A `name` can say where it is now, but cannot swap it.
    pub fn load_model_of(&self, store: &Store, name: Option<&Path>) -> Result<Engine> {
        let name = name.unwrap_or(store.model().name.as_ref());
        let (patches, precision) =
            (self.patches.or(store.model().patches), self.precision.or(Some(precision_of(store))));
        let shared = &Self { patches, precision, ..self.clone() };
        let engine = match shared.revision.is_none().then(|| revision_of(store, name)).flatten() {
            None => shared.load_named(name)?,
            // If that commit is out of reach, the latest may well be the same model.
            revision => Self { revision, ..shared.clone() }
                .load_named(name)
                .or_else(|error| shared.load_named(name).map_err(|_| error))?,
        };
        check_model(store, &engine)?;
        Ok(engine)
    }

    /// Opens the model `name`, and says which device it is on.
    fn load_named(&self, name: &Path) -> Result<Engine> {
        let engine = Engine::load_with(name, &self.options())?;
        match engine.fallback_reason() {
            Some(reason) => note(format!("device: {}, as there is {reason}", engine.device_name())),
            None => note(format!("device: {}", engine.device_name())),
        }
        Ok(engine)
    }
}

/// The texts that were `given` one by one, then the lines of `file`, which must have some.
pub fn texts(mut given: Vec<String>, file: Option<&Path>) -> Result<Vec<String>> {
    if let Some(path) = file {
        let lines = text::lines(path)?;
        if lines.is_empty() {
            return Err(Error::File { path: path.into(), cause: "the file has no text".into() });
        }
        given.extend(lines);
    }
    Ok(given)
}
