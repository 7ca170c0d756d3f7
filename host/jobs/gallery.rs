//! Search results as one HTML file that needs nothing else: it has no script, and loads nothing.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

use super::{Hit, Original, cause};
use crate::Result;
use crate::error::At;

pub(crate) const GALLERY_STYLE: &str = include_str!("gallery.css");
/// The long side, in pixels: sharp on a dense screen.
pub(crate) const THUMBNAIL_SIDE: u32 = 400;
const ESCAPED_IN_LINKS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

/// Writes `hits` to `path`, under the heading `query` and beside the images that they are `like`.
/// An image that can no longer be read keeps its place, with the reason instead of a picture.
pub fn write_gallery(path: &Path, query: &str, like: &[Original], hits: &[Hit]) -> Result<()> {
    let title = escape(query);
    let originals: Vec<_> = like.iter().chain(hits.iter().map(|hit| &hit.original)).collect();
    let mut thumbnails = Original::thumbnails(&originals, THUMBNAIL_SIDE).into_iter();
    let example: String = like
        .iter()
        .zip(&mut thumbnails)
        .map(|(like, jpeg)| picture(like, jpeg, "an image searched for"))
        .collect();
    let figures: String = hits.iter().zip(thumbnails).map(|(hit, jpeg)| figure(hit, jpeg)).collect();
    let count = if hits.len() == 1 { "1 image".into() } else { format!("{} images", hits.len()) };
    let page = format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{title}</title>
<style>
{GALLERY_STYLE}</style>
<header>{example}<div><h1 dir="auto">{title}</h1><p>{count}, by cosine similarity</p></div></header>
<main>
{figures}</main>
</html>
"#
    );
    fs::write(path, page).at(path)
}

fn figure(hit: &Hit, thumbnail: Result<Vec<u8>>) -> String {
    let caption = hit.caption.as_deref().map(|caption| format!(r#"<p dir="auto">{}</p>"#, escape(caption)));
    format!(
        "<figure>{}<figcaption><b>{:.4}</b>{}<code>{}</code></figcaption></figure>\n",
        picture(&hit.original, thumbnail, &hit.image),
        hit.cosine,
        caption.unwrap_or_default(),
        escape(&hit.image),
    )
}

/// The thumbnail, as a link to the image if that is a file of its own: a browser cannot open an archive.
fn picture(original: &Original, thumbnail: Result<Vec<u8>>, description: &str) -> String {
    let jpeg = match thumbnail {
        Ok(jpeg) => BASE64_STANDARD.encode(jpeg),
        Err(error) => return format!(r#"<div class="missing">{}</div>"#, escape(&cause(error))),
    };
    let image = format!(r#"<img alt="{}" src="data:image/jpeg;base64,{jpeg}">"#, escape(description));
    match std::path::absolute(&original.file) {
        Ok(file) if original.member.is_none() => {
            let link = percent_encode(file.as_os_str().as_bytes(), ESCAPED_IN_LINKS);
            format!(r#"<a href="file://{link}">{image}</a>"#)
        }
        _ => image,
    }
}

/// Keeps text text, in an element or in a quoted attribute.
fn escape(text: &str) -> String {
    [("&", "&amp;"), ("<", "&lt;"), (">", "&gt;"), ("\"", "&quot;"), ("'", "&#39;")]
        .into_iter()
        .fold(text.into(), |text, (special, entity)| text.replace(special, entity))
}
