//! The programs in examples/, which `cargo test` builds beside this one.
//!
//! Where they are elsewhere, `FERROCLIP_EXAMPLES` names their folder. `FERROCLIP_RESNET` may name a folder
//! with a copy of microsoft/resnet-50.

use ferroclip::Error;
use ferroclip::cuda::Gpu;
use ferroclip::unstable::{Checkpoint, Repository};
use libtest_mimic::{Completion, Failed, Trial};
use std::path::PathBuf;
use std::process::Command;

#[derive(serde::Deserialize)]
struct Answer {
    model: String,
    image: String,
    logits: Vec<f64>,
}

pub fn trials(has_gpu: bool) -> Vec<Trial> {
    // The simulator takes most of a minute over each, so without a GPU only `--ignored` runs them.
    let resnet = |name: &str, options, tolerance| {
        let check = move |program| {
            // The example itself would fall back to the simulator.
            if has_gpu {
                Gpu::open(0)?;
            }
            resnet(program, options, tolerance)
        };
        trial(name, "resnet", check).with_ignored_flag(!has_gpu)
    };
    vec![trial("conv", "conv", conv), resnet("resnet_f32", &[], 2e-4), resnet("resnet_f16", &["--f16"], 0.06)]
}

fn trial(
    name: &str,
    example: &'static str,
    check: impl FnOnce(PathBuf) -> Result<Completion, Failed> + Send + 'static,
) -> Trial {
    Trial::ignorable_test(format!("examples::{name}"), move || {
        let beside = std::env::current_exe()?.with_file_name("../examples");
        let program = std::env::var_os("FERROCLIP_EXAMPLES").map_or(beside, PathBuf::from).join(example);
        if !program.exists() {
            return Ok(Completion::ignored_with("the examples are not built"));
        }
        check(program)
    })
}

/// Standard output, or standard error if the program failed.
fn run(command: &mut Command) -> Result<String, String> {
    let output = command.output().expect("the example starts");
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}

fn conv(program: PathBuf) -> Result<Completion, Failed> {
    let conv = |options: &str| run(Command::new(&program).args(options.split(' ')));
    // A corner of the image is under 4 of the 9 taps, each with 16 channels, and the bias is 1.
    assert!(conv("--init ones")?.contains("first outputs: [65.000,"));
    for options in [
        "--rank 4 --size 3 --activation quick-gelu",
        "--size 9,5 --stride 2 --groups 4 --f32 --init integers",
    ] {
        let out = conv(&format!("{options} --verify --time"))?;
        assert!(out.contains("verified") && out.contains("TFLOP/s"), "{out}");
    }
    for (options, naming) in [("--window 11", "window"), ("--size 3,3,3", "--size"), ("--groups 0", "groups")]
    {
        let error = conv(options).unwrap_err();
        assert!(
            error.starts_with("error: ") && error.contains(naming) && error.lines().count() == 1,
            "{error}"
        );
    }
    Ok(Completion::Completed)
}

/// Against transformers in f32: see scripts/resnet_logits.py.
fn resnet(program: PathBuf, options: &[&str], tolerance: f64) -> Result<Completion, Failed> {
    let answer: Answer = serde_json::from_slice(&std::fs::read("tests/fixtures/resnet-50.json")?)?;
    let model = std::env::var("FERROCLIP_RESNET").unwrap_or(answer.model);
    if let Err(why @ Error::Unreachable { .. }) =
        Repository::open(&model).and_then(|files| Checkpoint::open(&files))
    {
        return Ok(Completion::ignored_with(why));
    }
    let image = format!("tests/fixtures/{}", answer.image);
    let out = run(Command::new(program).args([&image, "--model", &model, "--logits"]).args(options))?;
    let logits: Vec<f64> = serde_json::from_str(&out)?;
    assert_eq!(logits.len(), answer.logits.len());
    for (class, (logit, expected)) in logits.iter().zip(answer.logits).enumerate() {
        assert!((logit - expected).abs() <= tolerance, "class {class} has {logit}, not {expected}");
    }
    Ok(Completion::Completed)
}
