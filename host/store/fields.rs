//! How the fields of a JSON record become columns, when records need not agree on fields or types.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::row::COLUMNS;
use crate::python_json;

/// Records that use data as keys would otherwise bring a column each.
const MAX_COLUMNS: usize = 256;

/// The type of a column: the narrowest that holds all its values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Null,
    Boolean,
    Integer,
    Float,
    /// Strings as they are, and anything else as JSON.
    Text,
}

impl Kind {
    fn of(value: &Value) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Bool(_) => Self::Boolean,
            Value::Number(number) if number.is_i64() => Self::Integer,
            // An integer past 2^63 is a hash or an id, which a float would round.
            Value::Number(number) if number.is_f64() => Self::Float,
            _ => Self::Text,
        }
    }

    fn union(self, other: Self) -> Self {
        match (self, other) {
            _ if self == other => self,
            (Self::Null, kind) | (kind, Self::Null) => kind,
            (Self::Integer, Self::Float) | (Self::Float, Self::Integer) => Self::Float,
            _ => Self::Text,
        }
    }
}

/// The columns that come from JSON. The order in which records or schemas are added does not matter.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Schema {
    kinds: BTreeMap<String, Kind>,
    /// The same names, each after its depth of nesting. The last is the first to make way.
    by_depth: BTreeSet<(usize, String)>,
}

impl Schema {
    pub fn columns(&self) -> impl Iterator<Item = (&str, Kind)> {
        self.kinds.iter().map(|(name, kind)| (name.as_str(), *kind))
    }

    pub fn add_column(&mut self, name: &str, kind: Kind) {
        if let Some(known) = self.kinds.get_mut(name) {
            *known = known.union(kind);
            return;
        }
        self.kinds.insert(name.into(), kind);
        self.by_depth.insert((name.matches('.').count(), name.into()));
        if self.kinds.len() > MAX_COLUMNS {
            self.kinds.remove(&self.by_depth.pop_last().expect("the schema is not empty").1);
        }
    }

    pub fn add_record(&mut self, fields: &Fields) {
        fields.iter().for_each(|(name, value)| self.add_column(name, Kind::of(value)));
    }

    pub fn add_schema(&mut self, other: &Self) {
        other.columns().for_each(|(name, kind)| self.add_column(name, kind));
    }
}

/// A record's values by column name.
pub(crate) type Fields = BTreeMap<String, Value>;

/// Flattens a record as pandas' `json_normalize` does: `{"a": {"b": 1}}` has the column `a.b`.
/// A record that is not an object has no fields.
pub(crate) fn parse(json: &str) -> serde_json::Result<Fields> {
    let mut fields = Fields::new();
    if let Value::Object(object) = python_json::parse(json)? {
        for (name, value) in object {
            let taken = COLUMNS.contains(&name.as_str());
            flatten(if taken { format!("json.{name}") } else { name }, value, &mut fields);
        }
    }
    Ok(fields)
}

fn flatten(name: String, value: Value, fields: &mut Fields) {
    match value {
        Value::Object(object) => {
            object.into_iter().for_each(|(key, value)| flatten(format!("{name}.{key}"), value, fields));
        }
        // As its column will hold it: parsed, an array takes many times the memory.
        Value::Array(_) => _ = fields.insert(name, value.to_string().into()),
        _ => _ = fields.insert(name, value),
    }
}

pub(crate) fn as_text(value: &Value) -> Cow<'_, str> {
    value.as_str().map_or_else(|| value.to_string().into(), Cow::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn schema<'a>(records: impl IntoIterator<Item = &'a String>) -> Schema {
        let mut schema = Schema::default();
        records.into_iter().for_each(|record| schema.add_record(&parse(record).unwrap()));
        schema
    }

    #[test]
    fn doubles_are_read_exactly() {
        let mut random = fastrand::Rng::with_seed(4);
        let any = std::iter::repeat_with(|| [random.f64(), f64::from_bits(random.u64(..))]).take(2000);
        for double in any.flatten().filter(|double| double.is_finite()).chain([0.9097462559682401]) {
            assert_eq!(parse(&format!(r#"{{"x": {double:?}}}"#)).unwrap()["x"].as_f64(), Some(double));
        }
    }

    /// Shards meet the records in different orders, and must still settle on one schema.
    #[test]
    fn the_schema_does_not_depend_on_the_order_of_records() {
        let mut random = fastrand::Rng::with_seed(2);
        let values = ["null", "true", "1", "1.5", "\"a\"", "[1]", r#"{"x": 1}"#];
        let mut records: Vec<_> = (0..1500)
            .map(|_| format!(r#"{{"f{}": {}}}"#, random.usize(..300), random.choice(values).unwrap()))
            .collect();
        let whole = schema(&records);
        assert_eq!(whole.columns().count(), MAX_COLUMNS);
        random.shuffle(&mut records);
        let mut merged = schema(&records[..700]);
        merged.add_schema(&schema(&records[700..]));
        assert_eq!(merged, whole);
    }
}
