//! Finds the tokens that a text keeps without splitting all of it, which takes 100 bytes for each of its own.
//!
//! Cutting a text changes only the tokens near the cut. So it is enough to split a part that gives
//! well over the tokens that are kept.

use std::collections::HashMap;

use super::Side;
use crate::Result;

/// The tokens that must lie between the last one that is kept and the cut.
const MARGIN: usize = 128;
/// The first part has this many characters for each token that it should give.
const CHARACTERS_A_TOKEN: usize = 8;
/// A run that gives the same tokens at any length is shortened to this many characters.
const LONGEST_RUN: usize = 32;

/// The `count` tokens of `split(text)` that are left when it is cut on one side.
pub fn kept_tokens(
    text: &str,
    count: usize,
    cut: Side,
    split: impl Fn(&str) -> Result<Vec<u32>>,
) -> Result<Vec<u32>> {
    let enough = count + MARGIN;
    match cut {
        Side::Right => {
            let mut tokens = at_least(enough, text.chars(), &split)?;
            tokens.truncate(count);
            Ok(tokens)
        }
        Side::Left => {
            let split_reversed = |part: &str| split(&part.chars().rev().collect::<String>());
            let mut tokens = at_least(enough, text.chars().rev(), &split_reversed)?;
            Ok(tokens.split_off(tokens.len().saturating_sub(count)))
        }
    }
}

/// Splits ever longer starts of a text, until one gives `enough` tokens or is all of it.
fn at_least(
    enough: usize,
    text: impl Iterator<Item = char>,
    split: &impl Fn(&str) -> Result<Vec<u32>>,
) -> Result<Vec<u32>> {
    let (mut rest, mut runs) = (text.peekable(), Runs::default());
    let mut part: String = rest.by_ref().take(enough * CHARACTERS_A_TOKEN).collect();
    loop {
        let tokens = split(&part)?;
        if tokens.len() >= enough || rest.peek().is_none() {
            return Ok(tokens);
        }
        let length = part.len();
        part.extend(rest.by_ref().filter(|&letter| runs.keeps(letter, split)).take(length));
    }
}

/// Shortens the runs that could make a text long and its tokens few: of white space, of characters that
/// are dropped, and of those that the vocabulary lacks, which all become one token.
#[derive(Default)]
struct Runs {
    /// For a character that forms such runs, a number for what they give.
    effects: HashMap<char, Option<usize>>,
    numbers: HashMap<Vec<u32>, usize>,
    /// The effect of the last character, and how many in a row have had it.
    current: (Option<usize>, usize),
}

impl Runs {
    fn keeps(&mut self, letter: char, split: &impl Fn(&str) -> Result<Vec<u32>>) -> bool {
        let effect = *self.effects.entry(letter).or_insert_with(|| {
            // Such a character may be the start of a special token, like the `<` of `</s>`.
            if letter.is_ascii_graphic() {
                return None;
            }
            let once = split(&format!("a{letter}a")).ok()?;
            let twice = split(&format!("a{letter}{letter}a")).ok()?;
            let next = self.numbers.len();
            (once == twice).then(|| *self.numbers.entry(once).or_insert(next))
        });
        self.current = (effect, if effect == self.current.0 { self.current.1 + 1 } else { 1 });
        effect.is_none() || self.current.1 <= LONGEST_RUN
    }
}
