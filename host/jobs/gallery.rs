//! Search results as one HTML file that needs nothing else: no script, no link, no network.

use std::fs;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use image::DynamicImage;
use image::codecs::jpeg::JpegEncoder;
use rayon::prelude::*;

use super::Hit;
use super::collect::cause;
use crate::error::At;
use crate::input::image::{RgbImage, decode, open};
use crate::input::source::read_member;
use crate::{Error, Result};

const STYLE: &str = include_str!("gallery.css");
/// The long side, in pixels: sharp on a dense screen.
const THUMBNAIL_SIDE: u32 = 400;
const THUMBNAIL_QUALITY: u8 = 80;
/// Each is decoded at full size first, which for a huge photo takes most of a gigabyte.
const THUMBNAILS_AT_ONCE: usize = 4;

/// Writes `hits` to `path`, under the heading `query` and beside the image that they are `like`.
/// An image that can no longer be read keeps its place, with the reason instead of a picture.
pub fn write_gallery(path: &Path, query: &str, like: Option<&Path>, hits: &[Hit]) -> Result<()> {
    let title = escape(query);
    let example = like.map_or(String::new(), |like| picture(open(like), "the image searched for"));
    let mut figures = String::new();
    for hits in hits.chunks(THUMBNAILS_AT_ONCE) {
        figures += &hits.par_iter().map(figure).collect::<String>();
    }
    let count = if hits.len() == 1 { "1 image".into() } else { format!("{} images", hits.len()) };
    let page = format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{title}</title>
<style>
{STYLE}</style>
<header>{example}<div><h1 dir="auto">{title}</h1><p>{count}, by cosine similarity</p></div></header>
<main>
{figures}</main>
</html>
"#
    );
    fs::write(path, page).at(path)
}

fn figure(hit: &Hit) -> String {
    let image = match &hit.member {
        // Opening a named pipe would wait for ever.
        _ if hit.file.exists() && !hit.file.is_file() => Err(Error::file(&hit.file, "not a regular file")),
        None => open(&hit.file),
        Some(member) => read_member(&hit.file, member).at(&hit.file).and_then(|bytes| decode(&bytes, member)),
    };
    let caption = hit.caption.as_deref().map(|caption| format!(r#"<p dir="auto">{}</p>"#, escape(caption)));
    format!(
        "<figure>{}<figcaption><b>{:.4}</b>{}<code>{}</code></figcaption></figure>\n",
        picture(image, &hit.image),
        hit.cosine,
        caption.unwrap_or_default(),
        escape(&hit.image),
    )
}

fn picture(image: Result<RgbImage>, description: &str) -> String {
    match image.map_err(cause).and_then(|image| thumbnail(image).map_err(|error| error.to_string())) {
        Ok(jpeg) => {
            format!(
                r#"<img alt="{}" src="data:image/jpeg;base64,{}">"#,
                escape(description),
                BASE64_STANDARD.encode(jpeg)
            )
        }
        Err(cause) => format!(r#"<div class="missing">{}</div>"#, escape(&cause)),
    }
}

fn thumbnail(image: RgbImage) -> image::ImageResult<Vec<u8>> {
    let side = image.width().max(image.height()).min(THUMBNAIL_SIDE);
    let small = DynamicImage::from(image).thumbnail(side, side);
    let mut jpeg = Vec::new();
    JpegEncoder::new_with_quality(&mut jpeg, THUMBNAIL_QUALITY).encode_image(&small)?;
    Ok(jpeg)
}

/// Keeps text text, in an element or in a quoted attribute.
fn escape(text: &str) -> String {
    [("&", "&amp;"), ("<", "&lt;"), (">", "&gt;"), ("\"", "&quot;"), ("'", "&#39;")]
        .into_iter()
        .fold(text.into(), |text, (special, entity)| text.replace(special, entity))
}
