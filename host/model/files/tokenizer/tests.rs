//! Long texts: the ids of the whole text, for the work of its start.

use std::cell::Cell;

use super::Side;
use super::long::kept_tokens;
use crate::model::definition::Definition;
use crate::testing::fixture;

const PIECES: [&str; 14] =
    ["a", "photo", " ", "\t", "coffee and ", "!", "'s", "7", "猫", "犬", "é", "e\u{301}", "Σ", "</s>"];

fn models() -> [Definition; 2] {
    ["tiny-clip", "tiny-siglip"].map(|name| Definition::open(&fixture(name), None, None).unwrap())
}

#[test]
fn a_long_text_keeps_the_tokens_that_all_of_it_gives() {
    let mut random = fastrand::Rng::with_seed(1);
    for model in models() {
        let tokenizer = model.tokenizer().unwrap();
        for _ in 0..30 {
            let most_repeats = [2, 40, 3000][random.usize(..3)];
            let mut text = String::new();
            while text.len() < 12_000 {
                text += &PIECES[random.usize(..PIECES.len())].repeat(random.usize(1..most_repeats));
            }
            let all = tokenizer.split(&text).unwrap();
            let count = tokenizer.room.min(all.len());
            let kept = |side| kept_tokens(&text, tokenizer.room, side, |text| tokenizer.split(text)).unwrap();
            assert_eq!(kept(Side::Right), all[..count], "{text:?}");
            assert_eq!(kept(Side::Left), all[all.len() - count..], "{text:?}");
        }
    }
}

#[test]
fn little_of_a_megabyte_is_split() {
    for model in models() {
        let tokenizer = model.tokenizer().unwrap();
        for piece in ["a photo of a cat. ", "a", " ", "猫犬"] {
            let (text, bytes) = (piece.repeat(1_000_000 / piece.len()), Cell::new(0));
            let split = |text: &str| {
                bytes.set(bytes.get() + text.len());
                tokenizer.split(text)
            };
            kept_tokens(&text, tokenizer.room, Side::Right, split).unwrap();
            assert!(bytes.get() < 20_000, "{} bytes for {piece:?}", bytes.get());
        }
    }
}
