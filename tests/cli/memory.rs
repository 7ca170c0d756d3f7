//! Budgets follow the limits that the process has.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use super::{PHOTO, ferroclip, run};

/// A folder of black PNGs, each of which takes 4 bytes a pixel to decode.
fn squares(count: usize, side: u32) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("0.png");
    image::GrayImage::new(side, side).save(&path).unwrap();
    (1..count).for_each(|copy| fs::hard_link(&path, path.with_file_name(format!("{copy}.png"))).unwrap());
    folder
}

/// The program on the CPU, under `ulimit` with that `option`.
fn limited(option: &str, mebibytes: usize, threads: usize, arguments: &[&str]) -> Command {
    let (program, mut shell) = (ferroclip("tiny-clip", arguments), Command::new("sh"));
    shell.args(["-c", &format!("ulimit {option} {} && exec \"$@\"", mebibytes << 10), "sh"]);
    shell.arg(program.get_program()).args(program.get_args()).args(["--device", "cpu"]);
    shell.env("RAYON_NUM_THREADS", threads.to_string());
    shell
}

#[test]
fn large_images_take_turns_under_a_limit_on_memory() {
    let folder = squares(8, 6000);
    for option in ["-d", "-v"] {
        let mut embed = limited(option, 768, 16, &["embed", folder.path().to_str().unwrap()]);
        assert_eq!(run(&mut embed, 0).json().len(), 8, "ulimit {option}");
    }
}

#[test]
fn large_images_take_turns_in_a_gallery_too() {
    let folder = squares(4, 5000);
    let [photos, index, page] = ["", "index", "page.html"].map(|name| folder.path().join(name));
    let [photos, index, page] = [&photos, &index, &page].map(|path| path.to_str().unwrap());
    run(&mut limited("-d", 256, 4, &["index", photos, "--index", index]), 0);
    run(&mut limited("-d", 256, 4, &["search", "cat", "--index", index, "--html", page]), 0);
    assert_eq!(fs::read_to_string(page).unwrap().matches("<img ").count(), 4);
}

#[test]
fn a_file_that_cannot_fit_in_memory_is_not_read() {
    let folder = squares(1, 8);
    fs::File::options().write(true).open(folder.path().join("0.png")).unwrap().set_len(1 << 30).unwrap();
    let outcome = run(&mut limited("-d", 128, 1, &["embed", folder.path().to_str().unwrap(), PHOTO]), 1);
    assert!(outcome.errors()[0].ends_with("the process may use only 128 MiB"), "{}", outcome.err);
    assert_eq!(outcome.json().len(), 1);
}

#[test]
fn an_image_that_cannot_fit_in_memory_fails_alone() {
    let folder = squares(1, 6000);
    let outcome = run(&mut limited("-d", 128, 1, &["embed", folder.path().to_str().unwrap(), PHOTO]), 1);
    assert!(outcome.errors()[0].ends_with("the process may use only 128 MiB"), "{}", outcome.err);
    assert_eq!(outcome.json().len(), 1);
}
