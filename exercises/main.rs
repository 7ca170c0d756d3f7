//! Checks the exercises in `yours/`. `docs/guide/exercises.md` is their manual.
//!
//! Each is checked by a copy of this program, so that one which crashes or never ends spoils no other.

mod check;
mod parameters;
mod solutions;
mod supervise;
mod toolchain;
mod yours;

use check::{Device, EXERCISES, Exercise, Set};
use clap::Parser;
use ferroclip::cuda::Gpu;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::Duration;
use supervise::Ending;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// A right answer takes well under a second.
const PATIENCE: Duration = Duration::from_secs(10);

/// Checks the exercises in the simulator, and exits with 1 while any is unsolved.
#[derive(Parser)]
struct Arguments {
    /// Check only these
    #[arg(value_name = "NUMBER", value_parser = clap::value_parser!(u8).range(1..=EXERCISES.len() as i64))]
    numbers: Vec<u8>,
    /// Check exercises/solutions/ in place of exercises/yours/
    #[arg(long)]
    solutions: bool,
    /// Run what passes on a GPU too, which needs the kernel toolchain
    #[arg(long)]
    gpu: bool,
    /// Be the copy that checks one exercise
    #[arg(long, hide = true, requires = "numbers")]
    copy: bool,
    /// What the copy runs on the GPU
    #[arg(long, hide = true, requires = "copy")]
    ptx: Option<PathBuf>,
}

fn main() -> ExitCode {
    let Arguments { mut numbers, solutions, gpu, copy, ptx } = Arguments::parse();
    let set = if solutions { Set::Solutions } else { Set::Yours };
    if numbers.is_empty() {
        numbers.extend(1..=EXERCISES.len() as u8);
    }
    let solved = if copy {
        check_one(exercise(numbers[0]), set, ptx.as_deref())
    } else {
        check_each(&numbers, set, gpu)
    };
    match solved {
        Ok(solved) => ExitCode::from(u8::from(!solved)),
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::from(2)
        }
    }
}

fn exercise(number: u8) -> &'static Exercise {
    &EXERCISES[usize::from(number) - 1]
}

/// Has a copy check each exercise, and says whether all are solved.
fn check_each(numbers: &[u8], set: Set, on_gpu: bool) -> Result<bool> {
    let ptx = on_gpu.then(|| toolchain::build_ptx(set)).transpose()?;
    let mut unsolved = Vec::new();
    for &number in numbers {
        let mut copy = Command::new(std::env::current_exe()?);
        copy.args(["--copy", &number.to_string()]).args((set == Set::Solutions).then_some("--solutions"));
        if let Some(ptx) = &ptx {
            copy.arg("--ptx").arg(ptx);
        }
        let exercise = exercise(number);
        match supervise::run(&mut copy, PATIENCE)? {
            Ending::Exited(0) => continue,
            // It has said why.
            Ending::Exited(_) => {}
            Ending::Crashed(status) => report(
                exercise,
                Err(format!("it crashed ({status}). Is there a huge local array, or endless recursion?")),
            ),
            Ending::Stopped => report(
                exercise,
                Err(format!(
                    "still running after {PATIENCE:?}. Does each `while` loop advance, in every thread?"
                )),
            ),
        }
        unsolved.push(exercise);
    }
    print!("\n{} of {} solved.", numbers.len() - unsolved.len(), numbers.len());
    match unsolved.first() {
        Some(next) => println!(" Next: exercises/{}/{}.rs", set.folder(), next.name),
        None => println!(),
    }
    Ok(unsolved.is_empty())
}

/// A GPU checks nothing, so it gets only a kernel that has passed the same cases in the simulator.
fn check_one(exercise: &Exercise, set: Set, ptx: Option<&Path>) -> Result<bool> {
    let mut verdict = (exercise.check)(set, Device::Simulator);
    if let (Ok(simulated), Some(ptx)) = (&verdict, ptx) {
        let device = Device::Real { gpu: Gpu::open(0)?, ptx: std::fs::read_to_string(ptx)? };
        verdict = match (exercise.check)(set, device) {
            Ok(real) => Ok(format!("{simulated}; {real}")),
            Err(mistake) => Err(format!("on the GPU only, {mistake}")),
        };
    }
    let solved = verdict.is_ok();
    report(exercise, verdict);
    Ok(solved)
}

fn report(exercise: &Exercise, verdict: check::Verdict) {
    match verdict {
        Ok(remark) => println!("solved    {:18} {remark}", exercise.name),
        Err(mistake) => println!("UNSOLVED  {:18} {mistake}", exercise.name),
    }
}
