//! Folders, tars and shards, as people really have them.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use serde_json::{Value, json};

use crate::harness::*;

#[test]
fn a_folder_may_have_any_names_and_links() {
    let sandbox = Sandbox::new();
    let names: [&[u8]; 7] = [
        b"in/.hidden.png",
        b"in/A.PNG",
        b"in/caf\xe8.png",
        b"in/caf\xe9.png",
        b"in/no extension",
        b"in/sub.jpg/new\nline {0..1} 100%41.Jpeg",
        b"elsewhere/far.png",
    ];
    names.iter().enumerate().for_each(|(id, name)| sandbox.write(OsStr::from_bytes(name), image(id)));
    sandbox.write("beside.png", image(9));
    sandbox.write("in/A.TXT", "upper case");
    sandbox.write("in/._A.PNG", "a resource fork");
    sandbox.write("in/README", "some words that are no image");
    sandbox.write("in/notes.txt", "a caption of nothing");
    for (link, target) in
        [("in/alias", "sub.jpg"), ("in/sub.jpg/up", ".."), ("in/parent", ".."), ("in/self", "self")]
    {
        sandbox.link(link, target);
    }
    for (link, target) in [("in/x", "../elsewhere"), ("in/y", "../elsewhere"), ("elsewhere/back", "../in")] {
        sandbox.link(link, target);
    }

    sandbox.run("embed in --out out").counts(7, 0, 0);
    let expected = [
        "in/.hidden.png",
        "in/A.PNG",
        "in/caf\\xE8.png",
        "in/caf\\xE9.png",
        "in/no extension",
        "in/sub.jpg/new\nline {0..1} 100%41.Jpeg",
        "in/x/far.png",
    ];
    assert_eq!(sandbox.image_paths("out"), expected);
    assert_eq!(sandbox.rows("out")[1].cells["caption"], "upper case");
    sandbox.run("index in --index out").counts(0, 7, 0);
}

#[test]
fn an_image_is_one_input_however_it_is_named() {
    let sandbox = Sandbox::new();
    sandbox.write_all("in/a", &samples(0..3));
    sandbox.write_all("in/b", &samples(3..6));
    sandbox.link("shortcut", "in");
    sandbox
        .run("embed in/a/00001.png in/a/00001.txt in/b in ./in/a in/a/00002.png --out out")
        .counts(6, 0, 0);
    sandbox.run("embed shortcut/ --out out").counts(0, 6, 0);
    sandbox.assert_holds("out", 0..6);
}

#[test]
fn captions_read_the_same_however_they_were_saved() {
    let sandbox = Sandbox::new();
    let utf16: Vec<u8> = "\u{feff}café\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let saved: [&[u8]; 4] = ["café".as_bytes(), "\u{feff}\n café \r\n\r\n".as_bytes(), &utf16, b"caf\xe9\n"];
    let pair =
        |(id, text): (usize, &[u8])| [(format!("{id}.png"), image(id)), (format!("{id}.txt"), text.into())];
    let files = saved.into_iter().enumerate().flat_map(pair).collect();
    sandbox.write_all("in", &files);
    sandbox.write("in/packed.tar", tar(&files));
    sandbox.run("embed in --out out").counts(8, 0, 0);
    let expected = model().embed_texts(&["café"]).unwrap();
    assert!(
        sandbox.rows("out").iter().all(|row| row.cells["caption"] == "café" && same(&row.text, &expected[0]))
    );
}

#[test]
fn bad_files_are_listed_shift_no_row_and_are_tried_again() {
    let sandbox = Sandbox::new();
    sandbox.write_all("in", &samples(0..6));
    sandbox.write("in/00002.png", &image(2)[..40]);
    sandbox.link("in/gone.jpg", "nowhere");
    let mut packed = samples(6..9);
    packed[3].1 = "<html>".into();
    sandbox.write("in/packed.tar", tar(&packed));
    sandbox.write("in/page.tar", "<html>".repeat(200));

    let command = "embed in missing.tar --out out";
    for (done, skipped) in [(7, 0), (0, 7)] {
        let run = sandbox.run(command);
        run.counts(done, skipped, 5);
        let failures = sandbox.failures("out");
        let names: Vec<_> = failures.iter().map(|failure| failure.split(": ").next().unwrap()).collect();
        assert_eq!(
            names,
            ["in/00002.png", "in/gone.jpg", "in/packed.tar/00007.png", "in/page.tar", "missing.tar"]
        );
        assert!(failures.iter().all(|failure| run.stderr.contains(failure)));
    }
    sandbox.assert_holds("out", [0, 1, 3, 4, 5, 6, 8]);

    // The entry of an input that this run does not look at stays.
    sandbox.write("in/00002.png", image(2));
    sandbox.run("embed in --out out").counts(1, 7, 3);
    assert_eq!(sandbox.failures("out").len(), 4);
    sandbox.assert_holds("out", [0, 1, 2, 3, 4, 5, 6, 8]);
}

#[test]
fn broken_json_is_reported_but_its_image_is_kept() {
    let sandbox = Sandbox::new();
    sandbox.write_all("in", &samples(0..2));
    sandbox.write("in/00000.json", "{\"id\": ");
    sandbox.run("embed in --out out").counts(2, 0, 1);
    assert_eq!(
        Vec::from_iter(sandbox.rows("out").iter().map(|row| row.cells["id"].clone())),
        [json!(null), json!(1)]
    );
    sandbox.run("embed in --out out").counts(0, 2, 0);
    assert!(sandbox.failures("out")[0].starts_with("in/00000.png: embedded without 00000.json: not JSON"));

    sandbox.write_all("in", &samples([0]));
    sandbox.run("index in --index out").counts(1, 1, 0);
    assert!(sandbox.failures("out").is_empty());
    sandbox.assert_holds("out", 0..2);
}

#[test]
fn tars_may_be_patterned_gzipped_or_packed_in_any_order() {
    let sandbox = Sandbox::new();
    sandbox.write("09.tar", tar(&samples(0..10)));
    let mut shuffled = samples(10..30);
    fastrand::Rng::with_seed(1).shuffle(&mut shuffled);
    sandbox.write("10.tar", tar(&shuffled));
    sandbox.write("11.tar.gz", gzip(&tar(&samples(30..40))));
    sandbox.run("embed {09..10}.tar 11.tar.gz --out out").counts(40, 0, 0);
    sandbox.assert_holds("out", 0..40);
    assert_eq!(sandbox.image_paths("out")[0], "09.tar/00000.png");
}

#[test]
fn a_key_may_recur_in_other_tars_but_not_in_its_own() {
    let sandbox = Sandbox::new();
    sandbox.write("in/a.tar", tar(&samples(0..2)));
    sandbox.write("in/b.tar", tar(&samples([0, 1, 0])));
    for (done, skipped) in [(4, 0), (0, 4)] {
        sandbox.run("embed in --out out").counts(done, skipped, 1);
        assert_eq!(sandbox.failures("out"), ["in/b.tar/00000.png: an earlier member has the same name"]);
    }
}

#[test]
fn a_tar_cut_anywhere_yields_its_whole_samples_and_later_the_rest() {
    const MEMBER: usize = 1024;
    // In a header, in an image, between members, in a caption, between samples, before the end mark.
    let cuts = [
        (0, 0),
        (3 * MEMBER + 100, 1),
        (3 * MEMBER + 550, 1),
        (4 * MEMBER, 1),
        (4 * MEMBER + 514, 1),
        (6 * MEMBER, 2),
        (9 * MEMBER, 3),
    ];
    let whole = tar(&samples(0..3));
    assert_eq!(whole.len(), 10 * MEMBER);
    for (length, held) in cuts {
        let sandbox = Sandbox::new();
        sandbox.write("0.tar", &whole[..length]);
        assert_eq!(sandbox.run("embed 0.tar --out out").code, Some(1));
        assert_eq!(sandbox.failures("out").last().unwrap(), "0.tar: the tar is cut off");
        sandbox.assert_holds("out", 0..held);

        sandbox.write("0.tar", &whole);
        sandbox.run("embed 0.tar --out out").counts(3 - held, held, 0);
        sandbox.assert_holds("out", 0..3);
    }
}

#[test]
fn shards_run_at_once_and_cover_the_input_once() {
    const SHARDS: usize = 12;
    let sandbox = Sandbox::new();
    sandbox.write_all("in", &samples(0..60));
    (0..SHARDS).for_each(|n| sandbox.write(format!("in/{n}.tar"), tar(&samples([60 + n]))));
    let command = |shard| format!("embed in --out out --shard {shard}/{SHARDS}");
    std::thread::scope(|scope| {
        for shard in 0..SHARDS {
            let (sandbox, command) = (&sandbox, command(shard));
            scope.spawn(move || sandbox.run(&command).succeeded());
        }
    });
    sandbox.assert_holds("out", 0..72);
    // Sorted as text, the parts come shard by shard.
    assert!(sandbox.rows("out").iter().map(Row::id).filter(|&id| id >= 60).eq(60..72));

    // New files move no old one to another shard.
    sandbox.write_all("in/0", &samples(72..80));
    (0..SHARDS).for_each(|shard| _ = sandbox.run(&command(shard)).succeeded());
    sandbox.assert_holds("out", 0..80);
}

#[test]
fn a_folder_of_only_trash_or_raw_photos_is_no_error() {
    let sandbox = Sandbox::new();
    for file in ["trash/.Trashes/0.png", "raw/0.DNG", "notes/0.txt"] {
        sandbox.write(file, image(0));
    }
    sandbox.run("embed trash --out out").counts(0, 0, 0);
    sandbox.run("index raw --index out").counts(0, 0, 0);
    assert_eq!(sandbox.run("embed notes").stderr.lines().last(), Some("error: no images were found"));
}

#[test]
fn an_empty_folder_is_an_error_but_an_empty_share_is_not() {
    let sandbox = Sandbox::new();
    fs::create_dir(sandbox.path("in")).unwrap();
    sandbox.run("embed in --out a").refused("no images");
    sandbox.run("embed in --out b --shard 1/2").counts(0, 0, 0);
    sandbox.run("index in --index c").refused("no images");
    (0..2).for_each(|shard| sandbox.run(&format!("embed typo --out b --shard {shard}/2")).counts(0, 0, 1));
}

#[test]
fn trash_and_thumbnails_are_counted_and_read_only_on_request() {
    let sandbox = Sandbox::new();
    let junk = "$Recycle.Bin/S-1/a.png .Trashes/501/a.png .Trashes/501/b.png .Trash-1000/files/a.png \
        DCIM/.thumbnails/a.png DCIM/.trashed-1700000000-a.png @eaDir/cat.png/THUMB.png #recycle/a.png \
        me/.local/share/Trash/files/a.png me/.cache/thumbnails/large/a.png @Recycle/a.png .@__thumb/a.png";
    for name in junk.split(' ').chain(["cat.png", "Trash/on the beach.png", "thumbnails/mine.png"]) {
        sandbox.write(format!("in/{name}"), image(0));
    }
    let run = sandbox.run("embed in --out out");
    run.counts(3, 0, 0);
    assert!(matches!(notes(&run)[..], [note] if note.starts_with("12 excluded")), "{run:?}");
    sandbox.run("embed in in/.Trashes --out out").counts(2, 3, 0);
    sandbox.run("embed in --all --out out").counts(10, 5, 0);
}

#[test]
fn a_glob_excludes_by_the_end_of_a_path() {
    let sandbox = Sandbox::new();
    let names = ["a.png", "b.gif", "raw/c.png", "raw/old/d.png", "x/raw/e.png"];
    names.iter().for_each(|name| sandbox.write(format!("in/{name}"), image(0)));
    let absolute = format!("in --exclude {}", sandbox.path("in/raw").display());
    for (arguments, kept) in [
        ("in --exclude *.png", "b"),
        ("in --exclude raw/", "ab"),
        ("in --exclude raw/*.png --exclude b.*", "ad"),
        ("in --exclude ./in/raw/**/*.{gif,png}", "abe"),
        (&absolute, "abe"),
        ("in/a.png in/b.gif --exclude *.gif", "a"),
        (". --exclude .*", "abcde"),
    ] {
        let run = sandbox.run(&format!("classify {arguments} --label cat --json"));
        let counted = notes(&run)
            .iter()
            .map(|note| note.split(' ').next().unwrap().parse::<usize>().unwrap())
            .sum::<usize>();
        let initial = |line: &Value| line["image"].as_str().unwrap().chars().rev().nth(4).unwrap();
        assert_eq!(String::from_iter(json_lines(&run.succeeded()).iter().map(initial)), kept, "{arguments}");
        assert_eq!(counted + kept.len(), if arguments.starts_with("in/") { 2 } else { 5 }, "{arguments}");
    }
    sandbox.run("embed in --exclude [a").refused("--exclude [a: ");
}

#[test]
fn other_kinds_of_file_are_counted_by_extension_and_a_store_is_no_input() {
    let sandbox = Sandbox::new();
    sandbox.write_all("in", &samples([0]));
    // The name says which files to decode, and the content how.
    for name in ["a.heif", "b.MPO", "c.avif", "d.jxl", "e.dng", "f.DNG", "g.mov"] {
        sandbox.write(format!("in/{name}"), image(1));
    }
    sandbox.write("in/README", "words");
    for (store, done, skipped) in [("in/store", 5, 0), ("in/store", 0, 5), ("in", 5, 0)] {
        let run = sandbox.run(&format!("embed in --out {store}"));
        run.counts(done, skipped, 0);
        assert_eq!(notes(&run), ["4 not read: 2 .dng, 1 .mov, 1 with no extension"]);
    }
    let run = sandbox.run("embed in/a.heif in/e.dng");
    assert_eq!((run.code, notes(&run)), (Some(0), vec!["1 not read: 1 .dng"]));
}

#[test]
fn what_a_shell_names_beside_images_and_tars_is_counted_and_not_bad() {
    let sandbox = Sandbox::new();
    sandbox.write("cat.png", image(0));
    sandbox.write("00000.tar", tar(&samples([1])));
    ["cat.xmp", "cat.png.json", "00000_stats.json", "notes.txt"]
        .iter()
        .for_each(|name| sandbox.write(name, "{}"));
    let run = sandbox.run("embed 00000.tar 00000_stats.json cat.png cat.png.json cat.xmp --out out");
    run.counts(2, 0, 0);
    assert_eq!(notes(&run), ["3 not read: 2 .json, 1 .xmp"]);
    sandbox.run("embed cat.png notes.txt --out out").counts(0, 1, 1);
}

#[test]
fn a_file_that_changed_is_not_skipped_in_silence() {
    let sandbox = Sandbox::new();
    sandbox.write("in/a.png", image(0));
    sandbox.write("in/a.tar", tar(&samples(1..3)));
    sandbox.run("embed in --out out").counts(3, 0, 0);
    assert!(!sandbox.run("embed in --out out").stderr.contains("changed"));
    sandbox.write("in/a.png", image(3));
    sandbox.backdate("in/a.png");
    assert!(sandbox.run("embed in --out out").stderr.contains("1 changed since they were embedded"));
}

#[test]
fn classify_averages_its_templates_and_keeps_the_top_labels() {
    let sandbox = Sandbox::new();
    sandbox.write("0.png", image(0));
    let command = "classify 0.png --label cat --label dog --label cow --template a_{} --template {}! --json";
    let scores =
        |words: &str| json_lines(&sandbox.run(words).succeeded())[0]["scores"].as_array().unwrap().clone();
    let (all, mut model) = (scores(command), model());
    assert_eq!((all.len(), &scores(&format!("{command} --top 2"))[..]), (3, &all[..2]));

    let image = &embed_images(&mut model, &[0])[0];
    for score in all {
        let label = score["label"].as_str().unwrap();
        let texts = model.embed_texts(&[format!("a_{label}"), format!("{label}!")]).unwrap();
        let sum: Vec<f64> = texts[0].iter().zip(&texts[1]).map(|(a, b)| f64::from(a + b)).collect();
        let dot: f64 = sum.iter().zip(image).map(|(a, &b)| a * f64::from(b)).sum();
        let cosine = dot / sum.iter().map(|a| a * a).sum::<f64>().sqrt();
        assert!((score["cosine"].as_f64().unwrap() - cosine).abs() < 1e-5, "{score}, not {cosine}");
    }
}
