//! JSON as Python writes it, which goes beyond the standard in two ways.

use serde_json::Value;

/// Parses `json`. `NaN` and `Infinity` become null, and half of a surrogate pair, which is what is left
/// of an emoji where a text was cut short, becomes U+FFFD.
pub fn parse(json: &str) -> serde_json::Result<Value> {
    serde_json::from_str(json).or_else(|_| serde_json::from_str(&standardised(json)))
}

fn standardised(json: &str) -> String {
    let (mut standard, mut rest, mut in_string) = (String::new(), json, false);
    while let Some(next) = rest.chars().next() {
        let non_finite = || ["NaN", "Infinity", "-Infinity"].into_iter().find(|word| rest.starts_with(word));
        let (length, replacement) = match escaped_unit(rest) {
            Some(0xd800..0xdc00) if matches!(escaped_unit(&rest[6..]), Some(0xdc00..0xe000)) => (12, None),
            Some(0xd800..0xe000) => (6, Some(r"\ufffd")),
            _ if rest.starts_with(r"\\") || rest.starts_with(r#"\""#) => (2, None),
            _ if in_string => (next.len_utf8(), None),
            _ => non_finite().map_or((next.len_utf8(), None), |word| (word.len(), Some("null"))),
        };
        in_string ^= next == '"';
        standard += replacement.unwrap_or(&rest[..length]);
        rest = &rest[length..];
    }
    standard
}

/// The UTF-16 unit of the `\uXXXX` with which `text` starts.
fn escaped_unit(text: &str) -> Option<u16> {
    u16::from_str_radix(text.strip_prefix(r"\u")?.get(..4)?, 16).ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn nan_is_null_outside_strings_only() {
        let record = parse(r#"{"a": NaN, "b": "\"NaN\\", "c": -Infinity}"#).unwrap();
        assert_eq!(record, json!({"a": null, "b": "\"NaN\\", "c": null}));
    }

    #[test]
    fn only_the_half_of_a_pair_that_is_alone_is_replaced() {
        let record = parse(r#"{"\udc08": ["cat \ud83d", "\ud83d\ud83d\udc08\n", "\\ud83d", "\uDC08é"]}"#);
        let expected = json!({"\u{fffd}": ["cat \u{fffd}", "\u{fffd}🐈\n", "\\ud83d", "\u{fffd}é"]});
        assert_eq!(record.unwrap(), expected);
    }
}
