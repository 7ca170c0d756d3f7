//! An update that moves, forgets, adds and merges is killed at each of its steps, and still ends right.

use std::collections::BTreeSet;
use std::process::Command;

use crate::harness::*;

/// As many small parts as a shard keeps, so that one more brings a merge.
const PARTS: usize = 8;
const PART_ROWS: usize = 2;
const ROWS: usize = PARTS * PART_ROWS;

/// A library that kills its process at step `FATAL_STEP`. A step is a removal or a sync, and a writer
/// syncs both before and after it gives files their names.
const KILLER: &str = r#"
    #include <fcntl.h>
    #include <signal.h>
    #include <stdlib.h>
    #include <unistd.h>
    static _Atomic int steps;
    static void step(void) { if (++steps == atoi(getenv("FATAL_STEP"))) raise(SIGKILL); }
    int fsync(int file) { step(); return 0; }
    int unlink(const char *path) { step(); return unlinkat(AT_FDCWD, path, 0); }"#;

/// The images that a search finds, by their file names, none of which may come twice.
fn searchable(sandbox: &Sandbox) -> BTreeSet<String> {
    let paths = sandbox.run("search cat --index out --top 999 --paths").succeeded();
    let names: BTreeSet<String> = paths.lines().map(|path| path.rsplit('/').next().unwrap().into()).collect();
    assert_eq!(names.len(), paths.lines().count(), "{paths}");
    names
}

#[test]
fn killed_at_any_step_of_following_moves_and_merging_an_index_ends_with_every_row_once() {
    let sandbox = Sandbox::new();
    sandbox.write("killer.c", KILLER);
    let compile = ["-shared", "-fPIC", "-okiller.so", "killer.c"];
    assert!(Command::new("cc").args(compile).current_dir(sandbox.path("")).status().unwrap().success());

    sandbox.write_all("old/deleted", &samples([99]));
    for part in 0..PARTS {
        sandbox.write_all("old", &samples(part * PART_ROWS..(part + 1) * PART_ROWS));
        sandbox.run("index old --index before").succeeded();
    }
    // Only the files that have moved show where to look for the deleted one.
    sandbox.rename("old", "new");
    sandbox.remove("new/deleted");
    sandbox.write("new/more.tar", tar(&samples([ROWS])));

    let command = "index new --index out";
    let (mut while_moving, mut while_merging) = (0, 0);
    for step in 1.. {
        sandbox.copy("before", "out");
        let mut job = sandbox.command(command);
        job.env("LD_PRELOAD", sandbox.path("killer.so")).env("FATAL_STEP", step.to_string());
        let run = Run::from(job.output().unwrap());
        if run.code.is_some() {
            run.counts(1, ROWS, 0);
            break;
        }
        let tables = Vec::from_iter(sandbox.files("out/metadata").iter().map(|table| read_table(table)));
        let has_moved = |path: &serde_json::Value| path.as_str().unwrap().starts_with("new/");
        let moved = tables.iter().filter(|rows| has_moved(&rows.last().unwrap()["image_path"])).count();
        while_moving += usize::from((1..PARTS).contains(&moved) && moved < tables.len());
        while_merging += usize::from(tables.len() > 1 && tables.last().unwrap().len() > ROWS);
        let found = searchable(&sandbox);
        assert!((0..ROWS).all(|id| found.contains(&format!("{id:05}.png"))), "step {step}");

        sandbox.run(command).succeeded();
        assert!(sandbox.image_paths("out").iter().all(|path| path.starts_with("new/")), "step {step}");
        sandbox.assert_holds("out", 0..=ROWS);
        sandbox.remove("out");
    }
    assert!(while_moving >= PARTS && while_merging >= PARTS, "{while_moving} and {while_merging} kills");
    assert_eq!(sandbox.files("out/metadata").len(), 1);
}
