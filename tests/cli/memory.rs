//! Budgets follow the limits that the process has.

use std::process::Command;

use super::{ferroclip, run};

/// Each takes 108 MB to decode, so that all at once would pass the limit.
#[test]
fn large_images_take_turns_under_a_limit_on_memory() {
    const FILES: usize = 8;
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("0.png");
    image::GrayImage::new(6000, 6000).save(&path).unwrap();
    (1..FILES)
        .for_each(|copy| std::fs::hard_link(&path, path.with_file_name(format!("{copy}.png"))).unwrap());

    let embed = ferroclip("tiny-clip", &["embed", folder.path().to_str().unwrap(), "--device", "cpu"]);
    for limit in ["-d", "-v"] {
        let mut limited = Command::new("sh");
        limited.args(["-c", &format!("ulimit {limit} 786432 && exec \"$@\""), "sh"]);
        limited.arg(embed.get_program()).args(embed.get_args()).env("RAYON_NUM_THREADS", "16");
        assert_eq!(run(&mut limited, 0).json().len(), FILES, "ulimit {limit}");
    }
}
