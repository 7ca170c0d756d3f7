//! Models in eight bits.

use std::path::Path;

use ferroclip::cuda::KernelSet;
use ferroclip::{Model, Options, Precision};

use crate::Place;
use crate::answers::{Answers, cosine};

/// A first layernorm, a probe, layer scales, rotary positions, and a tower with no encoder.
pub const MODELS: [&str; 5] = [
    "tiny-clip",
    "tiny-siglip",
    "families/open-clip-awkward",
    "families/pe-core",
    "families/open-clip-resnet",
];
/// The least cosine to f32 that eight bits aim for.
const NEAR: f64 = 0.998;

/// The model, unless this place has no tensor cores and says so.
fn load(place: Place, folder: &Path) -> Option<Model> {
    let mut options = Options::default();
    options.precision = Precision::Int8;
    let loaded = place.load_with(folder, options);
    if let Place::Simulator(KernelSet::Basic) | Place::Gpu(KernelSet::Basic) = place {
        assert!(loaded.unwrap_err().to_string().contains("needs tensor cores"));
        return None;
    }
    Some(loaded.unwrap())
}

pub fn is_near_or_refused(place: Place, folder: &Path) {
    let answers = Answers::of(folder);
    let Some(mut model) = load(place, folder) else { return };
    let together = answers.check_within(NEAR, &mut model);
    let mut texts = together[answers.images.len()..].iter().zip(&answers.texts);
    assert!(texts.any(|(ours, text)| cosine(ours, &text.embedding) < 0.999_995), "nothing was rounded");

    // No scale is shared between inputs, so one alone differs only where a value was close to a step.
    let alone = model.embed_texts(&[&answers.texts.last().unwrap().text]).unwrap();
    assert!(cosine(&alone[0], &together[together.len() - 1]) >= 0.9999);
}

pub fn trained(place: Place, model: &Path) {
    if let Some(mut model) = load(place, model) {
        Answers::trained().check_within(NEAR, &mut model);
    }
}
