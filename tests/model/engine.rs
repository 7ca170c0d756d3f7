//! The engine, which on a GPU also decodes and resizes, against one input at a time.

use std::fs;
use std::path::{Path, PathBuf};

use ferroclip::unstable::image;
use ferroclip::{Answer, Engine, Input, Model};

use crate::answers::cosine;
use crate::embedding::Check;
use crate::{Place, fixture};

pub const CHECKS: [(&str, Check); 4] = [
    ("a_job_matches_one_input_at_a_time", a_job_matches_one_input_at_a_time),
    ("many_threads_share_it", many_threads_share_it),
    ("a_file_its_bytes_and_its_pixels_agree", a_file_its_bytes_and_its_pixels_agree),
    ("the_cpu_has_the_last_word_on_a_damaged_jpeg", the_cpu_has_the_last_word_on_a_damaged_jpeg),
];

fn load(place: Place, model: &Path) -> Engine {
    place.load(model, Some(3)).unwrap().engine().clone()
}

/// Only on a GPU do copies and kernels overlap, so there it takes many batches to show a race.
fn rounds(place: Place) -> usize {
    if matches!(place, Place::Gpu(_)) { 50 } else { 1 }
}

const MIXED_INPUTS: usize = 14;

/// Good and bad images in several forms, and texts. They repeat after [`MIXED_INPUTS`].
fn mixed(index: usize) -> Input {
    let [good, bad] = ["images", "broken"].map(|kind| move |name| fixture("inputs").join(kind).join(name));
    let bytes = |path: PathBuf| Input::bytes(fs::read(&path).unwrap()).named(path);
    match index % MIXED_INPUTS {
        0 => Input::file(good("grey.jpg")),
        1 => Input::text("a rocket"),
        2 => Input::file(bad("cut-in-half.jpg")),
        3 => bytes(good("exif-6.jpg")),
        // A whole batch of failures.
        4 => Input::file(bad("empty.png")),
        5 => Input::file(bad("missing.png")),
        6 => bytes(bad("web-page.jpg")),
        7 => Input::pixels(
            130,
            110,
            Vec::from_iter((0..3 * 130 * 110).map(|byte: u32| (byte / 5 + byte / 999) as u8)),
        ),
        8 => Input::file(good("1x20000.png")),
        9 => Input::text(""),
        10 => bytes(good("one-pixel.png")),
        11 => Input::file(good("alpha.png")),
        12 => Input::file(good("cat-progressive.jpg")),
        _ => Input::text("a photo of a cat"),
    }
}

fn one_at_a_time(engine: &Engine) -> Vec<Answer> {
    let answers: Vec<_> = (0..MIXED_INPUTS).flat_map(|index| engine.embed([mixed(index)]).unwrap()).collect();
    assert_eq!(answers.iter().filter(|answer| answer.is_err()).count(), 4);
    answers
}

#[track_caller]
fn assert_same(answer: &Answer, expected: &Answer, least_cosine: f64) {
    match (answer, expected) {
        (Ok(a), Ok(b)) => assert!(cosine(a, b) >= least_cosine, "cosine {}", cosine(a, b)),
        (Err(a), Err(b)) => assert_eq!(a.to_string(), b.to_string()),
        _ => panic!("{:?} should be {:?}", answer.as_ref().err(), expected.as_ref().err()),
    }
}

fn a_job_matches_one_input_at_a_time(place: Place, model: &Path) {
    let (engine, count) = (load(place, model), MIXED_INPUTS * rounds(place));
    let alone = one_at_a_time(&engine);
    let [first, second] = [(); 2].map(|()| engine.embed((0..count).map(mixed)).unwrap());
    assert_eq!(first.len(), count);
    for (index, (first, second)) in first.iter().zip(&second).enumerate() {
        assert_same(first, &alone[index % MIXED_INPUTS], 0.99999);
        assert_eq!(first.as_ref().ok(), second.as_ref().ok(), "input {index} has other bits the second time");
    }
}

fn many_threads_share_it(place: Place, model: &Path) {
    let (engine, count) = (load(place, model), 4 * rounds(place));
    let alone = one_at_a_time(&engine);
    let use_engine = |thread: usize, engine: Engine| {
        let indices = 3 * thread..3 * thread + count;
        let answers: Vec<Answer> = match thread % 3 {
            0 => engine.embed(indices.clone().map(mixed)).unwrap(),
            1 => indices.clone().flat_map(|index| engine.request([mixed(index)]).wait().unwrap()).collect(),
            _ => {
                // Work that is called off harms no other.
                drop(engine.request(indices.clone().map(mixed)));
                engine.request(indices.clone().map(mixed)).wait().unwrap()
            }
        };
        assert_eq!(answers.len(), count);
        indices
            .zip(answers)
            .for_each(|(index, answer)| assert_same(&answer, &alone[index % MIXED_INPUTS], 0.99999));
    };
    std::thread::scope(|scope| {
        for (thread, engine) in std::iter::repeat_n(engine, 6).enumerate() {
            scope.spawn(move || use_engine(thread, engine));
        }
    });
}

fn a_file_its_bytes_and_its_pixels_agree(place: Place, model: &Path) {
    let (engine, path) = (load(place, model), fixture("inputs/images/plain.png"));
    let pixels = image::open(&path).unwrap();
    let resized = Model::from(engine.clone()).embed_pixels(&engine.resize().apply(&pixels)).unwrap();
    let inputs = [
        Input::bytes(fs::read(&path).unwrap()),
        Input::pixels(pixels.width(), pixels.height(), pixels.into_raw()),
    ];
    let expected = engine.embed([Input::file(&path)]).unwrap().remove(0).unwrap();
    assert_eq!(resized, [&*expected]);
    for input in inputs {
        assert_eq!(engine.embed([input]).unwrap().remove(0).unwrap(), expected);
    }
}

/// Whether a file is refused, and in what words, does not depend on the device.
fn the_cpu_has_the_last_word_on_a_damaged_jpeg(place: Place, model: &Path) {
    let (engine, whole) = (load(place, model), fs::read(fixture("inputs/images/exif-3.jpg")).unwrap());
    let cut = |eighths: usize| [&whole[..whole.len() * eighths / 8], b"\xff\xd9"].concat();
    let files = [whole.clone(), cut(3), whole[..whole.len() / 2].to_vec(), cut(7), whole.clone()];
    let inputs = || files.iter().map(|file| Input::bytes(file.clone()));
    let expected = load(Place::Cpu, model).embed(inputs()).unwrap();
    assert!(expected[0].is_ok() && expected[2].is_err());
    for (answer, expected) in engine.embed(inputs()).unwrap().iter().zip(&expected) {
        assert_same(answer, expected, 0.9999);
    }
}
