//! Parquet data sets, which `scripts/parquet_fixtures.py` wrote with pyarrow, and folders with metadata.

use std::fs::{self, File};
use std::io::Cursor;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use ferroclip::unstable::source::{Inputs, Shard};
use image::{ImageFormat, Rgb, RgbImage};
use parquet::basic::Compression;
use parquet::data_type::{ByteArray, ByteArrayType};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use serde_json::json;

use crate::harness::*;

fn data_set(name: &str) -> Vec<u8> {
    fs::read(fixture(&format!("parquet/{name}.parquet"))).unwrap()
}

/// Each image's name in the file, with the number that its first pixel shows or its fault.
fn images_in(name: &str) -> Vec<String> {
    let inputs = Inputs::new(&[fixture(&format!("parquet/{name}.parquet"))], Shard::default()).unwrap();
    let describe = |found| match found {
        Ok(ferroclip::unstable::source::Sample { origin, bytes, .. }) => {
            let number = image::load_from_memory(&bytes.unwrap()).map(|image| image.into_rgb8()[(0, 0)][0]);
            format!("{}={}", origin.member.unwrap().display(), number.map_or("?".into(), |n| n.to_string()))
        }
        Err(ferroclip::unstable::source::Failure { cause, .. }) => cause,
    };
    inputs.images().map(describe).collect()
}

#[test]
fn images_are_found_in_any_column_and_named_by_their_row() {
    assert_eq!(images_in("hugging-face"), Vec::from_iter((0..10).map(|n| format!("{n}.image={n}"))));
    assert_eq!(images_in("img2dataset"), ["0.jpg=0", "1.jpg=1", "3.jpg=3"]);
    let no_bytes = "the row has no bytes, only the path far.png";
    assert_eq!(
        images_in("awkward"),
        ["0.photo=0", "0.pages=1", "0.pages.1=2", no_bytes, "2.photo=?", "2.pages=3"]
    );
    assert_eq!(images_in("brotli"), ["compressed with BROTLI, and only snappy, zstd and gzip are read"]);
}

#[test]
fn the_other_columns_become_caption_and_fields() {
    let sandbox = Sandbox::new();
    sandbox.write("in/train.parquet", data_set("hugging-face"));
    sandbox.run("embed in --out out").counts(10, 0, 0);
    let columns = "image_path caption alt id score tags camera.iso day image.path";
    let expected = json!([
        "in/train.parquet/5.image",
        "photo 5",
        "other 5",
        5,
        5.0 / 3.0,
        r#"["a","b"]"#,
        500,
        "2024-01-06",
        "5.png"
    ]);
    assert_eq!(cells(&sandbox, columns)[5], expected);
    assert!(same(&sandbox.rows("out")[5].text, &model().embed_texts(&["photo 5"]).unwrap()[0]));
    sandbox.run("index in --index out").counts(0, 10, 0);

    fs::remove_dir_all(sandbox.path("out")).unwrap();
    sandbox.run("embed in --out out --caption-column title").counts(0, 0, 1);
    assert!(sandbox.failures("out")[0].contains("no column is named title"));
    sandbox.run("embed in --out out --caption-column alt").counts(10, 0, 0);
    assert_eq!(cells(&sandbox, "caption text")[5], json!(["other 5", "photo 5"]));

    fs::remove_dir_all(sandbox.path("out")).unwrap();
    sandbox.write("awkward", data_set("awkward"));
    sandbox.run("embed awkward --out out").counts(4, 0, 2);
    let expected = json!(["first", r#"["first","second"]"#, "/wAB", null]);
    assert_eq!(cells(&sandbox, "caption Caption md5 audio.bytes")[0], expected);
}

#[test]
fn what_img2dataset_leaves_gives_each_image_once() {
    let sandbox = Sandbox::new();
    sandbox.write("in/00000.tar", tar(&samples(4..6)));
    sandbox.write("in/00000.parquet", data_set("no-images"));
    sandbox.write("in/00000_stats.json", "{}");
    sandbox.write("in/00001.tar", tar(&samples(0..2)));
    sandbox.write("in/00001.parquet", data_set("img2dataset"));
    let run = sandbox.run("embed in --out out");
    run.counts(5, 0, 0);
    let expected = [
        "2 not read: 1 .json, 1 .parquet",
        "1 of the parquet rows had no image",
        "2 of the parquet rows repeated the tar beside them",
    ];
    assert_eq!(notes(&run), expected);
    assert_eq!(
        cells(&sandbox, "caption"),
        json!([["photo 4"], ["photo 5"], ["photo 3"], ["photo 0"], ["photo 1"]])
    );
    sandbox.run("embed in/00001.parquet --out alone").counts(3, 0, 0);
}

#[test]
fn parquet_files_are_shared_out_and_resumed() {
    let (sandbox, whole) = (Sandbox::new(), data_set("hugging-face"));
    (0..4).for_each(|n| sandbox.write(format!("in/train-{n:05}-of-00004.parquet"), &whole));
    sandbox.write("in/train-00001-of-00004.parquet", &whole[..whole.len() - 1]);
    sandbox.run("embed in --out out --shard 0/2").counts(20, 0, 0);
    sandbox.run("embed in --out out --shard 1/2").counts(10, 0, 1);
    assert!(sandbox.failures("out")[0].contains("00001-of-00004.parquet: not parquet, or damaged"));
    sandbox.write("in/train-00001-of-00004.parquet", &whole);
    sandbox.run("embed in --out out --shard 1/2").counts(10, 10, 0);
    assert_eq!(sandbox.rows("out").len(), 40);
}

#[test]
fn damage_to_a_parquet_file_never_ends_the_job() {
    let (sandbox, whole, mut random) =
        (Sandbox::new(), data_set("hugging-face"), fastrand::Rng::with_seed(1));
    for number in 0..150 {
        let mut damaged = whole.clone();
        damaged[random.usize(..whole.len())] ^= random.u8(1..);
        sandbox.write(format!("in/{number}.parquet"), damaged);
    }
    sandbox.write("in/whole.parquet", &whole);
    let run = sandbox.run("embed in --out out");
    let paths = sandbox.image_paths("out");
    run.counts(paths.len(), 0, sandbox.failures("out").len());
    assert!(run.code == Some(1) && !run.stderr.contains("panicked"), "{run:?}");
    assert_eq!(paths.iter().filter(|path| path.starts_with("in/whole.parquet/")).count(), 10);
}

/// The processor time and the peak memory of embedding `rows` images of 20 kB.
fn cost_of(rows: usize) -> [f64; 2] {
    const GROUP_ROWS: usize = 100;
    let sandbox = Sandbox::new();
    let mut png = Cursor::new(Vec::new());
    RgbImage::from_pixel(4, 4, Rgb([9; 3])).write_to(&mut png, ImageFormat::Png).unwrap();
    let mut png = png.into_inner();
    png.resize(20_000, 0);
    let schema = Arc::new(parse_message_type("message m { required binary png; }").unwrap());
    let properties =
        WriterProperties::builder().set_dictionary_enabled(false).set_compression(Compression::UNCOMPRESSED);
    let file = File::create(sandbox.path("0.parquet")).unwrap();
    let mut writer = SerializedFileWriter::new(file, schema, properties.build().into()).unwrap();
    for _ in 0..rows / GROUP_ROWS {
        let mut group = writer.next_row_group().unwrap();
        let mut column = group.next_column().unwrap().unwrap();
        column
            .typed::<ByteArrayType>()
            .write_batch(&vec![ByteArray::from(png.clone()); GROUP_ROWS], None, None)
            .unwrap();
        column.close().unwrap();
        group.close().unwrap();
    }
    writer.close().unwrap();

    let mut child = sandbox.command("embed 0.parquet --out out").stderr(Stdio::null()).spawn().unwrap();
    let read = |name: &str, id: u32| fs::read_to_string(format!("/proc/{id}/{name}")).unwrap();
    let mut peak = 0.0;
    // A process that has ended has no memory, but keeps its times until it is waited for.
    while let Some((_, rest)) = read("status", child.id()).split_once("VmHWM:") {
        peak = rest.split_whitespace().next().unwrap().parse().unwrap();
        std::thread::sleep(Duration::from_millis(2));
    }
    let times = read("stat", child.id());
    let ticks =
        times.rsplit(") ").next().unwrap().split(' ').skip(11).take(2).map(|n| n.parse::<f64>().unwrap());
    assert!(child.wait().unwrap().success());
    assert_eq!(sandbox.rows("out").len(), rows);
    [ticks.sum(), peak]
}

#[test]
fn ten_times_the_rows_take_little_more_memory() {
    let is_quick = |_| {
        let [[time, memory], [more_time, more_memory]] = [1000, 10_000].map(cost_of);
        println!("{time} to {more_time} ticks, {memory} to {more_memory} kB");
        assert!(more_memory <= 1.2 * memory, "{memory} to {more_memory} kB");
        more_time <= 11.0 * time
    };
    // Processor time varies on a busy machine.
    assert!((0..5).any(is_quick));
}

fn folder_with(name: &str, metadata: impl AsRef<[u8]>) -> Sandbox {
    let sandbox = Sandbox::new();
    ["a.png", "sub/b.png"]
        .iter()
        .enumerate()
        .for_each(|(id, name)| sandbox.write(format!("in/{name}"), image(id)));
    sandbox.write(format!("in/{name}"), metadata);
    sandbox
}

#[test]
fn metadata_reads_the_same_however_it_was_saved() {
    let csv = "file_name,text,id,zip,ok\na.png,\"café, \"\"hot\"\"\",1,007,true\nsub/b.png,12,,12,False\n";
    let excel = "sep=;\r\nMy photos;;;;\r\n;;;;\r\nid;File name ;Text;zip;ok;\r\n\
        ;sub\\b.png;12;12;FALSE;\r\n;;;;\r\n1; ./a.png;\"café, \"\"hot\"\"\";007;TRUE;\r\n";
    let utf16 = format!("\u{feff}{}", excel.replace(';', "\t"));
    let jsonl = r#"{"file_name": "a.png", "text": "caf\u00e9, \"hot\"", "id": 1, "zip": "007", "ok": true}

        {"file_name": "sub/b.png", "text": "12", "id": NaN, "zip": "12", "ok": false}"#;
    let saved: [(&str, Vec<u8>); 6] = [
        ("metadata.csv", csv.into()),
        ("metadata.csv", csv.replace('\n', "\r").into()),
        ("Metadata.CSV", excel.chars().map(|letter| letter as u8).collect()),
        ("metadata.csv", utf16.encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("metadata.jsonl", jsonl.into()),
        ("metadata.jsonl", format!("\u{feff}{}", jsonl.replace('\n', "\r\n")).into()),
    ];
    for (name, metadata) in saved {
        let sandbox = folder_with(name, &metadata);
        let run = sandbox.run("embed in --out out");
        run.counts(2, 0, 0);
        assert!(notes(&run).is_empty(), "{run:?}");
        let expected = json!([["café, \"hot\"", 1, "007", true], ["12", null, "12", false]]);
        assert_eq!(cells(&sandbox, "caption id zip ok"), expected, "{}", metadata.escape_ascii());
    }
}

#[test]
fn metadata_in_any_case_describes_images_that_are_named_one_by_one() {
    let sandbox = folder_with("Metadata.CSV", b"file_name,text\na.png,a cat\n");
    sandbox.run("embed in/a.png in/Metadata.CSV --out out").counts(1, 0, 0);
    assert_eq!(cells(&sandbox, "caption"), json!([["a cat"]]));
}

#[test]
fn a_csv_column_is_typed_only_where_that_is_no_guess() {
    let csv = "file_name;a;b;c;d;e\na.png;NaN;1.234;0,5;NA;\u{2212}2\nsub/b.png;0.125;7;2;NA;3\n";
    let sandbox = folder_with("metadata.csv", csv);
    sandbox.run("embed in --out out").counts(2, 0, 0);
    assert_eq!(
        cells(&sandbox, "a b c d e"),
        json!([[null, "1.234", "0,5", "NA", -2], [0.125, "7", "2", "NA", 3]])
    );
}

#[test]
fn a_bad_line_of_metadata_is_named_and_costs_no_other() {
    for (name, metadata, cause) in [
        (
            "metadata.csv",
            "file_name,text\na.png,cat\n\nsub/b.png,black, white\n",
            "line 4: it has more cells",
        ),
        (
            "metadata.csv",
            "file_name,text\na.png,cat\nsub/b.png,\"dog\nc.png,cow\n",
            "line 3: a quote is not closed",
        ),
        (
            "metadata.csv",
            "file_name,text\r\na.png,cat\r\na.png,cow\r\n",
            "line 3: an earlier line describes a.png",
        ),
        (
            "metadata.jsonl",
            "{\"file_name\":\"a.png\",\"txt\":\"cat\"}\n{\"file_name\":\"sub/b",
            "line 2: not JSON",
        ),
    ] {
        let sandbox = folder_with(name, metadata);
        sandbox.run("embed in --out out").counts(2, 0, 1);
        assert!(
            sandbox.failures("out")[0].starts_with(&format!("in/{name}: {cause}")),
            "{:?}",
            sandbox.failures("out")
        );
        assert_eq!(cells(&sandbox, "caption"), json!([["cat"], [null]]));
    }
}

#[test]
fn editing_a_line_of_metadata_changes_one_image() {
    let sandbox = folder_with("metadata.csv", "file_name,text\na.png,cat\nsub/b.png,dog\ngone.png,cow\n");
    sandbox.write("in/sub/metadata.csv", "about,something else\n");
    sandbox.write("in/a.json", r#"{"id": 7}"#);
    sandbox.run("embed in/a.png in/metadata.csv --out out").counts(1, 0, 0);
    let run = sandbox.run("index in --index out");
    run.counts(1, 1, 0);
    assert_eq!(notes(&run), ["1 not read: 1 .csv", "1 of the metadata's rows named no file that was found"]);
    sandbox.write("in/metadata.csv", "file_name,text\nsub/b.png,wolf\na.png,cat\n");
    sandbox.run("index in --index out").counts(1, 1, 0);
    assert_eq!(cells(&sandbox, "caption id"), json!([["cat", 7], ["wolf", null]]));
}

const TABLE: &str = "file_name,text\na.png, \"cat\"\nsub/b.png,dog\n";

#[test]
fn metadata_that_a_shell_names_describes_the_folders_beside_it() {
    let sandbox = folder_with("metadata.csv", TABLE);
    sandbox.run("embed in/sub in/metadata.csv in/a.png --out out").counts(2, 0, 0);
    assert_eq!(cells(&sandbox, "caption"), json!([["dog"], ["cat"]]));
    sandbox.run("index in --index out").counts(0, 2, 0);

    let far_away = sandbox.run("embed in/sub/b.png in/metadata.csv --out other");
    assert_eq!(notes(&far_away), ["1 not read: 1 .csv"]);
}

#[test]
fn indexing_a_subfolder_keeps_the_captions_from_above_it() {
    let sandbox = folder_with("metadata.csv", TABLE);
    sandbox.run("index in --index out").counts(2, 0, 0);
    sandbox.run("index in/sub --index out").counts(0, 1, 0);
    assert_eq!(cells(&sandbox, "caption"), json!([["cat"], ["dog"]]));
}

#[test]
fn metadata_is_read_once_in_whatever_order_its_images_are_named() {
    let sandbox = folder_with("metadata.csv", "file_name,text\na.png,cat\nc.png,cow\n,no name\n");
    sandbox.write("in/c.png", image(2));
    sandbox.run("embed in/a.png in/sub/b.png in/c.png --out out").counts(3, 0, 1);
    assert_eq!(cells(&sandbox, "caption"), json!([["cat"], [null], ["cow"]]));
}

#[test]
fn metadata_that_cannot_be_read_neither_stores_nor_costs_a_row() {
    let sandbox = folder_with("metadata.csv", TABLE);
    for input in ["in", "in/a.png", "in/metadata.csv in/sub"] {
        let run = sandbox.run(&format!("embed {input} --out out --caption-column typo"));
        run.counts(0, 0, 1);
        assert!(
            run.stderr.contains("metadata.csv can be read, or is excluded: no column is named typo"),
            "{run:?}"
        );
    }
    sandbox.run("embed in --out out").counts(2, 0, 0);
    sandbox.run("index in --index out --caption-column typo").counts(0, 0, 1);
    assert_eq!(cells(&sandbox, "caption"), json!([["cat"], ["dog"]]));
    sandbox.run("embed in --out bare --caption-column typo --exclude metadata.csv").counts(2, 0, 0);
}

#[test]
fn excluding_what_describes_an_image_does_not_cost_it_its_row() {
    let sandbox = folder_with("metadata.csv", TABLE);
    sandbox.write("in/a.json", r#"{"id": 7}"#);
    sandbox.run("index in --index out").counts(2, 0, 0);
    for glob in ["*.csv", "*.json"] {
        sandbox.run(&format!("index in --index out --exclude {glob}")).counts(0, 2, 0);
        assert_eq!(cells(&sandbox, "caption id"), json!([["cat", 7], ["dog", null]]));
    }
    sandbox.run("index in --index out --exclude *.json --forget-excluded").counts(1, 1, 0);
}
