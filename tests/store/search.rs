//! `search` ranks exactly, and shows users' text as text.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use base64::prelude::{BASE64_STANDARD, Engine};
use ferroclip::unstable::{Store, search};
use serde_json::{Value, json};

use crate::harness::*;

#[test]
fn ranking_is_that_of_a_plain_scan_in_f64() {
    const IMAGES: usize = 1900;
    let sandbox = Sandbox::new();
    sandbox.write("in.tar", tar(&samples(0..IMAGES)));
    sandbox.write("like.png", image(1800));
    sandbox.run("embed in.tar --out out").counts(IMAGES, 0, 0);
    let (rows, mut model) = (sandbox.rows("out"), model());
    let (text, like) =
        (model.embed_texts(&["cat"]).unwrap().remove(0), embed_images(&mut model, &[1800]).remove(0));
    let both = text.iter().zip(&like).map(|(a, b)| a + b).collect();
    let other = embed_images(&mut model, &[7]).remove(0);
    let dog = model.embed_texts(&["dog"]).unwrap().remove(0);
    let mixed = (0..text.len()).map(|i| like[i] + other[i] - dog[i]).collect();
    let apart = (0..text.len()).map(|i| text[i] - other[i]).collect();
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum::<f64>();

    for (words, query, top) in [
        ("cat", text, 1),
        ("--like like.png", like, 25),
        ("cat --like like.png", both, 5000),
        ("--like like.png --like in.tar/00007.png --not dog", mixed, 25),
        ("cat --unlike in.tar/00007.png", apart, 25),
    ] {
        let cosine = |row: &Row| (dot(&row.image, &query) / dot(&query, &query).sqrt()).min(1.0);
        let mut expected: Vec<f64> = rows.iter().map(cosine).collect();
        expected.sort_by(|a, b| b.total_cmp(a));
        let hits =
            json_lines(&sandbox.run(&format!("search {words} --index out --top {top} --json")).succeeded());
        assert_eq!(hits.len(), top.min(IMAGES));
        for (hit, expected) in hits.iter().zip(expected) {
            let row = rows.iter().find(|row| row.cells["image_path"] == hit["image"]).unwrap();
            let printed = hit["cosine"].as_f64().unwrap();
            assert!(
                (printed - expected).abs() < 1e-5 && (printed - cosine(row)).abs() < 1e-5,
                "{words}: {hit}"
            );
        }
    }
}

#[test]
fn ties_keep_their_order_and_paths_work_from_any_folder() {
    let sandbox = Sandbox::new();
    for name in ["c", "a", "b"] {
        sandbox.write(format!("in/{name}.png"), image(0));
        sandbox.run("index in --index out").succeeded();
    }
    let images =
        |run: Run| Vec::from_iter(json_lines(&run.succeeded()).iter().map(|hit| hit["image"].clone()));
    assert_eq!(images(sandbox.run("search cat --index out --top 2 --json")), ["in/c.png", "in/a.png"]);
    let elsewhere =
        sandbox.command("search cat --index . --top 1 --json").current_dir(sandbox.path("out")).output();
    assert_eq!(images(elsewhere.unwrap().into()), [sandbox.path("in/c.png").to_str().unwrap()]);
}

#[test]
fn every_path_that_is_printed_can_be_searched_for() {
    let sandbox = Sandbox::new();
    sandbox.write("in/a.png", image(0));
    sandbox.write(OsStr::from_bytes(b"in/caf\xe9%41.png"), image(1));
    sandbox.write(OsStr::from_bytes(b"in/\xff.tar"), tar(&vec![("deep/b.png".into(), image(2))]));
    sandbox.run("index in --index out").counts(3, 0, 0);
    let paths = sandbox.run("search cat --index out --paths").succeeded();
    assert_eq!(paths.lines().count(), 3);
    for path in paths.lines() {
        assert_eq!(
            sandbox.run(&format!("search --like {path} --index out --top 1 --paths")).succeeded().trim(),
            path
        );
    }
}

#[test]
fn hits_have_their_captions_and_one_whose_file_is_gone_is_marked() {
    let sandbox = Sandbox::new();
    sandbox.write_all("in", &samples([0]));
    sandbox.write("in/00001.png", image(1));
    sandbox.run("index in --index out").counts(2, 0, 0);
    sandbox.remove("in/00001.png");
    let search = |form| sandbox.run(&format!("search --like in/00000.png --index out{form}"));

    let hits = json_lines(&search(" --json").succeeded());
    let fields = hits.iter().map(|hit| json!([hit["image"], hit["caption"], hit["gone"]]));
    assert_eq!(
        Value::from_iter(fields),
        json!([["in/00000.png", "photo 0", false], ["in/00001.png", null, true]])
    );
    let lines = search("").succeeded();
    assert!(
        lines.starts_with(" 1.0000  in/00000.png  photo 0\n") && lines.ends_with("  in/00001.png  [gone]\n")
    );
    let paths = search(" --paths");
    assert!(paths.stderr.contains("warning: in/00001.png: the file is gone"));
    assert_eq!(paths.succeeded(), "in/00000.png\nin/00001.png\n");
}

#[test]
fn one_snapshot_serves_many_threads_while_the_store_changes() {
    let sandbox = Sandbox::new();
    sandbox.write("in/a.tar", tar(&samples(0..300)));
    sandbox.run("index in --index out").counts(300, 0, 0);
    let (rows, snapshot) =
        (sandbox.rows("out"), Store::open(&sandbox.path("out")).unwrap().snapshot().unwrap());
    sandbox.write("in/a.tar", tar(&samples(0..1)));
    sandbox.run("index in --index out").counts(1, 0, 0);
    std::thread::scope(|scope| {
        for number in [0, 255, 256, 299] {
            let (row, snapshot) = (&rows[number], &snapshot);
            scope.spawn(move || {
                assert!(snapshot.embedding(number).iter().map(|value| value.to_f32()).eq(row.image.clone()));
                let hit = search(snapshot, &row.image, 1).unwrap().remove(0);
                assert_eq!((hit.row, hit.caption), (number, Some(caption(number))));
            });
        }
    });
}

#[test]
fn the_gallery_shows_transparency_on_white() {
    let sandbox = Sandbox::new();
    fs::create_dir(sandbox.path("in")).unwrap();
    image::RgbaImage::new(16, 16).save(sandbox.path("in/clear.png")).unwrap();
    sandbox.run("index in --index out").counts(1, 0, 0);
    sandbox.run("search cat --index out --html page.html").succeeded();
    let thumbnail = first_thumbnail(&fs::read_to_string(sandbox.path("page.html")).unwrap());
    assert!(thumbnail.iter().all(|&value| value > 250));
}

fn first_thumbnail(html: &str) -> image::RgbImage {
    let encoded = html.split("base64,").nth(1).unwrap().split('"').next().unwrap();
    image::load_from_memory(&BASE64_STANDARD.decode(encoded).unwrap()).unwrap().into_rgb8()
}

#[test]
fn names_captions_and_queries_stay_text() {
    const MARKUP: &str = "\"><script>\u{1b}[2J";
    let sandbox = Sandbox::new();
    sandbox.write(format!("in/{MARKUP}.png"), image(0));
    sandbox.write(format!("in/{MARKUP}.txt"), format!("{MARKUP}\nsecond line"));
    sandbox.run("index in --index out").counts(1, 0, 0);

    let listing = sandbox.run("search cat --index out").succeeded();
    assert!(listing.lines().count() == 1 && !listing.contains('\u{1b}'), "{listing:?}");
    sandbox.run(&format!("search {MARKUP} --index out --html page.html")).succeeded();
    let page = fs::read_to_string(sandbox.path("page.html")).unwrap();
    assert!(!page.contains("<script"));
    assert_eq!(page.matches("&quot;&gt;&lt;script&gt;").count(), 5, "title, heading, alt, caption and path");
}

#[test]
fn the_gallery_shows_files_and_tar_members_and_says_what_is_gone() {
    let sandbox = Sandbox::new();
    let plain = |colour: [u8; 3]| {
        let mut png = std::io::Cursor::new(Vec::new());
        image::RgbImage::from_pixel(900, 600, colour.into())
            .write_to(&mut png, image::ImageFormat::Png)
            .unwrap();
        png.into_inner()
    };
    let colours = [("red", [255, 0, 0]), ("green", [0, 255, 0]), ("blue", [0, 0, 255])];
    let mut files: Files = colours.map(|(name, colour)| (format!("{name}.png"), plain(colour))).into();
    sandbox.write("in/packed.tar", tar(&files.split_off(1)));
    sandbox.write_all("in", &files);
    sandbox.write("in/gone.png", image(0));
    sandbox.run("index in --index out").counts(4, 0, 0);
    fs::remove_file(sandbox.path("in/gone.png")).unwrap();

    sandbox.run("search cat --index out --html page.html").succeeded();
    let page = fs::read_to_string(sandbox.path("page.html")).unwrap();
    let figure = |name| page.lines().find(|line| line.contains(&format!("/{name}.png</code>"))).unwrap();
    assert!(figure("gone").contains("No such file"));
    let link = format!(r#"<a href="file://{}">"#, sandbox.path("in/red.png").display());
    assert!(figure("red").contains(&link) && page.matches("<a ").count() == 1);
    for (name, colour) in colours {
        let thumbnail = first_thumbnail(figure(name));
        assert_eq!(thumbnail.dimensions(), (400, 267));
        assert!(thumbnail.get_pixel(9, 9).0.iter().zip(colour).all(|(a, b)| a.abs_diff(b) < 8), "{name}");
    }
}

#[test]
fn a_search_that_cannot_run_says_why() {
    let sandbox = Sandbox::new();
    sandbox.write_all("in", &samples(0..1));
    sandbox.run("index in --index out").counts(1, 0, 0);
    sandbox.run("search cat --index nowhere").refused("nowhere: No such file");
    sandbox.run("search cat --index in").refused("in: holds no embeddings");
    sandbox.run("search --like in/00000.txt --index out").refused("in/00000.txt");
    sandbox.run("search cat --index out --html nowhere/page.html").refused("nowhere/page.html");
    sandbox.run("search cat --not cat --index out").refused("cancel each other out");
    sandbox.write("a.tar", tar(&samples(0..1)));
    sandbox.run("search --like a.tar/b.png --index out").refused("a.tar: holds no b.png");
    assert_eq!(sandbox.run("search cat --index out --json --paths").code, Some(2));
    assert_eq!(sandbox.run("search --index out").code, Some(2));
}

#[test]
fn the_gallery_reads_a_tar_as_often_for_many_hits_as_for_one() {
    use std::io::Read;
    use std::os::fd::FromRawFd;

    let sandbox = Sandbox::new();
    sandbox.write("in/packed.tar", tar(&samples(0..20)));
    sandbox.run("index in --index out").counts(20, 0, 0);
    let path = std::ffi::CString::new(sandbox.path("in/packed.tar").to_str().unwrap()).unwrap();
    let bytes_of_events = |top: usize| {
        // SAFETY: the descriptor is new, and the path ends in a zero.
        let mut events = unsafe {
            let watcher = libc::inotify_init1(libc::IN_NONBLOCK);
            // Equal events in a row would be merged, so the closings are watched too.
            assert!(libc::inotify_add_watch(watcher, path.as_ptr(), libc::IN_OPEN | libc::IN_CLOSE) >= 0);
            fs::File::from_raw_fd(watcher)
        };
        sandbox.run(&format!("search cat --index out --top {top} --html page.html")).succeeded();
        events.read(&mut [0; 4096]).expect("the tar was opened")
    };
    assert_eq!(bytes_of_events(20), bytes_of_events(1));
}
