//! `ferroclip` with no command: bundled photos against captions.

use std::time::Instant;

use ferroclip::{Engine, Error, Input, Result};

use crate::options::Shared;
use crate::output::{Failure, Outcome, line, note, path_text, times};
use crate::tutorial;

const PHOTOS: [(&str, &[u8]); 3] = [
    ("cat", include_bytes!("../../tests/fixtures/inputs/images/cat-progressive.jpg")),
    ("coffee", include_bytes!("../../tests/fixtures/inputs/images/plain.jpg")),
    ("rocket", include_bytes!("../../tests/fixtures/inputs/images/rocket-640x427.jpg")),
];
const CREDIT: &str = "Stefan van der Walt (CC0), Rachel Michetti (CC0), SpaceX (public domain)";
const CAPTIONS: [&str; 4] =
    ["a photo of a cat", "a cup of coffee", "a rocket on its launch pad", "a bicycle in the snow"];

pub fn run(shared: &Shared) -> Outcome {
    match photos_against_captions(shared) {
        // A first run with no network still has something to show. A model that was asked for has no stand-in.
        Err(Failure::Fatal(why @ Error::Unreachable { .. })) if shared.model.is_none() => {
            note(why);
            note("Running `ferroclip tutorial` instead, which needs no download.");
            tutorial::run(shared)
        }
        outcome => outcome,
    }
}

fn photos_against_captions(shared: &Shared) -> Outcome {
    let engine = shared.load()?;

    // The first pass also loads the weights and the kernels, so it is the second that is timed.
    compare(&engine)?;
    let (start, before) = (Instant::now(), engine.timings());
    let cosines = compare(&engine)?;
    let (total, timings) = (start.elapsed(), engine.timings().since(&before));

    print_table(&cosines)?;
    line("")?;
    line(format!("Model:  {}", path_text(shared.model_name())))?;
    line(format!("Device: {}", engine.device_name()))?;
    line(format!("Photos: {CREDIT}"))?;
    line("")?;
    times(timings, total)
}

/// A row of cosines for each caption.
fn compare(engine: &Engine) -> Result<Vec<Vec<f32>>> {
    let photos = PHOTOS.map(|(name, file)| Input::bytes(file).named(name));
    let answers = engine.embed(photos.into_iter().chain(CAPTIONS.map(Input::text)))?;
    let embeddings = answers.into_iter().collect::<Result<Vec<_>>>()?;
    let (images, texts) = embeddings.split_at(PHOTOS.len());
    engine.similarity(texts, images)
}

/// A star marks each photo's best caption.
fn print_table(cosines: &[Vec<f32>]) -> Outcome {
    let names: String = PHOTOS.iter().map(|(name, _)| format!("{name:>9} ")).collect();
    line(format!("{:28}{names}", "Cosine similarity").trim_end())?;
    for (caption, row) in CAPTIONS.iter().zip(cosines) {
        let cell = |(photo, &cosine): (usize, &f32)| {
            let best = cosines.iter().all(|other| other[photo] <= cosine);
            format!("{cosine:9.4}{}", if best { '*' } else { ' ' })
        };
        let cells: String = row.iter().enumerate().map(cell).collect();
        line(format!("{caption:28}{cells}").trim_end())?;
    }
    Ok(())
}
