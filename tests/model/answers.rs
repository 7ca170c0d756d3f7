//! What its own library gives for a model, and the comparison with it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use ferroclip::{Embedding, Model};
use serde::Deserialize;

use crate::fixture;

/// The least cosine to that library which counts as right.
const RIGHT: f64 = 0.9999;

#[derive(Deserialize)]
pub struct Answers {
    pub images: BTreeMap<String, Embedding>,
    pub texts: Vec<Text>,
    /// For each image, the probability of each text.
    #[serde(default)]
    pub probabilities: BTreeMap<String, Vec<f32>>,
}

#[derive(Deserialize)]
pub struct Text {
    pub text: String,
    /// Padded to the model's context.
    pub ids: Vec<u32>,
    pub embedding: Embedding,
}

impl Answers {
    pub fn of(model: &Path) -> Self {
        Self::read(&model.join("expected.json"))
    }

    pub fn trained() -> Self {
        Self::read(&fixture("inputs/siglip-base-patch16-224.json"))
    }

    fn read(path: &Path) -> Self {
        serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
    }

    pub fn paths(&self) -> Vec<PathBuf> {
        self.images.keys().map(|name| fixture("inputs/images").join(name)).collect()
    }

    pub fn strings(&self) -> Vec<&str> {
        self.texts.iter().map(|text| text.text.as_str()).collect()
    }

    pub fn check_ids(&self, model: &mut Model) {
        let end = model.engine().tokenize(&[""]).unwrap()[0].pop().unwrap();
        for (ids, Text { text, ids: expected, .. }) in
            model.engine().tokenize(&self.strings()).unwrap().iter().zip(&self.texts)
        {
            let length = match model.engine().text_shape().causal {
                true => expected.iter().position(|&id| id == end).unwrap() + 1,
                false => expected.len(),
            };
            assert_eq!(ids, &expected[..length], "{text:?}");
        }
    }

    pub fn check(&self, model: &mut Model) {
        self.check_within(RIGHT, model);
    }

    /// Returns the images' embeddings, then the texts'.
    pub fn check_within(&self, least_cosine: f64, model: &mut Model) -> Vec<Embedding> {
        self.check_ids(model);
        let mut embeddings = model.embed_images(&self.paths()).unwrap();
        embeddings.extend(model.embed_texts(&self.strings()).unwrap());
        let texts = self.texts.iter().map(|text| (&text.text, &text.embedding));
        assert_eq!(embeddings.len(), self.images.len() + texts.len());
        for (embedding, (name, expected)) in embeddings.iter().zip(self.images.iter().chain(texts)) {
            assert!((dot(embedding, embedding) - 1.0).abs() < 1e-5, "{name:?} is not of unit length");
            let cosine = cosine(embedding, expected);
            assert!(cosine >= least_cosine, "{name:?} is at cosine {cosine}");
        }
        embeddings
    }
}

pub fn cosine(a: &[f32], b: &[f32]) -> f64 {
    dot(a, b) / (dot(a, a) * dot(b, b)).sqrt()
}

fn dot(a: &[f32], b: &[f32]) -> f64 {
    assert_eq!(a.len(), b.len());
    a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum()
}
