//! Embeds a stream of images and their captions, as one job of an engine.

use std::path::PathBuf;
use std::sync::mpsc::channel;
use std::thread;

use crate::{Embedding, Engine, Error, Input, Result};

/// A batch ends early once the tags that wait for it hold this much memory.
const MOST_TAG_BYTES: usize = 16 << 20;

/// One image to embed.
#[derive(Debug)]
pub struct Item<T> {
    /// Comes back with the result.
    pub tag: T,
    /// The memory that the tag holds, if that can be much.
    pub tag_bytes: usize,
    /// The image, or an error that comes back in its turn as this item's result.
    pub image: Result<Image>,
    /// A text to embed beside it.
    pub caption: Option<String>,
}

/// An image file.
#[derive(Debug)]
pub struct Image {
    name: PathBuf,
    bytes: Option<Vec<u8>>,
}

impl Image {
    /// The file `name`, which is read from disk unless its `bytes` are given.
    pub fn new(name: PathBuf, bytes: Option<Vec<u8>>) -> Self {
        Self { name, bytes }
    }

    /// As an engine takes it.
    pub fn into_input(self) -> Input {
        match self.bytes {
            Some(bytes) => Input::bytes(bytes).named(self.name),
            None => Input::file(self.name),
        }
    }
}

/// An item's embeddings, of unit length.
#[derive(Debug)]
#[non_exhaustive]
pub struct Embeddings {
    /// The image's.
    pub image: Embedding,
    /// The caption's, if it has one.
    pub text: Option<Embedding>,
}

/// Hands `sink` each item's tag with its embeddings or its own error, in the order of `items`.
///
/// Stops early only if `sink` or the engine fails. `sink` runs on the calling thread and `items` on another,
/// so that neither holds up the other.
pub fn embed<T: Send, E: From<Error>>(
    engine: &Engine,
    items: impl Iterator<Item = Item<T>> + Send,
    mut sink: impl FnMut(T, Result<Embeddings>) -> Result<(), E>,
) -> Result<(), E> {
    let ((mut feed, answers), (to_sink, tags)) = (engine.job(), channel());
    let feeder = move || {
        let mut waiting_bytes = 0;
        for Item { tag, tag_bytes, image, caption } in items {
            let (image, caption, failure) = match image {
                Ok(image) => {
                    let name = || format!("the caption of {}", crate::path::path_text(&image.name));
                    let caption = caption.map(|caption| Input::text(caption).named(name()));
                    (image.into_input(), caption, None)
                }
                // An empty file takes its turn, so that failures too are only a few batches ahead.
                Err(error) => (Input::bytes([]), None, Some(error)),
            };
            to_sink.send((tag, failure, caption.is_some())).ok()?;
            [image].into_iter().chain(caption).all(|input| feed.push(input)).then_some(())?;
            waiting_bytes += tag_bytes;
            if waiting_bytes >= MOST_TAG_BYTES {
                feed.flush();
                waiting_bytes = 0;
            }
        }
        Some(())
    };
    thread::scope(move |scope| {
        scope.spawn(feeder);
        // Dropped on the way out, which tells the feeder to stop.
        let mut answers = answers;
        for (tag, failure, has_caption) in tags {
            let mut next = || answers.next().expect("every input is answered");
            let (image, text) = (next()?, has_caption.then(next).transpose()?);
            let embeddings = |image| Ok(Embeddings { image, text: text.transpose()? });
            sink(tag, failure.map_or(image, Err).and_then(embeddings))?;
        }
        Ok(())
    })
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
    use std::time::Duration;

    use super::*;
    use crate::testing::fixture;
    use crate::{Device, Options};

    fn engine(batch_size: usize) -> Engine {
        let options = Options { device: Device::Cpu, batch_size: Some(batch_size), ..Options::default() };
        Engine::load_with(fixture("tiny-siglip"), &options).unwrap()
    }

    fn photo(tag: usize) -> Item<usize> {
        Item { tag, tag_bytes: 0, image: Ok(Image::new(fixture("pillow/422.jpg"), None)), caption: None }
    }

    #[test]
    fn a_slow_sink_holds_back_an_endless_input_and_its_error_ends_the_job() {
        let failure = |tag| Item { image: Err(Error::Invalid("bad".into())), ..photo(tag) };
        let heavy = |tag| Item { tag_bytes: MOST_TAG_BYTES / 3 + 1, ..photo(tag) };
        for (batch_size, item) in [(3, photo as fn(_) -> _), (3, failure), (256, heavy)] {
            let taken = AtomicUsize::new(0);
            let items = (0..).map(item).inspect(|_| _ = taken.fetch_add(1, Relaxed));
            let outcome = embed(&engine(batch_size), items, |_, _| {
                thread::sleep(Duration::from_millis(200));
                Err(Error::Invalid("the disk is full".into()))
            });
            assert_eq!(outcome.unwrap_err().to_string(), "the disk is full");
            assert!(taken.into_inner() <= 12 * 3);
        }
    }

    #[test]
    #[should_panic = "a scoped thread panicked"]
    fn an_input_that_panics_does_not_pass_for_one_that_ended() {
        let items = (0..).map(photo).inspect(|item| assert!(item.tag < 7));
        embed(&engine(3), items, |_, _| Result::<()>::Ok(())).ok();
    }
}
