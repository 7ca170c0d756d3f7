//! A part's metadata as a Parquet file, read and written one row group at a time.

mod read;
mod write;

use parquet::basic::{LogicalType, Repetition, Type as Physical};
use parquet::errors::ParquetError;
use parquet::schema::types::{ColumnDescriptor, Type};
use serde::{Deserialize, Serialize};

pub use read::Detail;
pub(super) use read::Table;
pub(super) use write::{TableWriter, rewrite};

use super::fields::Kind;

const NOTES_KEY: &str = "ferroclip";

/// What a part says of itself, in the file's key-value metadata.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Notes {
    /// Some row has a caption, so the part is not whole without text embeddings.
    pub captions: bool,
    /// The part whose place this one takes.
    pub replaces: Option<u64>,
    /// The further parts whose place it takes, if several were merged.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub also_replaces: Vec<u64>,
}

impl Notes {
    /// The parts that readers must pass over.
    pub fn replaced(&self) -> impl Iterator<Item = u64> {
        self.replaces.iter().chain(&self.also_replaces).copied()
    }
}

const PHYSICAL_TYPES: [(Kind, Physical); 5] = [
    (Kind::Null, Physical::INT32),
    (Kind::Boolean, Physical::BOOLEAN),
    (Kind::Integer, Physical::INT64),
    (Kind::Float, Physical::DOUBLE),
    (Kind::Text, Physical::BYTE_ARRAY),
];

fn column_type(name: &str, kind: Kind) -> Type {
    let (_, physical) =
        PHYSICAL_TYPES.into_iter().find(|pair| pair.0 == kind).expect("every kind has a type");
    let logical = match kind {
        Kind::Null => Some(LogicalType::Unknown),
        Kind::Text => Some(LogicalType::String),
        _ => None,
    };
    let column = Type::primitive_type_builder(name, physical).with_repetition(Repetition::OPTIONAL);
    column.with_logical_type(logical).build().expect("these types go together")
}

fn column_kind(column: &ColumnDescriptor) -> Option<Kind> {
    PHYSICAL_TYPES.into_iter().find(|pair| pair.1 == column.physical_type()).map(|pair| pair.0)
}

/// An error without the wrapping that would print as "External: " or "Parquet error: ".
fn cause(error: ParquetError) -> String {
    match error {
        ParquetError::External(inner) => inner.to_string(),
        ParquetError::General(message) => message,
        other => other.to_string(),
    }
}
