//! What must hold for every model on every back end.

use std::path::Path;

use ferroclip::{Embedding, Error, Input, Model};

use crate::Place;
use crate::answers::{Answers, cosine};
use crate::folder::Folder;

pub type Check = fn(Place, &Path);

/// These hold for every family.
pub const CHECKS: [(&str, Check); 3] = [
    ("matches_its_library", matches_its_library),
    ("probabilities_match_its_library", probabilities_match_its_library),
    ("ignores_the_rest_of_the_batch", ignores_the_rest_of_the_batch),
];
/// These do not depend on the family.
pub const MORE_CHECKS: [(&str, Check); 3] = [
    ("gives_the_same_bits_twice", gives_the_same_bits_twice),
    ("names_a_non_finite_input", names_a_non_finite_input),
    ("refuses_wrong_arguments", refuses_wrong_arguments),
];

const IMAGES: usize = 7;
const TEXTS: [&str; 7] =
    ["a cat", "a dog", "a photo of a rocket on the pad", "", "a cup", "the dog and cat", "cup"];

fn matches_its_library(place: Place, folder: &Path) {
    let answers = Answers::of(folder);
    answers.check(&mut place.load(folder, None).unwrap());

    // The cosine proves nothing unless a wrong input would be far outside the tolerance.
    let all: Vec<_> =
        answers.images.values().chain(answers.texts.iter().map(|text| &text.embedding)).collect();
    for (index, a) in all.iter().enumerate() {
        for b in &all[..index] {
            assert!(cosine(a, b) < 0.995, "two inputs are at cosine {}", cosine(a, b));
        }
    }
}

fn probabilities_match_its_library(place: Place, folder: &Path) {
    let (answers, model) = (Answers::of(folder), place.load(folder, None).unwrap());
    let images: Vec<_> = answers.images.values().cloned().collect();
    let texts: Vec<_> = answers.texts.iter().map(|text| text.embedding.clone()).collect();
    let cosines = model.similarity(&images, &texts).unwrap();
    let ours: Vec<f32> = cosines.iter().flat_map(|row| model.probabilities(row)).collect();
    assert_eq!(ours.len(), images.len() * texts.len());
    for (ours, theirs) in ours.iter().zip(answers.probabilities.values().flatten()) {
        assert!((ours / theirs - 1.0).abs() < 1e-3, "{ours} is not {theirs}");
    }
}

fn noise(model: &Model) -> Vec<Vec<u8>> {
    let (width, height) = model.image_size();
    let mut random = fastrand::Rng::with_seed(7);
    let mut image = |index| (0..3 * width * height).map(|_| random.u8(..=35 * index as u8 + 30)).collect();
    (0..IMAGES).map(&mut image).collect()
}

fn embed_all(model: &mut Model) -> Vec<Embedding> {
    [model.embed_pixels(&noise(model).concat()).unwrap(), model.embed_texts(&TEXTS).unwrap()].concat()
}

fn ignores_the_rest_of_the_batch(place: Place, folder: &Path) {
    // The workspace starts with room for one input, grows, and then serves batches of either size.
    let mut model = place.load(folder, None).unwrap();
    let alone = |model: &mut Model| {
        let mut all: Vec<_> =
            noise(model).iter().flat_map(|image| model.embed_pixels(image).unwrap()).collect();
        all.extend(TEXTS.iter().flat_map(|text| model.embed_texts(&[text]).unwrap()));
        all
    };
    let first = alone(&mut model);
    let mut others = vec![embed_all(&mut model), alone(&mut model), embed_all(&mut model)];
    others.push(embed_all(&mut place.load(folder, Some(2)).unwrap()));
    for other in others {
        assert_eq!(other.len(), IMAGES + TEXTS.len());
        for (index, (a, b)) in first.iter().zip(&other).enumerate() {
            assert!(cosine(a, b) >= 0.99999, "input {index} is at cosine {}", cosine(a, b));
        }
    }
}

fn gives_the_same_bits_twice(place: Place, folder: &Path) {
    let mut model = place.load(folder, None).unwrap();
    let first = embed_all(&mut model);
    assert_eq!(first, embed_all(&mut model));
    assert_eq!(first, embed_all(&mut place.load(folder, None).unwrap()));
    // By now a GPU replays the batch as a graph.
    assert_eq!(first, embed_all(&mut model));
}

fn names_a_non_finite_input(place: Place, folder: &Path) {
    let mut sound = place.load(folder, None).unwrap();
    let texts = ["a cup", "the cat", "a photo of a rocket"];
    let ids = sound.engine().tokenize(&texts).unwrap();
    let cat = *ids[1].iter().rfind(|id| !ids[0].contains(id)).unwrap() as usize;
    let copy = Folder::of(folder);
    copy.edit_tensors(|tensors| {
        let table = tensors.get_mut("text_model.embeddings.token_embedding.weight").unwrap();
        table.values[cat * table.shape[1]] = f32::NAN;
        tensors.get_mut("vision_model.encoder.layers.0.mlp.fc1.bias").unwrap().values[0] = f32::INFINITY;
    });

    let mut model = place.load(copy.path(), None).unwrap();
    assert_eq!(
        model.embed_texts(&texts).unwrap_err().to_string(),
        "text \"the cat\": the embedding is not finite"
    );
    let each = model.engine().embed(texts.map(Input::text)).unwrap();
    assert_eq!(each.iter().map(Result::is_ok).collect::<Vec<_>>(), [true, false, true]);
    // Nothing of the bad batch is left in the workspace.
    assert_eq!(model.embed_texts(&texts[..1]).unwrap(), sound.embed_texts(&texts[..1]).unwrap());

    let image = crate::fixture("inputs/images/plain.png");
    assert!(
        matches!(model.embed_images(&[&image]), Err(Error::NonFinite(name)) if Path::new(&name) == image)
    );
}

fn refuses_wrong_arguments(place: Place, folder: &Path) {
    let mut model = place.load(folder, Some(2)).unwrap();
    assert!(model.embed_pixels(&[]).unwrap().is_empty());
    assert!(model.embed_texts(&[""; 0]).unwrap().is_empty());
    assert!(model.embed_images(&[""; 0]).unwrap().is_empty());
    assert_eq!(model.similarity(&[vec![0.0; model.dimension()]], &[]).unwrap(), [[0.0; 0]]);

    let engine = model.engine().clone();
    assert_eq!(engine.stage_tokens(&[vec![0], vec![0], vec![0]]).unwrap().count, 2);
    let (vocabulary, context) = (engine.vocabulary() as u32, engine.text_shape().tokens);
    let errors = [
        (place.load(folder, Some(0)).err(), "batch size"),
        (model.embed_pixels(&[0; 100]).err(), "100 bytes"),
        (model.embed_images(&["no-such.jpg"]).err(), "no-such.jpg"),
        (model.similarity(&[vec![1.0]], &[vec![1.0]]).err(), "has 1 values"),
        (engine.stage_tokens(&[vec![vocabulary]]).err(), "vocab_size"),
        (engine.stage_tokens(&[vec![0; context + 1]]).err(), "tokens, not 1 to"),
    ];
    for (error, expected) in errors {
        let message = error.expect(expected).to_string();
        assert!(message.contains(expected), "{message}");
    }
}
