//! A parquet cell, parted into its images and the JSON of the rest.

use base64::prelude::{BASE64_STANDARD, Engine};
use parquet::record::Field;
use serde_json::{Map, Value};

use crate::input::image::is_image;

/// Longer binary values, such as sounds, are no fields. Hashes are.
const MAX_BINARY_FIELD_BYTES: usize = 1024;

/// An image's bytes, or why the row lacks them.
pub(super) type Image = Result<Vec<u8>, String>;

/// A cell as JSON. In a column of `images` they are taken out, and what is left is such as their paths.
pub(super) fn to_json(cell: &Field, mut images: Option<&mut Vec<Image>>) -> Value {
    match (cell, &mut images) {
        (Field::Bytes(bytes), Some(images)) => {
            images.push(Ok(bytes.data().into()));
            Value::Null
        }
        // Some writers do not mark their strings as such.
        (Field::Bytes(bytes), None) => match bytes.as_utf8() {
            Ok(text) => text.into(),
            Err(_) if bytes.len() <= MAX_BINARY_FIELD_BYTES => BASE64_STANDARD.encode(bytes).into(),
            Err(_) => Value::Null,
        },
        (Field::ListInternal(list), _) => {
            let values: Vec<_> =
                list.elements().iter().map(|cell| to_json(cell, images.as_deref_mut())).collect();
            if images.is_some() && values.iter().all(Value::is_null) { Value::Null } else { values.into() }
        }
        (Field::Group(group), _) => {
            let named =
                |name: &str| group.get_column_iter().find(|field| field.0 == name).map(|field| field.1);
            if let (Some(images), Some(Field::Null), Some(Field::Str(path))) =
                (&mut images, named("bytes"), named("path"))
            {
                images.push(Err(format!("the row has no bytes, only the path {path}")));
            }
            let mut object = Map::new();
            for (name, cell) in group.get_column_iter() {
                let is_other_binary =
                    name != "bytes" && matches!(cell, Field::Bytes(bytes) if !is_image(bytes.data()));
                let value = to_json(cell, images.as_deref_mut().filter(|_| !is_other_binary));
                if images.is_none() || !value.is_null() {
                    object.insert(name.clone(), value);
                }
            }
            if object.is_empty() { Value::Null } else { object.into() }
        }
        _ => cell.to_json_value(),
    }
}
