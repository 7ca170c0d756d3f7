//! Rows follow their files, but only on evidence. Version 1 has no inodes, so there it is the content.

use std::io::Cursor;

use crate::harness::*;

const VERSIONS: [u32; 2] = [1, 2];

/// A picture of the same size in bytes as any other.
fn frame(id: usize) -> Vec<u8> {
    let mut bmp = Cursor::new(Vec::new());
    image::load_from_memory(&image(id)).unwrap().write_to(&mut bmp, image::ImageFormat::Bmp).unwrap();
    bmp.into_inner()
}

fn write_frame(sandbox: &Sandbox, path: &str, id: usize) {
    sandbox.write(path, frame(id));
    sandbox.backdate(path);
}

/// Checks that the store has these absolute paths, each with the embedding of its frame.
fn assert_frames(sandbox: &Sandbox, frames: &[(&str, usize)]) {
    let (rows, mut model) = (sandbox.rows("out"), model());
    assert_eq!(rows.len(), frames.len());
    for &(path, id) in frames {
        let row = rows.iter().find(|row| row.cells["ferroclip_file"] == sandbox.path(path).to_str().unwrap());
        assert!(same(&row.unwrap().image, &embed_images(&mut model, &[id])[0]), "{path}");
    }
}

fn assert_none_gone(sandbox: &Sandbox) {
    let hits =
        sandbox.command("search cat --index out --top 99 --json --model").arg(fixture("tiny-clip")).output();
    let hits = json_lines(&Run::from(hits.unwrap()).succeeded());
    assert!(hits.iter().all(|hit| hit["gone"] == false), "{hits:?}");
}

#[test]
fn name_size_and_time_do_not_prove_a_move() {
    for (version, command) in VERSIONS.into_iter().flat_map(|version| {
        ["embed frames --out ../out", "index frames --index ../out"].map(|command| (version, command))
    }) {
        let sandbox = Sandbox::new();
        sandbox.begin_store("out", version);
        write_frame(&sandbox, "a/frames/0.bmp", 0);
        sandbox.run_in("a", command).counts(1, 0, 0);
        // The next file may well get this one's inode.
        sandbox.remove("a");
        write_frame(&sandbox, "b/frames/0.bmp", 1);
        sandbox.run_in("b", command).counts(1, 0, 0);
        sandbox.run_in("b", "index frames --index ../out").counts(0, 1, 0);
        assert_frames(&sandbox, &[("a/frames/0.bmp", 0), ("b/frames/0.bmp", 1)]);
    }
}

#[test]
fn one_picture_in_common_does_not_prove_a_move() {
    let packed = |last: usize| tar(&vec![("0.bmp".into(), frame(0)), ("1.bmp".into(), frame(last))]);
    for version in VERSIONS {
        let sandbox = Sandbox::new();
        sandbox.begin_store("out", version);
        for (folder, last, caption) in [("a", 1, "cat"), ("b", 2, "dog")] {
            sandbox
                .write_all(folder, &vec![("0.tar".into(), packed(last)), ("0.txt".into(), caption.into())]);
            write_frame(&sandbox, &format!("{folder}/0.bmp"), 0);
            ["0.tar", "0.txt"].iter().for_each(|name| sandbox.backdate(format!("{folder}/{name}")));
            sandbox.run_in(folder, "embed . --out ../out").counts(3, 0, 0);
            // Moved aside and not deleted, so that its inodes are not used again.
            sandbox.rename(folder, &format!("old-{folder}"));
        }
        assert_eq!(sandbox.rows("out").len(), 6);
    }
}

#[test]
fn a_version_1_tar_is_followed_though_its_labels_were_not_stored() {
    let sandbox = Sandbox::new();
    sandbox.begin_store("out", 1);
    // The first release passed over `.cls`, as every release does over `.xyz`.
    for (path, extension) in [("a/0.tar", "xyz"), ("b/0.tar", "cls")] {
        sandbox.write(path, tar(&[samples([0]), vec![(format!("00000.{extension}"), "7".into())]].concat()));
        sandbox.backdate(path);
    }
    sandbox.run("index a --index out").counts(1, 0, 0);
    sandbox.remove("a");
    sandbox.run("index b --index out").counts(0, 1, 0);
    assert_eq!(sandbox.image_paths("out"), ["b/0.tar/00000.png"]);
}

#[test]
fn rows_follow_a_copy_with_new_times_once_the_original_is_gone() {
    for version in VERSIONS {
        let sandbox = Sandbox::new();
        sandbox.begin_store("out", version);
        sandbox.write_all("a", &samples(0..2));
        sandbox.write("a/0.tar", tar(&samples(2..4)));
        sandbox.files("a").iter().for_each(|file| sandbox.backdate(file));
        sandbox.run("index a --index out").counts(4, 0, 0);
        sandbox.write_all("b", &samples(0..2));
        sandbox.write("b/renamed.tar", tar(&samples(2..4)));
        sandbox.remove("a");
        sandbox.run("index b --index out").counts(0, 4, 0);
        sandbox.assert_holds("out", 0..4);
        assert_none_gone(&sandbox);
    }
}

#[test]
fn a_moved_working_folder_loses_its_deleted_photo_and_has_its_edited_one_once() {
    for (version, other_disk, embed_first) in
        [(2, false, false), (2, false, true), (2, true, false), (1, false, false), (1, true, true)]
    {
        let sandbox = Sandbox::new();
        sandbox.begin_store("out", version);
        sandbox.write_all("a/in", &samples(0..2));
        sandbox.write("a/in/00001.png", image(99));
        sandbox.write_all("a/in/emptied", &samples([9]));
        sandbox.write("a/in/0.tar", tar(&samples(2..4)));
        sandbox.run_in("a", "index in --index ../out").counts(5, 0, 0);
        if other_disk {
            sandbox.copy("a", "b");
            sandbox.remove("a");
        } else {
            sandbox.rename("a", "b");
        }
        sandbox.remove("b/in/emptied");
        sandbox.write("b/in/00001.png", image(1));
        if embed_first {
            sandbox.run_in("b", "embed in --out ../out").counts(1, 3, 0);
        }
        let done = usize::from(!embed_first);
        sandbox.run_in("b", "index in --index ../out").counts(done, 4 - done, 0);
        sandbox.assert_holds("out", 0..4);
        assert_none_gone(&sandbox);

        // While the first is still there, a copy is other images.
        sandbox.copy("b", "c");
        sandbox.run_in("c", "index in --index ../out").counts(4, 0, 0);
        assert_eq!(sandbox.rows("out").len(), 8);
    }
}

#[test]
fn rows_follow_a_renamed_folder_subfolder_or_file() {
    for version in VERSIONS {
        let sandbox = Sandbox::new();
        sandbox.begin_store("out", version);
        sandbox.write_all("in", &samples(0..2));
        sandbox.write_all("in/sub", &samples(2..4));
        sandbox.write("in/sub/a.tar", tar(&samples(4..6)));
        sandbox.run("index in --index out").counts(6, 0, 0);
        let embeddings = sandbox.files("out/img_emb");

        sandbox.rename("in", "photos");
        sandbox.run("index photos --index out").counts(0, 6, 0);
        sandbox.rename("photos/sub", "photos/trip");
        sandbox.link("photos/sub", "trip");
        sandbox.run("index photos --index out").counts(0, 6, 0);
        sandbox.rename("photos/trip/a.tar", "photos/b.tar");
        sandbox.run("embed photos --out out").counts(0, 6, 0);

        let folders = ["photos", "photos/trip", "photos/b.tar"];
        let expected = (0..6).map(|id| format!("{}/{id:05}.png", folders[id / 2]));
        assert_eq!(sandbox.image_paths("out"), Vec::from_iter(expected));
        assert_eq!(sandbox.files("out/img_emb"), embeddings);
        sandbox.assert_holds("out", 0..6);
        assert_none_gone(&sandbox);
    }
}

/// Only a second read could tell that the content is no longer an image.
#[test]
fn a_file_that_is_known_by_its_inode_is_not_read() {
    let sandbox = Sandbox::new();
    write_frame(&sandbox, "in/0.bmp", 0);
    sandbox.run("index in --index out").counts(1, 0, 0);
    sandbox.rename("in/0.bmp", "in/1.bmp");
    sandbox.write("in/1.bmp", vec![0; frame(0).len()]);
    sandbox.backdate("in/1.bmp");
    sandbox.run("index in --index out").counts(0, 1, 0);
    assert_frames(&sandbox, &[("in/1.bmp", 0)]);
}

#[test]
fn frames_that_are_renumbered_keep_their_own_embeddings() {
    let sandbox = Sandbox::new();
    (0..3).for_each(|id| write_frame(&sandbox, &format!("in/{id}.bmp"), id));
    sandbox.run("index in --index out").counts(3, 0, 0);
    (0..3).rev().for_each(|id| sandbox.rename(&format!("in/{id}.bmp"), &format!("in/{}.bmp", id + 1)));
    sandbox.run("index in --index out").succeeded();
    assert_frames(&sandbox, &[("in/1.bmp", 0), ("in/2.bmp", 1), ("in/3.bmp", 2)]);
}

#[test]
fn a_copy_of_one_photo_does_not_cost_an_unplugged_disk_its_other_rows() {
    for folder in ["home/photos", "media/backup/photos"] {
        let (sandbox, copy) = (Sandbox::new(), format!("{folder}/0.bmp"));
        (0..2).for_each(|id| write_frame(&sandbox, &format!("media/disk/photos/{id}.bmp"), id));
        sandbox.run("index media/disk/photos --index out").counts(2, 0, 0);
        write_frame(&sandbox, &copy, 0);
        sandbox.rename("media/disk", "unplugged");
        sandbox.run(&format!("index {folder} --index out")).succeeded();
        assert_frames(&sandbox, &[(&copy, 0), ("media/disk/photos/1.bmp", 1)]);
    }
}
