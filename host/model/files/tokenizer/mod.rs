//! Texts to token ids: a [`Vocabulary`] from a model's files, under the [`Rules`] of its family.

mod clip;
mod long;
mod open_clip;
mod sentencepiece;
#[cfg(test)]
mod tests;
mod vocabulary;

use std::borrow::Cow;
use std::iter::repeat_n;

use serde::Deserialize;
use tokenizers::normalizers::{Sequence, Strip};

pub use self::open_clip::Clean;
pub use self::vocabulary::Vocabulary;
use crate::Result;

/// Any number of threads may encode with it at once, and none waits for another.
pub struct Tokenizer {
    vocabulary: Vocabulary,
    rules: Rules,
    /// The tokens that the context leaves for a text's own.
    room: usize,
}

/// What happens to a text beyond what the vocabulary's files say.
pub struct Rules {
    /// What open_clip does before any tokenizer sees the text.
    pub repair: Option<Clean>,
    pub cleaning: Cleaning,
    pub ending: Ending,
    /// The side on which a long text loses tokens.
    pub cut: Side,
    /// Whether a special token that is written in a text is read as letters.
    pub spell_special_tokens: bool,
    /// The most tokens that the tower reads, and the number of ids that it knows.
    pub context: usize,
    pub ids: usize,
}

pub enum Cleaning {
    None,
    Lowercase,
    /// Lower case, no ASCII punctuation, single spaces.
    Canonical,
    /// A space between any two of the words that open_clip's own tokenizer finds.
    Words,
}

pub enum Ending {
    /// A causal tower that pools at the first of these tokens needs nothing after it.
    StopAt(u32),
    /// The same, for one that pools at the highest id of a text that is padded with this one.
    StopAtHighest { pad: u32 },
    /// In a tower with no mask the padding counts, so every text fills the context.
    Pad { id: u32, side: Side },
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Side {
    Left,
    Right,
}

impl Rules {
    /// A text is not repaired, a long one loses its end, and special tokens are recognised.
    pub fn new(cleaning: Cleaning, ending: Ending, context: usize, ids: usize) -> Self {
        Self { repair: None, cleaning, ending, cut: Side::Right, spell_special_tokens: false, context, ids }
    }
}

impl Tokenizer {
    pub fn new(mut vocabulary: Vocabulary, rules: Rules) -> Result<Self> {
        let Some(room) = rules.context.checked_sub(vocabulary.opening.len() + vocabulary.closing.len())
        else {
            return Err(vocabulary.error("its special tokens do not fit in the model's context"));
        };
        prepare(&mut vocabulary.splitter, &rules).map_err(|error| vocabulary.error(error))?;
        Ok(Self { vocabulary, rules, room })
    }

    /// The ids of a text, ending with the token that is pooled.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        let Self { vocabulary, rules, room } = self;
        let kept = long::kept_tokens(text, *room, rules.cut, |text| self.split(text))?;
        let mut ids = [&vocabulary.opening[..], &kept, &vocabulary.closing].concat();
        match rules.ending {
            Ending::StopAt(end) => stop_at(&mut ids, end),
            Ending::StopAtHighest { pad } => {
                ids.resize(rules.context, pad);
                let highest = ids.iter().copied().max().unwrap_or(pad);
                stop_at(&mut ids, highest);
            }
            Ending::Pad { id, side: Side::Right } => ids.resize(rules.context, id),
            Ending::Pad { id, side: Side::Left } => {
                ids = repeat_n(id, room - kept.len()).chain(ids).collect()
            }
        }
        match ids.iter().find(|&&id| id as usize >= rules.ids) {
            Some(id) => {
                Err(vocabulary.error(format!("token {id} is outside the model's vocab_size, {}", rules.ids)))
            }
            None => Ok(ids),
        }
    }

    /// The token of each id that the tower knows; empty where the vocabulary has none.
    pub fn tokens(&self) -> impl Iterator<Item = String> {
        (0..self.rules.ids as u32).map(|id| self.vocabulary.splitter.id_to_token(id).unwrap_or_default())
    }

    /// All of a text's own tokens.
    fn split(&self, text: &str) -> Result<Vec<u32>> {
        let repaired = self.rules.repair.map(|clean| clean.apply(text));
        let text = repaired.as_deref().unwrap_or(text);
        let text: Cow<str> = match self.rules.cleaning {
            Cleaning::None => text.into(),
            Cleaning::Lowercase => text.chars().flat_map(char::to_lowercase).collect(),
            Cleaning::Canonical => canonical(text).into(),
            Cleaning::Words => open_clip::words(text).into(),
        };
        match self.vocabulary.splitter.encode_fast(text, false) {
            Ok(encoding) => Ok(encoding.get_ids().to_vec()),
            Err(error) => Err(self.vocabulary.error(error)),
        }
    }
}

fn stop_at(ids: &mut Vec<u32>, end: u32) {
    ids.truncate(ids.iter().take_while(|&&id| id != end).count() + 1);
}

/// Leaves the splitter nothing to do but split.
fn prepare(splitter: &mut tokenizers::Tokenizer, rules: &Rules) -> tokenizers::Result<()> {
    splitter.with_padding(None).with_truncation(None)?;
    splitter.with_post_processor(None::<tokenizers::PostProcessorWrapper>);
    splitter.set_encode_special_tokens(rules.spell_special_tokens);
    if let Cleaning::Canonical = rules.cleaning {
        // SentencePiece trims last, when invisible characters have become spaces.
        let steps = splitter.get_normalizer().cloned().into_iter().chain([Strip::new(true, true).into()]);
        splitter.with_normalizer(Some(Sequence::new(steps.collect())))?;
    }
    Ok(())
}

fn canonical(text: &str) -> String {
    // Python also takes four control characters for white space, and SentencePiece its own mark.
    let is_space = |letter: char| letter.is_whitespace() || matches!(letter, '\x1c'..='\x1f' | '▁');
    let text = text.to_lowercase().replace(|letter: char| letter.is_ascii_punctuation(), "");
    text.split(is_space).filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
}
