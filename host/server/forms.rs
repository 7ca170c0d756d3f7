//! The bodies that clients of OpenAI, infinity, NV-CLIP, Jina and vLLM send, read as one list of items.
//!
//! Strings are borrowed from the body, since most of it is base64 that is about to be decoded. serde's
//! untagged enums would first build a tree of the whole body, so the two visitors here are written out.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use serde::de::value::{BorrowedStrDeserializer, MapAccessDeserializer, StrDeserializer};
use serde::de::{Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::Refusal;

/// The most inputs in one request, as at OpenAI.
const MOST_INPUTS: usize = 2048;

/// A request for embeddings. Its `model` is not read, as a server has only one.
#[derive(Deserialize)]
#[serde(expecting = "an object with an `input`")]
pub struct Form<'a> {
    #[serde(borrow)]
    input: Option<List<Item<'a>, MOST_INPUTS>>,
    #[serde(borrow)]
    messages: Option<List<Message<'a>, 1>>,
    modality: Option<Modality>,
    /// The other name is Jina's.
    #[serde(alias = "embedding_type")]
    pub encoding_format: Option<Encoding>,
    pub dimensions: Option<usize>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Modality {
    Text,
    Image,
}

/// How an embedding is written in the reply.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Encoding {
    Float,
    Base64,
}

#[derive(Deserialize)]
struct Message<'a> {
    #[serde(borrow)]
    content: List<Item<'a>, MOST_INPUTS>,
}

/// One input, as the client wrote it.
pub struct Item<'a> {
    pub string: Cow<'a, str>,
    /// `None` for a bare string, whose content decides.
    modality: Option<Modality>,
}

impl Item<'_> {
    pub fn is_image(&self) -> bool {
        match self.modality {
            Some(modality) => matches!(modality, Modality::Image),
            None => self.string.starts_with("data:image/") || self.data().is_some(),
        }
    }

    /// The base64 in it, if it is a data URI.
    pub fn data(&self) -> Option<&str> {
        let (kind, data) = self.string.strip_prefix("data:")?.split_once(',')?;
        kind.ends_with(";base64").then_some(data)
    }
}

impl<'a> Form<'a> {
    pub fn parse(body: &'a [u8]) -> Result<Self, Refusal> {
        // Some editors start a file with a byte order mark, and `curl -d @FILE` sends it.
        let json = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
        serde_json::from_slice(json)
            .map_err(|error| Refusal::invalid(format!("cannot read the body: {error}")))
    }

    /// At least one item, and the field that they came from.
    pub fn items(self) -> Result<(Vec<Item<'a>>, &'static str), Refusal> {
        match (self.input, self.messages) {
            (Some(List(None)), None) => {
                Err(Refusal::too_large(format!("over the limit of {MOST_INPUTS} inputs")).of("input"))
            }
            (Some(List(Some(items))), None) if items.is_empty() => {
                Err(Refusal::invalid("it is empty").of("input"))
            }
            (Some(List(Some(mut items))), None) => {
                items.iter_mut().for_each(|item| item.modality = item.modality.or(self.modality));
                Ok((items, "input"))
            }
            (None, Some(List(messages))) => {
                let mut parts = messages.and_then(|mut one| one.pop()?.content.0).unwrap_or_default();
                // vLLM's examples send an empty text beside the image.
                if parts.len() > 1 {
                    parts.retain(|part| !part.string.is_empty());
                }
                if parts.len() != 1 {
                    return Err(
                        Refusal::invalid("it takes one message, of one text or one image").of("messages")
                    );
                }
                Ok((parts, "messages"))
            }
            _ => Err(Refusal::invalid("the body needs either `input` or `messages`")),
        }
    }
}

/// An item in the form of an object.
#[derive(Deserialize)]
struct Fields<'a> {
    #[serde(borrow)]
    text: Option<Borrowed<'a>>,
    #[serde(borrow, alias = "url", alias = "bytes")]
    image: Option<Borrowed<'a>>,
    #[serde(borrow)]
    image_url: Option<Item<'a>>,
}

/// serde borrows a `Cow` only where it is a field by itself.
#[derive(Deserialize)]
#[serde(transparent)]
struct Borrowed<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de: 'a, 'a> Deserialize<'de> for Item<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ItemVisitor)
    }
}

struct ItemVisitor;

impl<'de> Visitor<'de> for ItemVisitor {
    type Value = Item<'de>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a string, or an object with a `text` or an `image` (token ids are not taken)")
    }

    fn visit_borrowed_str<E: Error>(self, string: &'de str) -> Result<Item<'de>, E> {
        Ok(Item { string: string.into(), modality: None })
    }

    fn visit_str<E: Error>(self, string: &str) -> Result<Item<'de>, E> {
        Ok(Item { string: string.to_owned().into(), modality: None })
    }

    fn visit_map<M: MapAccess<'de>>(self, map: M) -> Result<Item<'de>, M::Error> {
        let Fields { text, image, image_url } = Fields::deserialize(MapAccessDeserializer::new(map))?;
        let (string, modality) = match (text, image, image_url) {
            (Some(Borrowed(text)), None, None) => (text, Modality::Text),
            (None, Some(Borrowed(string)), None) | (None, None, Some(Item { string, .. })) => {
                (string, Modality::Image)
            }
            _ => return Err(Error::custom("an input needs exactly one of `text`, `image` and `image_url`")),
        };
        Ok(Item { string, modality: Some(modality) })
    }
}

/// A list, or one value in place of a list. `None` if it has more than `MOST`, which are never held.
struct List<T, const MOST: usize>(Option<Vec<T>>);

impl<'de, T: Deserialize<'de>, const MOST: usize> Deserialize<'de> for List<T, MOST> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ListVisitor { most: MOST, of: PhantomData }).map(Self)
    }
}

struct ListVisitor<T> {
    most: usize,
    of: PhantomData<T>,
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for ListVisitor<T> {
    type Value = Option<Vec<T>>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a string, an object or a list")
    }

    fn visit_borrowed_str<E: Error>(self, string: &'de str) -> Result<Self::Value, E> {
        Ok(Some(vec![T::deserialize(BorrowedStrDeserializer::<E>::new(string))?]))
    }

    fn visit_str<E: Error>(self, string: &str) -> Result<Self::Value, E> {
        Ok(Some(vec![T::deserialize(StrDeserializer::<E>::new(string))?]))
    }

    fn visit_map<M: MapAccess<'de>>(self, map: M) -> Result<Self::Value, M::Error> {
        Ok(Some(vec![T::deserialize(MapAccessDeserializer::new(map))?]))
    }

    fn visit_seq<S: SeqAccess<'de>>(self, mut sequence: S) -> Result<Self::Value, S::Error> {
        let mut values = Vec::new();
        while let Some(value) = sequence.next_element()? {
            if values.len() == self.most {
                return IgnoredAny.visit_seq(sequence).map(|_| None);
            }
            values.push(value);
        }
        Ok(Some(values))
    }
}
