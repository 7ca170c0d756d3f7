//! How the fields of a JSON record become columns, when records need not agree on fields or types.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde_json::Value;

use super::row::COLUMNS;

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
pub(crate) struct Schema(BTreeMap<String, Kind>);

impl Schema {
    pub fn columns(&self) -> impl Iterator<Item = (&str, Kind)> {
        self.0.iter().map(|(name, kind)| (name.as_str(), *kind))
    }

    pub fn add_column(&mut self, name: &str, kind: Kind) {
        if let Some(known) = self.0.get_mut(name) {
            *known = known.union(kind);
            return;
        }
        self.0.insert(name.into(), kind);
        if self.0.len() > MAX_COLUMNS {
            let deepest = self.0.keys().max_by_key(|name| name.matches('.').count()).cloned();
            self.0.remove(&deepest.expect("the schema is not empty"));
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
    let record = serde_json::from_str(json).or_else(|_| serde_json::from_str(&without_non_finite(json)))?;
    let mut fields = Fields::new();
    if let Value::Object(object) = record {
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
        _ => _ = fields.insert(name, value),
    }
}

pub(crate) fn as_text(value: &Value) -> Cow<'_, str> {
    value.as_str().map_or_else(|| value.to_string().into(), Cow::from)
}

/// Python writes `NaN` and `Infinity`, which JSON does not have. They become `null`.
fn without_non_finite(json: &str) -> String {
    let (mut cleaned, mut rest) = (String::new(), json);
    let (mut in_string, mut escaped) = (false, false);
    while let Some(next) = rest.chars().next() {
        let word = ["NaN", "Infinity", "-Infinity"].iter().find_map(|word| rest.strip_prefix(word));
        if let Some(after) = word.filter(|_| !in_string) {
            cleaned += "null";
            rest = after;
            continue;
        }
        in_string ^= next == '"' && !escaped;
        escaped = next == '\\' && !escaped;
        cleaned.push(next);
        rest = &rest[next.len_utf8()..];
    }
    cleaned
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
    fn pythons_nan_is_null_outside_strings_only() {
        let fields = parse(r#"{"a": NaN, "b": "\"NaN\\", "c": -Infinity}"#).unwrap();
        assert_eq!(Value::from_iter(fields), serde_json::json!({"a": null, "b": "\"NaN\\", "c": null}));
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
