//! An update that moves, forgets, adds and merges is killed at random moments, and still ends right.

use std::collections::BTreeSet;
use std::process::Stdio;
use std::thread::sleep;
use std::time::Instant;

use crate::harness::*;

const PARTS: usize = 8;
const PART_ROWS: usize = 5;
const ROWS: usize = PARTS * PART_ROWS;

/// The images that a search finds, by their file names, none of which may come twice.
fn searchable(sandbox: &Sandbox) -> BTreeSet<String> {
    let paths = sandbox.run("search cat --index out --top 999 --paths").succeeded();
    let names: BTreeSet<String> = paths.lines().map(|path| path.rsplit('/').next().unwrap().into()).collect();
    assert_eq!(names.len(), paths.lines().count(), "{paths}");
    names
}

#[test]
fn killed_while_following_moves_and_merging_an_index_ends_with_every_row_once() {
    let sandbox = Sandbox::new();
    for part in 0..PARTS {
        sandbox.write_all(&format!("old/{part}"), &samples(part * PART_ROWS..(part + 1) * PART_ROWS));
        sandbox.run("index old --index before").succeeded();
    }
    // The last part's files are all deleted, so only the other parts show that their folder has moved.
    sandbox.rename("old", "new");
    sandbox.remove(&format!("new/{}", PARTS - 1));
    sandbox.remove("new/0/00000.png");
    // Two parts' worth, so that there are enough to merge.
    sandbox.write("new/more.tar", tar(&samples(ROWS..ROWS + 300)));
    let kept = 1..ROWS - PART_ROWS;

    let command = "index new --index out";
    sandbox.copy("before", "out");
    let start = Instant::now();
    sandbox.run(command).counts(300, kept.len(), 0);
    let (whole_run, expected) = (start.elapsed(), BTreeSet::from_iter(sandbox.image_paths("out")));
    assert_eq!(sandbox.files("out/metadata").len(), 1);

    let (mut random, mut midway) = (fastrand::Rng::with_seed(7), 0);
    for round in 0.. {
        sandbox.remove("out");
        sandbox.copy("before", "out");
        let mut job = sandbox.command(command).stderr(Stdio::null()).spawn().unwrap();
        sleep(whole_run.mul_f64(random.f64()));
        job.kill().unwrap();
        let killed = !job.wait().unwrap().success();
        let first_part = |store| std::fs::read(&sandbox.files(format!("{store}/metadata"))[0]).unwrap();
        midway += usize::from(killed && first_part("out") != first_part("before"));
        let found = searchable(&sandbox);
        assert!(kept.clone().all(|id| found.contains(&format!("{id:05}.png"))));

        sandbox.run(command).succeeded();
        assert_eq!(BTreeSet::from_iter(sandbox.image_paths("out")), expected);
        sandbox.assert_holds("out", kept.clone().chain(ROWS..ROWS + 300));
        if midway >= 15 {
            break;
        }
        assert!(round < 200, "only {midway} kills came after the first change");
    }
}
