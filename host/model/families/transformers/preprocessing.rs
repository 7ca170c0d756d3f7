//! `preprocessor_config.json`: how an image becomes the model's input.

use serde::Deserialize;
use serde_json::Value;

use super::{ImageSizes, rare_file};
use crate::Result;
use crate::model::description::Normalisation;
use crate::model::families::pixels::Pixels;
use crate::model::files::json::Object;
use crate::model::files::repository::Repository;
use crate::resize::{Filter, Resize, Size};

const OWN_FILE: &str = "preprocessor_config.json";
/// Newer transformers nest the fields in the whole processor's file, under [`NESTED`].
const PROCESSOR_FILE: &str = "processor_config.json";
const NESTED: &str = "image_processor";
const USUAL_SIDE: u32 = 224;

/// One of transformers' image processors, as what it does where its file says nothing.
pub struct ImageProcessor {
    /// What comes before `ImageProcessor` in the name of its class.
    pub name: &'static str,
    pub size: Size,
    pub crops: bool,
    pub filter: Filter,
    pub mean: [f64; 3],
    pub deviation: [f64; 3],
}

pub struct Preprocessing {
    pub pixels: Pixels,
    /// The fields that a version 1 store hashed, and those that it may have hashed instead.
    pub(super) json_v1: (Value, Option<Value>),
}

impl Preprocessing {
    pub fn read(repository: &Repository, default: &ImageProcessor, sizes: &ImageSizes) -> Result<Self> {
        let unnest = |fields: Object| if fields.has(NESTED) { fields.object(NESTED) } else { Ok(fields) };
        let nested = rare_file(repository, PROCESSOR_FILE)?.filter(|fields| fields.has(NESTED));
        // From the hub, version 1 took the overruled file unless the other was in the cache already.
        let overruled = match nested.is_some() && repository.commit().is_some() {
            true => rare_file(repository, OWN_FILE)?.map(unnest).transpose()?,
            false => None,
        };
        let fields = unnest(match nested {
            Some(fields) => fields,
            None => Object::read(&repository.first_of(&[OWN_FILE, PROCESSOR_FILE])?)?,
        })?;
        require_class(&fields, default.name)?;

        let (mut mean, mut deviation) = ([0.0; 3], [1.0; 3]);
        if fields.switch_or("do_normalize", true)? {
            mean = fields.channels_or("image_mean", default.mean)?;
            deviation = fields.channels_or("image_std", default.deviation)?;
        }
        if deviation.contains(&0.0) {
            return Err(fields.error("image_std", "cannot be zero"));
        }
        let rescale = match fields.switch_or("do_rescale", true)? {
            true => fields.get_or("rescale_factor", 1.0 / 255.0)?,
            false => 1.0,
        };
        Ok(Self {
            pixels: Pixels {
                resize: resize(&fields, default, sizes)?,
                normalisation: Normalisation::new(rescale, mean, deviation),
            },
            json_v1: match overruled {
                Some(overruled) => (overruled.to_value(), Some(fields.to_value())),
                None => (fields.to_value(), None),
            },
        })
    }
}

/// Another class would read the same fields by other rules.
fn require_class(fields: &Object, family: &str) -> Result<()> {
    let name =
        if fields.has("image_processor_type") { "image_processor_type" } else { "feature_extractor_type" };
    let Some(class) = fields.get::<String>(name)? else { return Ok(()) };
    if ["ImageProcessor", "FeatureExtractor"].iter().any(|kind| class.starts_with(&format!("{family}{kind}")))
    {
        return Ok(());
    }
    Err(fields.error(name, format!("{class:?} is not supported, only \"{family}ImageProcessor\"")))
}

fn resize(fields: &Object, default: &ImageProcessor, sizes: &ImageSizes) -> Result<Resize> {
    if !fields.switch_or("do_resize", true)? {
        return Err(fields.error("do_resize", "a model that does not resize its images is not supported"));
    }
    let filter = match fields.get("resample")? {
        Some(code) => Filter::from_pillow(code)
            .ok_or_else(|| fields.error("resample", format!("{code} is not one of Pillow's filters")))?,
        None => default.filter,
    };
    if let Size::Patches { side, most } = default.size {
        let side = fields.get_or("patch_size", side)?;
        if side as usize != sizes.patch {
            return Err(fields.error("patch_size", format!("{side} is not config.json's, {}", sizes.patch)));
        }
        let most = fields.size_or("max_num_patches", most as usize)? as u32;
        return Ok(Resize { size: Size::Patches { side, most }, crop: None, filter });
    }
    let crop = match fields.switch_or("do_center_crop", default.crops)? {
        true => Some(width_and_height(fields, "crop_size")?.unwrap_or((USUAL_SIDE, USUAL_SIDE))),
        false => None,
    };
    let size = size(fields, default, crop.is_some())?;
    let resize = Resize { size, crop, filter };

    let (width, height) = resize.output();
    let &ImageSizes { side, patch, .. } = sizes;
    if [width, height].iter().any(|&length| length as usize / patch != side / patch) {
        let name = if crop.is_some() { "crop_size" } else { "size" };
        return Err(
            fields.error(name, format!("{width}x{height} does not fit config.json's image_size, {side}"))
        );
    }
    if fields.switch_or("do_pad", false)?
        && width_and_height(fields, "pad_size")?.is_some_and(|padded| padded != (width, height))
    {
        return Err(fields.error("pad_size", "padding an image is not supported"));
    }
    Ok(resize)
}

/// What an image is scaled to, before it is `cropped` or not.
fn size(fields: &Object, default: &ImageProcessor, cropped: bool) -> Result<Size> {
    let square = |side| Size::Exact { width: side, height: side };
    // With no crop, only a square can be meant.
    let number_is_square = fields.switch_or("default_to_square", !cropped)?;
    let mut size = match sides(fields, "size")? {
        Some(Sides::One(side)) if number_is_square => square(side),
        Some(Sides::One(side) | Sides::Shortest { shortest_edge: side }) => Size::ShortSide(side),
        Some(Sides::Pair([height, width]) | Sides::Named { height, width }) => Size::Exact { width, height },
        None if cropped => default.size,
        None => square(USUAL_SIDE),
    };
    if fields.switch_or("use_square_size", false)? {
        // Releases of transformers take the file's side or the usual one, so the two must agree.
        if ![Size::ShortSide(USUAL_SIDE), square(USUAL_SIDE)].contains(&size) {
            return Err(fields.error("use_square_size", "is ambiguous; give size a height and a width"));
        }
        size = square(USUAL_SIDE);
    }
    match size {
        Size::ShortSide(_) if !cropped => {
            Err(fields.error("size", "a shortest_edge gives no fixed size without do_center_crop"))
        }
        size => Ok(size),
    }
}

/// The ways in which a size is written.
#[derive(Clone, Copy, Deserialize)]
#[serde(untagged, expecting = "expected a number, a height and a width, or shortest_edge")]
enum Sides {
    One(u32),
    Pair([u32; 2]),
    Named { height: u32, width: u32 },
    Shortest { shortest_edge: u32 },
}

fn sides(fields: &Object, name: &str) -> Result<Option<Sides>> {
    if let Ok(object) = fields.object(name) {
        let known: &[&str] =
            if object.has("shortest_edge") { &["shortest_edge"] } else { &["height", "width"] };
        if let Some(other) = object.names().find(|name| !known.contains(name)) {
            return Err(
                object.error(other, "is not supported; give a height and a width, or shortest_edge alone")
            );
        }
    }
    let sides = fields.get(name)?;
    let lengths = match sides {
        Some(Sides::One(side) | Sides::Shortest { shortest_edge: side }) => [side; 2],
        Some(Sides::Pair([height, width]) | Sides::Named { height, width }) => [height, width],
        None => return Ok(None),
    };
    match lengths.into_iter().find(|length| !(1..=u16::MAX.into()).contains(length)) {
        Some(length) => Err(fields.error(name, format!("{length} is not between 1 and {}", u16::MAX))),
        None => Ok(sides),
    }
}

fn width_and_height(fields: &Object, name: &str) -> Result<Option<(u32, u32)>> {
    Ok(sides(fields, name)?.map(|sides| match sides {
        Sides::One(side) | Sides::Shortest { shortest_edge: side } => (side, side),
        Sides::Pair([height, width]) | Sides::Named { height, width } => (width, height),
    }))
}
