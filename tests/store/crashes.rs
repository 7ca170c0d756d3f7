//! Kills, full disks, rivals and damage: nothing is lost, and nothing comes twice.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::Instant;

use crate::harness::*;

/// Enough for three parts.
const IMAGES: usize = 900;

fn collection() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write_all("in", &samples(0..300));
    sandbox.write("in/0.tar", tar(&samples(300..600)));
    sandbox.write("in/1.tar", tar(&samples(600..IMAGES)));
    sandbox
}

/// Every file that a reader can see is whole, and every part that has metadata has the rest.
fn assert_parts_whole(sandbox: &Sandbox, store: &str) {
    for table in sandbox.files(format!("{store}/metadata")) {
        let number = table.file_stem().unwrap().to_str().unwrap().strip_prefix("metadata").unwrap();
        let rows = |name| read_matrix(&sandbox.path(format!("{store}/{name}/{name}{number}.npy"))).len();
        assert_eq!(["img_emb", "text_emb"].map(rows), [read_table(&table).len(); 2]);
    }
}

#[test]
fn killed_at_random_moments_a_job_ends_with_every_row_once() {
    let sandbox = collection();
    assert_kills_lose_nothing(&sandbox);
    sandbox.assert_holds("undisturbed", 0..IMAGES);
}

#[test]
fn killed_at_random_moments_a_job_on_parquet_files_ends_with_every_row_once() {
    let (sandbox, ten_rows) = (Sandbox::new(), fs::read(fixture("parquet/hugging-face.parquet")).unwrap());
    (0..IMAGES / 10).for_each(|number| sandbox.write(format!("in/{number}.parquet"), &ten_rows));
    assert_kills_lose_nothing(&sandbox);
}

/// However often `embed in` is killed, it ends with the rows of a job that never was.
fn assert_kills_lose_nothing(sandbox: &Sandbox) {
    let start = Instant::now();
    sandbox.run("embed in --out undisturbed").counts(IMAGES, 0, 0);
    let (whole_run, expected) = (start.elapsed(), sandbox.rows("undisturbed"));

    let mut random = fastrand::Rng::with_seed(6);
    let (mut kills, mut kills_midway) = (0, 0);
    for round in 0.. {
        let (store, command) = (format!("out{round}"), format!("embed in --out out{round}"));
        for _ in 0..6 {
            let mut job = sandbox.command(&command).stderr(Stdio::null()).spawn().unwrap();
            sleep(whole_run.mul_f64(random.f64() * 0.9));
            job.kill().unwrap();
            if job.wait().unwrap().success() {
                break;
            }
            assert_parts_whole(sandbox, &store);
            kills += 1;
            kills_midway += usize::from(!sandbox.files(format!("{store}/metadata")).is_empty());
        }
        sandbox.run(&command).succeeded();
        let rows = sandbox.rows(&store);
        assert_eq!(rows.len(), IMAGES);
        for (row, expected) in rows.iter().zip(&expected) {
            assert!(
                row.cells == expected.cells
                    && same(&row.image, &expected.image)
                    && same(&row.text, &expected.text)
            );
        }
        if kills >= 30 && kills_midway >= 5 {
            break;
        }
        assert!(round < 100, "only {kills_midway} of {kills} kills came after a first part");
    }
}

/// As an unfinished copy leaves it, or a kill at a moment too short for a random one to find.
#[test]
fn a_part_that_lacks_a_file_is_named_set_aside_and_done_again() {
    let sandbox = collection();
    sandbox.run("embed in --out out").counts(IMAGES, 0, 0);
    for folders in [&["metadata"][..], &["metadata", "text_emb"], &["text_emb"], &["img_emb"]] {
        let last = |folder: &str| sandbox.files(format!("out/{folder}")).pop().unwrap();
        let (lost, missing) = (read_table(&last("metadata")).len(), last(folders[0]));
        let images = (fs::read(last("img_emb")).unwrap(), last("img_emb"));
        folders.iter().for_each(|folder| fs::remove_file(last(folder)).unwrap());
        let warning =
            format!("warning: out/{}/{}: missing", folders[0], missing.file_name().unwrap().display());

        // A search needs no text embeddings.
        let (search, harmed) = (sandbox.run("search cat --index out --top 9999"), folders != ["text_emb"]);
        assert_eq!(search.stderr.contains(&warning), harmed, "{}", search.stderr);
        assert_eq!(search.succeeded().lines().count(), if harmed { IMAGES - lost } else { IMAGES });

        let run = sandbox.run("embed in --out out");
        run.counts(lost, IMAGES - lost, 0);
        assert!(run.stderr.contains(&warning), "{run:?}");
        let aside = sandbox.path("out/.ferroclip/incomplete/img_emb").join(images.1.file_name().unwrap());
        assert!(folders == ["img_emb"] || fs::read(aside).unwrap() == images.0);
        assert!(!missing.exists(), "a file that came late would join another part");
    }
    sandbox.assert_holds("out", 0..IMAGES);
}

#[test]
fn a_merge_that_was_killed_before_it_removed_the_old_parts_shows_each_image_once() {
    let sandbox = Sandbox::new();
    for id in 0..9 {
        if id == 8 {
            sandbox.copy("out", "unmerged");
        }
        sandbox.write_all("in", &samples([id]));
        sandbox.run("index in --index out").counts(1, id, 0);
    }
    assert_eq!(sandbox.files("out/metadata").len(), 1);
    for folder in ["img_emb", "text_emb", "metadata"] {
        sandbox.copy(format!("unmerged/{folder}"), "out");
    }
    fs::remove_file(&sandbox.files("out/metadata")[0]).unwrap();
    let (search, index) = (sandbox.run("search cat --index out"), sandbox.run("index in --index out"));
    assert!(!search.stderr.contains("warning") && !index.stderr.contains("warning"));
    assert_eq!(search.succeeded().lines().count(), 9);
    index.counts(0, 9, 0);
    sandbox.assert_holds("out", 0..9);
}

#[test]
fn an_index_killed_while_replacing_a_part_shows_each_image_once() {
    let sandbox = Sandbox::new();
    sandbox.write_all("in", &samples(0..4));
    sandbox.run("index in --index out").counts(4, 0, 0);
    let old = ["img_emb", "text_emb", "metadata"].map(|name| sandbox.files(format!("out/{name}")).remove(0));
    let old = old.map(|file| (fs::read(&file).unwrap(), file));
    fs::remove_file(sandbox.path("in/00000.png")).unwrap();
    sandbox.run("index in --index out").counts(0, 3, 0);

    old.iter().for_each(|(bytes, file)| sandbox.write(file, bytes));
    assert_eq!(sandbox.run("search cat --index out").succeeded().lines().count(), 3);
    sandbox.run("index in --index out").counts(0, 3, 0);
    sandbox.assert_holds("out", 1..4);
}

#[test]
fn a_full_disk_stops_the_job_and_the_same_command_carries_on() {
    let sandbox = collection();
    // Too small for the manifest, for any part, and for all but the first.
    for (bytes, parts) in [(10, 0), (4_000, 0), (40_000, 1)] {
        let mut command = sandbox.command("embed in --out out");
        let limit = libc::rlimit { rlim_cur: bytes, rlim_max: bytes };
        // SAFETY: `setrlimit` is a bare system call, which is allowed between fork and exec.
        unsafe {
            command.pre_exec(move || match libc::setrlimit(libc::RLIMIT_FSIZE, &limit) {
                0 => Ok(()),
                _ => Err(io::Error::last_os_error()),
            })
        };
        Run::from(command.output().unwrap()).refused("File too large");
        assert_eq!(sandbox.files("out/metadata").len(), parts);
        assert_parts_whole(&sandbox, "out");
        assert!(sandbox.files("out/.ferroclip/staging_00000").is_empty(), "the space is not given back");
    }
    let kept = sandbox.rows("out").len();
    sandbox.run("embed in --out out").counts(IMAGES - kept, kept, 0);
    sandbox.assert_holds("out", 0..IMAGES);
}

#[test]
fn a_second_writer_of_a_shard_is_refused_while_other_shards_go_on() {
    let sandbox = Sandbox::new();
    sandbox.write("1.tar", tar(&samples(2..4)));
    // The first writer waits on a pipe, for as long as the test needs.
    assert!(Command::new("mkfifo").arg(sandbox.path("0.tar")).status().unwrap().success());
    let command = |shard| format!("embed {{0..1}}.tar --out out --shard {shard}/2");
    let first = sandbox.command(&command(0)).stderr(Stdio::piped()).spawn().unwrap();
    let mut pipe = File::create(sandbox.path("0.tar")).unwrap();

    sandbox.run(&command(0)).refused("another process is writing shard 0/2");
    sandbox.run(&command(1)).counts(2, 0, 0);
    pipe.write_all(&tar(&samples(0..2))).unwrap();
    drop(pipe);
    Run::from(first.wait_with_output().unwrap()).counts(2, 0, 0);
    sandbox.assert_holds("out", 0..4);
    // The pipe is still there, with nobody to fill it.
    sandbox.run("search cat --index out --html page.html").succeeded();
}

#[test]
fn a_damaged_file_is_named_and_removing_it_mends_the_store() {
    let sandbox = Sandbox::new();
    sandbox.write_all("in", &samples(0..3));
    sandbox.run("embed in --out out").counts(3, 0, 0);
    for folder in ["out/img_emb", "out/metadata"] {
        let file = sandbox.files(folder).remove(0);
        let bytes = fs::read(&file).unwrap();
        sandbox.write(&file, &bytes[..bytes.len() - 10]);
        let cause = format!("{}: damaged", file.file_name().unwrap().display());
        sandbox.run("search cat --index out").refused(&cause);
        sandbox.run("embed in --out out").refused(&cause);
        fs::remove_file(file).unwrap();
        sandbox.run("embed in --out out").counts(3, 0, 0);
    }
    sandbox.assert_holds("out", 0..3);
}
