//! The `ferroclip` program: one file for each command. The Python package compiles it too, and calls [`run`].

mod bench;
mod classify;
pub(crate) mod collect;
mod decode;
mod demo;
mod embed;
pub(crate) mod images;
mod index;
mod info;
pub(crate) mod options;
pub(crate) mod output;
pub(crate) mod progress;
pub(crate) mod search;
mod serve;
pub(crate) mod tutorial;

use std::io::Write;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::options::Shared;
use crate::output::Outcome;

/// CLIP and SigLIP embeddings of images and texts, on GPU kernels written in Rust.
///
/// With no command, runs a demo: three bundled photos against captions, with timings.
#[derive(Parser)]
#[command(name = "ferroclip", version, propagate_version = true, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    shared: Shared,
}

const EXAMPLES: &str = "\
Examples:
  ferroclip
  ferroclip classify cat.jpg --label cat --label dog
  ferroclip embed photos/ --text 'a red bicycle' > embeddings.jsonl
  ferroclip embed photos/ --out embeddings/
  ferroclip index photos/ --index photos.index
  ferroclip search 'a red bicycle' --index photos.index";

#[derive(Subcommand)]
enum Command {
    /// Embed images and texts
    Embed(embed::Args),
    /// Rank labels for each image
    Classify(classify::Args),
    /// Make or update the searchable index of a folder
    Index(index::Args),
    /// Find images by a text, an image or both
    Search(search::Args),
    /// Serve embeddings over HTTP, in OpenAI's form, and a search page
    Serve(serve::Args),
    /// Run a small untrained model, one plain kernel a step, on the CPU and the GPU
    Tutorial,
    /// Show the device, its driver, its kernel set and its memory, and what --model is
    Info,
    /// Measure a model's speed, and where the time goes
    Bench(bench::Args),
    /// Print a completion script for a shell
    #[command(after_help = "Example:\n  source <(ferroclip completions bash)")]
    Completions {
        /// The shell that will load it
        shell: clap_complete::Shell,
    },
    /// Time the CPU's decoders alone
    #[command(hide = true)]
    Decode(decode::Args),
}

fn main() -> ExitCode {
    run(std::env::args_os().collect()).into()
}

/// Runs a command line, whose first word is the program's name, and returns its exit status.
pub(crate) fn run(arguments: Vec<std::ffi::OsString>) -> u8 {
    let Cli { command, shared } = Cli::parse_from(arguments);
    ferroclip::unstable::silence_contained_panics();
    output::exit_status(match command {
        None => demo::run(&shared),
        Some(Command::Embed(args)) => embed::run(args, &shared),
        Some(Command::Classify(args)) => classify::run(args, &shared),
        Some(Command::Index(args)) => index::run(args, &shared),
        Some(Command::Search(args)) => search::run(args, &shared),
        Some(Command::Serve(args)) => serve::run(args, &shared),
        Some(Command::Tutorial) => tutorial::run(&shared),
        Some(Command::Info) => info::run(&shared),
        Some(Command::Bench(args)) => bench::run(args, &shared),
        Some(Command::Completions { shell }) => completions(shell),
        Some(Command::Decode(args)) => decode::run(args),
    })
}

fn completions(shell: clap_complete::Shell) -> Outcome {
    // The generator panics when a write fails, as it does on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "ferroclip", &mut script);
    Ok(std::io::stdout().write_all(&script)?)
}
