//! `search` ranks exactly, and shows users' text as text.

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};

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
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum::<f64>();

    for (words, query, top) in
        [("cat", text, 1), ("--like like.png", like, 25), ("cat --like like.png", both, 5000)]
    {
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
    for (name, colour) in colours {
        let encoded = figure(name).split("base64,").nth(1).unwrap().split('"').next().unwrap();
        let thumbnail =
            image::load_from_memory(&BASE64_STANDARD.decode(encoded).unwrap()).unwrap().into_rgb8();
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
    assert_eq!(sandbox.run("search --index out").code, Some(2));
}
