//! Request and response bodies: JSON, YAML and Kubernetes' protobuf.

mod faults;
mod json;
mod yaml;

use serde_json::Value;
use serde_json::value::RawValue;
use troupe_model::Status;

pub use self::faults::{FieldFault, sort_as_sent};
use crate::{protobuf, scalar};

/// How deep objects and lists may nest. With its managed fields, and inside a list or a review, an object then stays
/// within the 128 levels that `serde_json` reads.
pub const MAX_DEPTH: usize = 100;

/// How many duplicate fields are reported.
const MAX_DUPLICATES: usize = 100;

const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

#[derive(Debug, PartialEq)]
pub struct Decoded {
    pub value: Value,
    /// The members that came twice. The last one counts.
    pub duplicates: Vec<FieldFault>,
}

pub(crate) fn too_deep() -> Status {
    Status::bad_request(format_args!("exceeded max depth: objects and lists may nest {MAX_DEPTH} levels deep"))
}

/// How many levels of objects and lists `value` has.
pub(crate) fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or_default(),
        Value::Object(members) => 1 + members.values().map(depth).max().unwrap_or_default(),
        _ => 0,
    }
}

/// About how many bytes `value` takes as JSON.
pub(crate) fn size(value: &Value) -> usize {
    match value {
        Value::Array(items) => 2 + items.iter().map(size).sum::<usize>(),
        Value::Object(members) => 2 + members.iter().map(|(name, member)| name.len() + 4 + size(member)).sum::<usize>(),
        Value::String(text) => 3 + text.len(),
        _ => 4,
    }
}

pub fn decode(content_type: &str, bytes: &[u8]) -> Result<Decoded, Status> {
    let media_type = content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
    let text = bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(bytes);
    match media_type.as_str() {
        "" | "application/json" => json::read(text),
        patch if patch.starts_with("application/") && patch.ends_with("+json") => json::read(text),
        "application/yaml" | "application/apply-patch+yaml" => {
            // Most clients that announce YAML send JSON, which is much faster to read.
            let mut decoded = json::read(text).or_else(|_| yaml::read(text))?;
            scalar::drop_zero_fractions(&mut decoded.value);
            Ok(decoded)
        }
        protobuf::MEDIA_TYPE => Ok(Decoded { value: protobuf::decode(bytes)?, duplicates: Vec::new() }),
        _ => Err(Status::new(
            415,
            "UnsupportedMediaType",
            format_args!(
                "the body of the request was in an unknown format - accepted media types include: \
                 application/json, application/yaml, {}",
                protobuf::MEDIA_TYPE
            ),
        )),
    }
}

/// Every document in `text`, which is YAML or JSON, as kubectl reads a file. Empty ones are left out.
pub fn decode_all(text: &str) -> Result<Vec<Decoded>, Status> {
    let text = text.trim_start_matches('\u{feff}');
    let values: Result<Vec<&RawValue>, _> = serde_json::Deserializer::from_str(text).into_iter().collect();
    let mut documents: Vec<_> = match values {
        Ok(values) => values.into_iter().map(|value| json::read(value.get().as_bytes())).collect::<Result<_, _>>()?,
        Err(_) => yaml::read_all(text)?,
    };
    documents.retain(|document| !document.value.is_null());
    documents.iter_mut().for_each(|document| scalar::drop_zero_fractions(&mut document.value));
    Ok(documents)
}

pub fn to_yaml(value: &Value) -> Result<String, Status> {
    serde_saphyr::to_string(value).map_err(Status::internal)
}

/// The object with its envelope, or `None` if its kind has no protobuf form.
pub fn to_protobuf(value: &Value) -> Option<Vec<u8>> {
    protobuf::encode(value)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_content_type_chooses_the_reader() {
        let cases = [
            ("", &b"{\"a\": 1}"[..]),
            ("Application/JSON; charset=utf-8", b"\xEF\xBB\xBF{\"a\": 1}\r\n"),
            ("application/merge-patch+json", b"{\"a\": 1}"),
            ("application/apply-patch+yaml", b"{\"a\": 1.0}"),
            ("application/yaml", b"\xEF\xBB\xBF---\r\na: 1\r\n"),
            ("application/yaml", b"\xFF\xFEa\0:\0 \x001\0"),
        ];
        for (content_type, bytes) in cases {
            assert_eq!(decode(content_type, bytes).unwrap().value, json!({"a": 1}), "{content_type}");
        }
        assert_eq!(decode("text/plain", b"{}").unwrap_err().code, 415);
        assert_eq!(decode("application/json", b"a: 1").unwrap_err().code, 400);
    }

    #[test]
    fn nesting_is_limited() {
        for content_type in ["application/json", "application/yaml"] {
            let nested = |levels| decode(content_type, ("[".repeat(levels) + &"]".repeat(levels)).as_bytes());
            assert_eq!(depth(&nested(MAX_DEPTH).unwrap().value), MAX_DEPTH);
            assert!(nested(MAX_DEPTH + 1).unwrap_err().message.contains("100 levels"));
            assert_eq!(nested(100_000).unwrap_err().code, 400);
        }
    }

    #[test]
    fn written_yaml_keeps_strings_strings() {
        let texts =
            ["yes", "n", "Off", "~", "", "010", "0x1f", "1_000", "1e3", ".5", "a: b", "two\nlines\n", " x", "<<"];
        let value: Value = texts.iter().map(|text| (*text, *text)).collect();
        assert_eq!(decode("application/yaml", to_yaml(&value).unwrap().as_bytes()).unwrap().value, value);
    }
}
