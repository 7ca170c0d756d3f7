//! The program on a GPU, and on stand-in drivers that fail in each way.

use std::fs;
use std::io::Write;
use std::process::Command;

use crate::{PHOTO, Run, cosine, expected, ferroclip, program, real_gpu, run};

/// A folder with a `libcuda.so.1` that has CUDA `version`, such as 12040, and one GPU. Each of its
/// functions succeeds, but for `failing`, which returns `code`. It has words for codes under 1,000.
fn mock_driver(version: u32, failing: &str, code: u32) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    let source = format!(
        r#"#include <stdio.h>
        #include <string.h>
        #define STATUS (strcmp(__func__, "{failing}") ? 0 : {code}u)
        int cuDriverGetVersion(int *version) {{ *version = {version}; return STATUS; }}
        int cuInit(unsigned flags) {{ return STATUS; }}
        int cuDeviceGetCount(int *count) {{ *count = 1; return STATUS; }}
        int cuDeviceGet(int *device, int ordinal) {{ *device = 0; return STATUS; }}
        int cuDeviceGetName(char *name, int len, int device) {{ strcpy(name, "mock"); return STATUS; }}
        static int say(const char *format, unsigned code, const char **text) {{
            static char words[32];
            sprintf(words, format, code);
            *text = code < 1000 ? words : NULL;
            return !*text;
        }}
        int cuGetErrorString(unsigned code, const char **text) {{ return say("text of %u", code, text); }}
        int cuGetErrorName(unsigned code, const char **text) {{ return say("NAME_%u", code, text); }}"#
    );
    fs::write(folder.path().join("driver.c"), source).unwrap();
    // Rust itself links with `cc`.
    run(Command::new("cc").args(["-shared", "-fPIC", "-olibcuda.so.1", "driver.c"]).current_dir(&folder), 0);
    folder
}

#[test]
fn a_driver_that_is_too_old_or_has_no_gpu_is_named_and_only_auto_falls_back() {
    for (version, cause) in [
        (12020, "the driver is too old: it has CUDA 12.2, and 12.4 (driver 550) is needed"),
        (12040, "starting the driver failed: text of 100 (NAME_100)"),
    ] {
        let (driver, cause) = (mock_driver(version, "cuInit", 100), format!("no usable GPU: {cause}"));
        let embed = |device, status| {
            let mut command = ferroclip("tiny-clip", &["embed", PHOTO, "--device", device]);
            run(command.env("LD_LIBRARY_PATH", driver.path()), status)
        };
        let Run { out, err } = embed("cuda", 1);
        assert_eq!((&*out, err), ("", format!("error: {cause}\n")));
        let auto = embed("auto", 0);
        assert!(auto.err.starts_with("device: CPU") && auto.err.contains(&cause), "{}", auto.err);
        assert_eq!(auto.json().len(), 1);
    }
}

#[test]
fn any_driver_code_is_given_in_the_drivers_own_words() {
    // We call the first function ourselves, and the second through cust.
    for (function, operation) in [("cuInit", "starting the driver"), ("cuDeviceGetName", "opening the GPU")] {
        for code in [46, 221, 223, 807, 999, u32::MAX] {
            let driver = mock_driver(12040, function, code);
            let outcome =
                run(program(&["info", "--device", "cuda"]).env("LD_LIBRARY_PATH", driver.path()), 1);
            let cause = match code {
                ..1000 => format!("text of {code} (NAME_{code})"),
                _ => format!("unknown error (code {code})"),
            };
            assert_eq!(outcome.errors(), [format!("no usable GPU: {operation} failed: {cause}")]);
        }
    }
}

#[test]
fn on_a_gpu_embed_gives_transformers_embeddings() {
    if let Some(why) = real_gpu::reason_to_skip() {
        // Straight to standard error, which the test harness does not capture.
        return writeln!(std::io::stderr(), "skipped the program's test on a GPU: {why}").unwrap();
    }
    let answers = expected("tiny-siglip");
    let mut command =
        ferroclip("tiny-siglip", &["embed", PHOTO, "--text", "a photo of a cat", "--device", "cuda"]);
    match std::env::var_os("CUDA_VISIBLE_DEVICES") {
        Some(devices) => command.env("CUDA_VISIBLE_DEVICES", devices),
        None => command.env_remove("CUDA_VISIBLE_DEVICES"),
    };
    let lines = run(&mut command, 0).json();
    assert!(cosine(&lines[0]["embedding"], &answers["images"]["plain.png"]) > 0.9999);
    assert!(cosine(&lines[1]["embedding"], &answers["texts"][0]["embedding"]) > 0.9999);
}

#[test]
fn a_gpu_test_is_skipped_only_if_there_is_no_device_and_none_is_required() {
    const NO_DEVICE: u32 = 100;
    const IN_EXCLUSIVE_USE: u32 = 46;
    for (code, required, skips) in
        [(NO_DEVICE, "", true), (NO_DEVICE, "1", false), (IN_EXCLUSIVE_USE, "", false)]
    {
        let driver = mock_driver(12040, "cuInit", code);
        let mut test = Command::new(std::env::current_exe().unwrap());
        test.args(["--exact", "driver::on_a_gpu_embed_gives_transformers_embeddings"]);
        test.env("LD_LIBRARY_PATH", driver.path()).env("FERROCLIP_REQUIRE_GPU", required);
        let Run { err, .. } = run(&mut test, if skips { 0 } else { 101 });
        assert_eq!(err.contains("skipped"), skips, "{err}");
    }
}
