//! The embedding pipeline, which on a GPU also uploads and resizes, against one item at a time.

use std::fs;
use std::path::Path;

use ferroclip::unstable::pipeline::{self, Image, Item};
use ferroclip::{Embedding, Result};
use image::RgbImage;

use crate::answers::cosine;
use crate::{Place, fixture};

pub fn matches_one_at_a_time(place: Place, model: &Path) {
    let mut model = place.load(model, Some(3)).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let too_large_for_a_batch = folder.path().join("large.bmp");
    let stripes = RgbImage::from_fn(1300, 1100, |x, y| [(x / 5) as u8, (y / 3) as u8, (x ^ y) as u8].into());
    stripes.save(&too_large_for_a_batch).unwrap();

    let [good, bad] = ["images", "broken"].map(|kind| move |name| fixture("inputs").join(kind).join(name));
    let files = [
        (good("rocket-640x427.jpg"), Some("a rocket")),
        (bad("cut-in-half.jpg"), Some("lost with its image")),
        (good("exif-6.jpg"), Some("a cup of coffee")),
        // A whole batch of failures.
        (bad("empty.png"), None),
        (bad("missing.png"), None),
        (bad("web-page.jpg"), None),
        (too_large_for_a_batch, None),
        (good("1x20000.png"), Some("")),
        (good("one-pixel.png"), None),
        // These get a room that has been used.
        (good("alpha.png"), None),
        (good("cat-progressive.jpg"), Some("a photo of a cat")),
    ];
    let alone = files.each_ref().map(|(path, caption)| -> Result<Vec<Embedding>> {
        Ok([model.embed_images(&[path])?, model.embed_texts(caption.as_slice())?].concat())
    });

    // Only on a GPU do copies and kernels overlap, so there it takes many batches to show a race.
    let count = files.len() * if matches!(place, Place::Gpu(_)) { 100 } else { 1 };
    let items = files.iter().cycle().take(count).enumerate().map(|(tag, (path, caption))| {
        let bytes = fs::read(path).ok().filter(|_| tag % 2 == 0);
        Item { tag, image: Ok(Image::new(path.clone(), bytes)), caption: caption.map(String::from) }
    });
    let mut tags = Vec::new();
    let outcome = pipeline::embed(&mut model, items, |tag, result| -> Result<()> {
        tags.push(tag);
        match &alone[tag % files.len()] {
            Ok(alone) => {
                let embeddings = result?;
                let ours: Vec<Embedding> = [embeddings.image].into_iter().chain(embeddings.text).collect();
                assert_eq!(ours.len(), alone.len(), "item {tag}");
                assert!(ours.iter().zip(alone).all(|(a, b)| cosine(a, b) > 0.99999), "item {tag}");
            }
            Err(error) => assert_eq!(result.unwrap_err().to_string(), error.to_string()),
        }
        Ok(())
    });
    outcome.unwrap();
    assert_eq!(tags, Vec::from_iter(0..count));
}
