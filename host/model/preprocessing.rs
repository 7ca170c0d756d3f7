//! `preprocessor_config.json`: how an image becomes the model's input.

use serde::Deserialize;
use serde_json::Value;

use super::config::{Config, Family};
use super::json::Object;
use super::repository::Repository;
use crate::Result;
use crate::resize::{Filter, Resize, Size};

const CLIP_MEAN: [f64; 3] = [0.48145466, 0.4578275, 0.40821073];
const CLIP_DEVIATION: [f64; 3] = [0.26862954, 0.26130258, 0.27577711];
const PILLOW_BICUBIC: u32 = 3;

pub struct Preprocessing {
    pub resize: Resize,
    /// For each channel, the model's input is `scale * byte + shift`.
    pub scale: [f64; 3],
    pub shift: [f64; 3],
    pub canonical_json: String,
}

impl Preprocessing {
    pub fn read(repository: &Repository, config: &Config) -> Result<Self> {
        // Newer transformers nest these fields in the whole processor's file.
        let nested = match repository.local("processor_config.json") {
            Some(path) => Some(Object::read(&path)?).filter(|fields| fields.has("image_processor")),
            None => None,
        };
        let mut fields = match nested {
            Some(fields) => fields,
            None => {
                Object::read(&repository.first_of(&["preprocessor_config.json", "processor_config.json"])?)?
            }
        };
        if fields.has("image_processor") {
            fields = fields.object("image_processor")?;
        }

        let (mut mean, mut deviation) = ([0.0; 3], [1.0; 3]);
        if fields.get_or("do_normalize", true)? {
            let clip = config.family == Family::Clip;
            mean = channels(&fields, "image_mean", if clip { CLIP_MEAN } else { [0.5; 3] })?;
            deviation = channels(&fields, "image_std", if clip { CLIP_DEVIATION } else { [0.5; 3] })?;
        }
        if deviation.contains(&0.0) {
            return Err(fields.error("image_std", "cannot be zero"));
        }
        let rescale = if fields.get_or("do_rescale", true)? {
            fields.get_or("rescale_factor", 1.0 / 255.0)?
        } else {
            1.0
        };
        Ok(Self {
            resize: resize(&fields, config)?,
            scale: deviation.map(|deviation| rescale / deviation),
            shift: std::array::from_fn(|channel| -mean[channel] / deviation[channel]),
            canonical_json: fields.canonical(),
        })
    }
}

fn channels(fields: &Object, name: &str, default: [f64; 3]) -> Result<[f64; 3]> {
    match fields.value(name).and_then(Value::as_f64) {
        Some(value) => Ok([value; 3]),
        None => fields.get_or(name, default),
    }
}

/// The ways in which `size` and `crop_size` are written.
#[derive(Clone, Copy, Deserialize)]
#[serde(untagged, expecting = "expected a number, a height and a width, or shortest_edge")]
enum Sides {
    One(u16),
    Pair([u16; 2]),
    Named { height: u16, width: u16 },
    Shortest { shortest_edge: u16 },
}

impl Sides {
    fn width_and_height(self) -> (u32, u32) {
        match self {
            Self::One(side) | Self::Shortest { shortest_edge: side } => (side.into(), side.into()),
            Self::Pair([height, width]) | Self::Named { height, width } => (width.into(), height.into()),
        }
    }
}

fn resize(fields: &Object, config: &Config) -> Result<Resize> {
    if !fields.get_or("do_resize", true)? {
        return Err(fields.error("do_resize", "a model that does not resize its images is not supported"));
    }
    let crop = match fields.get_or("do_center_crop", config.family == Family::Clip)? {
        true => Some(fields.get_or("crop_size", Sides::One(224))?.width_and_height()),
        false => None,
    };
    let sides = fields.get_or("size", Sides::One(224))?;
    let (width, height) = sides.width_and_height();
    if width == 0 || height == 0 {
        return Err(fields.error("size", "cannot be zero"));
    }
    let size = match (sides, crop) {
        (Sides::One(_) | Sides::Shortest { .. }, Some(_)) => Size::ShortSide(width),
        (Sides::Shortest { .. }, None) => {
            return Err(fields.error("size", "shortest_edge gives no fixed size without do_center_crop"));
        }
        _ => Size::Exact { width, height },
    };

    let (width, height) = crop.unwrap_or((width, height));
    let (side, patch) = (config.image_size, config.patch);
    if [width, height].iter().any(|&length| length as usize / patch != side / patch) {
        let name = if crop.is_some() { "crop_size" } else { "size" };
        return Err(
            fields.error(name, format!("{width}x{height} does not fit config.json's image_size, {side}"))
        );
    }
    let code = fields.get_or("resample", PILLOW_BICUBIC)?;
    let filter = Filter::from_pillow(code)
        .ok_or_else(|| fields.error("resample", format!("{code} is not one of Pillow's filters")))?;
    Ok(Resize { size, crop, filter })
}
