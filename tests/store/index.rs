//! `index` follows a folder, and forgets only on evidence.

use std::fs;

use crate::harness::*;

#[test]
fn only_what_is_new_or_changed_is_embedded_and_what_is_deleted_goes() {
    let sandbox = Sandbox::new();
    sandbox.write_all("in", &samples(0..6));
    sandbox.write("in/00001.png", image(99));
    sandbox.write("in/00002.txt", "a first draft");
    sandbox.write_all("in/emptied", &samples([6]));
    sandbox.write("in/a.tar", tar(&samples(7..9)));
    sandbox.write("in/b.tar", tar(&samples(9..11)));
    sandbox.run("index in --index out").counts(11, 0, 0);
    let parts = sandbox.files("out/metadata");
    sandbox.run("index ./in/ --index out").counts(0, 11, 0);
    assert_eq!(sandbox.files("out/metadata"), parts);

    sandbox.write("in/00001.png", image(1));
    sandbox.write("in/00002.txt", caption(2));
    sandbox.write("in/b.tar", tar(&samples(10..12)));
    sandbox.write_all("in", &samples([12]));
    sandbox.files("in/emptied").iter().for_each(|file| fs::remove_file(file).unwrap());
    fs::remove_file(sandbox.path("in/00003.png")).unwrap();
    sandbox.run("index in --index out").counts(5, 5, 0);
    sandbox.assert_holds("out", [0, 1, 2, 4, 5, 7, 8, 10, 11, 12]);
}

#[test]
fn a_missing_or_empty_folder_never_empties_an_index() {
    let sandbox = Sandbox::new();
    sandbox.write_all("in", &samples(0..3));
    sandbox.run("index in --index out").counts(3, 0, 0);
    fs::rename(sandbox.path("in"), sandbox.path("away")).unwrap();
    sandbox.run("index in --index out").refused("in: No such file");
    fs::create_dir(sandbox.path("in")).unwrap();
    sandbox.run("index in --index out").refused("is it mounted?");
    sandbox.assert_holds("out", 0..3);

    fs::rename(sandbox.path("away"), sandbox.path("in")).unwrap();
    sandbox.run("index in --index out").counts(0, 3, 0);
}

#[test]
fn images_behind_a_link_to_an_absent_disk_stay() {
    let sandbox = Sandbox::new();
    sandbox.write_all("in", &samples(0..2));
    sandbox.write_all("disk", &samples(2..4));
    sandbox.link("in/more", "../disk");
    sandbox.run("index in --index out").counts(4, 0, 0);
    fs::rename(sandbox.path("disk"), sandbox.path("away")).unwrap();
    sandbox.run("index in --index out").counts(0, 2, 1);
    sandbox.assert_holds("out", 0..4);
    sandbox.run("index in --index out --forget-missing").counts(0, 2, 1);
    sandbox.assert_holds("out", 0..2);
}

/// `/dev/shm` is another file system, so a link to it looks like a mount, and needs no privileges.
#[cfg(target_os = "linux")]
#[test]
fn images_below_an_empty_or_removed_mount_point_stay() {
    let (sandbox, disk) = (Sandbox::new(), tempfile::tempdir_in("/dev/shm").unwrap());
    let disk = disk.path().to_str().unwrap();
    sandbox.write_all("in", &samples(0..2));
    sandbox.write_all(disk, &samples(2..4));
    sandbox.link("in/more", disk);
    sandbox.run("index in --index out").counts(4, 0, 0);

    fs::remove_file(sandbox.path("in/more")).unwrap();
    fs::create_dir(sandbox.path("in/more")).unwrap();
    for is_removed in [false, false, true, true] {
        if is_removed {
            fs::remove_dir(sandbox.path("in/more")).ok();
        }
        let run = sandbox.run("index in --index out");
        run.counts(0, 2, 1);
        assert!(run.stderr.contains("in/more: no longer mounted"));
    }
    sandbox.assert_holds("out", 0..4);
    sandbox.run("index in --index out --forget-missing").counts(0, 2, 0);
    sandbox.run("index in --index out").counts(0, 2, 0);
    sandbox.assert_holds("out", 0..2);
}

#[test]
fn an_index_holds_many_folders_and_can_drop_one() {
    let sandbox = Sandbox::new();
    sandbox.write_all("in", &samples(0..2));
    sandbox.write_all("in2", &samples(2..4));
    sandbox.run("index in2 --index out").counts(2, 0, 0);
    sandbox.run("index in --index out").counts(2, 0, 0);
    sandbox.assert_holds("out", 0..4);
    fs::remove_dir_all(sandbox.path("in")).unwrap();
    sandbox.run("index in --index out --forget-missing").counts(0, 0, 0);
    sandbox.assert_holds("out", 2..4);
}

#[test]
fn what_a_walk_passes_over_keeps_its_rows_until_it_changes_or_goes() {
    let sandbox = Sandbox::new();
    sandbox.write_all("in", &samples(0..1));
    sandbox.write("in/x.tar.gz", gzip(&tar(&samples(1..3))));
    sandbox.write("in/a.dat", image(3));
    sandbox.write("in/b.dat", image(4));
    sandbox.run("embed in/x.tar.gz in/a.dat in/b.dat in --out out").counts(5, 0, 0);
    sandbox.run("index in --index out").succeeded();
    assert_eq!(sandbox.rows("out").len(), 5);

    sandbox.write("in/a.dat", "no longer an image");
    sandbox.remove("in/b.dat");
    sandbox.run("index in --index out").succeeded();
    sandbox.assert_holds("out", 0..3);
}

#[test]
fn excluding_deletes_no_row_unless_that_is_asked_for() {
    let sandbox = Sandbox::new();
    sandbox.write_all("in", &samples(0..2));
    sandbox.write_all("in/@eaDir", &samples([2]));
    sandbox.write_all("in/drafts", &samples([3]));
    sandbox.write("in/a.tar", tar(&samples(4..6)));
    sandbox.write("in/film.mp4", "a video");
    sandbox.run("index in --index out --all").counts(6, 0, 0);

    let command = "index in --index out --exclude drafts --exclude 0000[15].png";
    for words in [command.into(), format!("{command} --forget-missing")] {
        let run = sandbox.run(&words);
        run.counts(0, 2, 0);
        for line in ["kept 4 now excluded", " excluded, as trash", "1 .mp4"] {
            assert!(run.stderr.contains(line), "{run:?}");
        }
        sandbox.assert_holds("out", 0..6);
    }
    sandbox.run(&format!("{command} --forget-excluded")).counts(0, 2, 0);
    sandbox.assert_holds("out", [0, 4]);
}

#[test]
fn many_small_updates_leave_few_parts() {
    for version in [1, 2] {
        let sandbox = Sandbox::new();
        sandbox.begin_store("out", version);
        for id in 0..30 {
            sandbox.write_all("in", &samples([id]));
            sandbox.run("index in --index out").counts(1, id, 0);
            assert!(sandbox.files("out/metadata").len() <= 8);
        }
        sandbox.assert_holds("out", 0..30);
        assert!(sandbox.rows("out").iter().map(Row::id).eq(0..30));
    }
}
