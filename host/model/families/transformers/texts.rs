//! `tokenizer_config.json`: what transformers does around a tokenizer.

use serde_json::Value;

use super::rare_file;
use crate::Result;
use crate::model::description::TowerWeights;
use crate::model::files::json::Object;
use crate::model::files::repository::Repository;
use crate::model::files::tokenizer::{Cleaning, Ending, Rules, Side, Tokenizer, Vocabulary};

const ADDED_TOKENS: &str = "added_tokens_decoder";
/// These take little but the pieces from a tokenizer's files.
const REBUILT_CLASSES: [&str; 3] = ["T5Tokenizer", "MT5Tokenizer", "XLMRobertaTokenizer"];

#[derive(Default)]
pub struct TextSettings {
    pub fields: Object,
    /// `special_tokens_map.json` and `added_tokens.json`, where older models keep their tokens.
    special_tokens: Object,
    added_tokens: Object,
}

impl TextSettings {
    pub fn read(repository: &Repository) -> Result<Self> {
        let path = repository.optional("tokenizer_config.json")?;
        let fields = path.as_deref().map(Object::read).transpose()?.unwrap_or_default();
        if fields.has(ADDED_TOKENS) {
            return Ok(Self { fields, ..Self::default() });
        }
        Ok(Self {
            fields,
            special_tokens: rare_file(repository, "special_tokens_map.json")?.unwrap_or_default(),
            added_tokens: rare_file(repository, "added_tokens.json")?.unwrap_or_default(),
        })
    }

    /// Completes a family's rules with those that all families share.
    pub fn tokenizer(
        &self,
        vocabulary: Vocabulary,
        tower: &TowerWeights,
        cleaning: Cleaning,
        ending: Ending,
    ) -> Result<Tokenizer> {
        self.complete(vocabulary, Rules::new(cleaning, ending, tower.tokens, tower.vocabulary()))
    }

    /// As [`TextSettings::tokenizer`], for rules that already have the tower's sizes.
    pub fn complete(&self, mut vocabulary: Vocabulary, rules: Rules) -> Result<Tokenizer> {
        self.require_added_tokens(&vocabulary)?;
        if self.class()?.is_some_and(|class| REBUILT_CLASSES.contains(&&*class)) {
            self.fields.require("add_prefix_space", true)?;
            vocabulary.rebuild_unigram()?;
        }
        let rules = Rules {
            cut: self.side("truncation_side")?.or(vocabulary.truncation_side()).unwrap_or(Side::Right),
            spell_special_tokens: self.fields.switch_or("split_special_tokens", false)?,
            ..rules
        };
        Tokenizer::new(vocabulary, rules)
    }

    /// `tokenizer_class`, without the `Fast` that older files have.
    pub fn class(&self) -> Result<Option<String>> {
        Ok(self.fields.get::<String>("tokenizer_class")?.map(|class| class.trim_end_matches("Fast").into()))
    }

    /// What the tokenizer's class does to a text beyond what its files say.
    pub fn cleaning(&self) -> Result<Cleaning> {
        match self.class()?.as_deref() {
            Some("SiglipTokenizer") => {
                self.fields.require("do_lower_case", true).map(|()| Cleaning::Canonical)
            }
            Some("Siglip2Tokenizer") => Ok(Cleaning::Lowercase),
            _ => Ok(Cleaning::None),
        }
    }

    pub fn side(&self, name: &str) -> Result<Option<Side>> {
        self.fields.get(name)
    }

    pub fn pad_id(&self, vocabulary: &Vocabulary, usual: &str) -> Result<u32> {
        let token = self.token("pad_token")?;
        let token = token.as_deref().or(vocabulary.pad_token()).unwrap_or(usual);
        vocabulary.id(token).ok_or_else(|| vocabulary.error(format!("it lacks the pad token {token:?}")))
    }

    /// Fails if a setting such as `eos_token` names another token than the one that the tokenizer adds.
    pub fn require_token(&self, name: &str, vocabulary: &Vocabulary, added: Option<&u32>) -> Result<()> {
        match (self.token(name)?, added) {
            (Some(token), Some(&added)) if vocabulary.id(&token) != Some(added) => Err(self
                .file_of(name)
                .error(name, format!("{token:?} is not the token that the tokenizer adds"))),
            _ => Ok(()),
        }
    }

    /// `tokenizer.json` holds the tokens that were added to a vocabulary, but the other forms do not.
    fn require_added_tokens(&self, vocabulary: &Vocabulary) -> Result<()> {
        let require = |file: &Object, name: &str, token: &str| match vocabulary.id(token) {
            Some(_) => Ok(()),
            None => {
                Err(file.error(name, format!("the added token {token:?} needs a tokenizer.json that has it")))
            }
        };
        let listed = self.fields.object(ADDED_TOKENS)?;
        for id in listed.names() {
            require(&listed, id, &listed.object(id)?.get_or("content", String::new())?)?;
        }
        self.added_tokens.names().try_for_each(|token| require(&self.added_tokens, token, token))
    }

    /// A special token is written as a string, or as an object with the string in `content`.
    fn token(&self, name: &str) -> Result<Option<String>> {
        let file = self.file_of(name);
        match file.value(name) {
            Some(Value::Object(_)) => file.object(name)?.get("content"),
            _ => file.get(name),
        }
    }

    fn file_of(&self, token: &str) -> &Object {
        if self.special_tokens.has(token) { &self.special_tokens } else { &self.fields }
    }
}
