//! `preprocess_cfg`: how an image becomes the model's input.

use crate::Result;
use crate::model::description::Normalisation;
use crate::model::families::clip::PROCESSOR as OPENAI;
use crate::model::families::pixels::Pixels;
use crate::model::files::json::Object;
use crate::resize::{Filter, Resize, Size};

/// The size is the image tower's, whatever `fields` say.
pub fn read(fields: &Object, vision: &Object) -> Result<Pixels> {
    let [height, width] = match vision.value("image_size").filter(|size| size.is_array()) {
        Some(_) => vision.get_or("image_size", [0; 2])?,
        None => [vision.get_or("image_size", 224)?; 2],
    };
    if let Some(length) =
        [height, width].into_iter().find(|length| !(1..=u32::from(u16::MAX)).contains(length))
    {
        return Err(vision.error("image_size", format!("{length} is not between 1 and {}", u16::MAX)));
    }
    fields.require("mode", "RGB")?;
    let size = match fields.get::<String>("resize_mode")?.as_deref() {
        None | Some("shortest") => Size::Cover { width, height },
        Some("longest") => Size::Contain { width, height, fill: fields.get_or("fill_color", 0)? },
        Some("squash") => Size::Exact { width, height },
        Some(other) => return Err(fields.error("resize_mode", format!("{other:?} is not supported"))),
    };
    let filter = match fields.get::<String>("interpolation")?.as_deref() {
        // Only training chooses at random.
        None | Some("bicubic" | "random") => Filter::Bicubic,
        Some("bilinear") => Filter::Bilinear,
        Some(other) => return Err(fields.error("interpolation", format!("{other:?} is not supported"))),
    };
    let (mean, deviation) =
        (fields.channels_or("mean", OPENAI.mean)?, fields.channels_or("std", OPENAI.deviation)?);
    if deviation.contains(&0.0) {
        return Err(fields.error("std", "cannot be zero"));
    }
    let normalisation = Normalisation::new(1.0 / 255.0, mean, deviation);
    Ok(Pixels { resize: Resize { size, crop: None, filter }, normalisation })
}
