//! Request and response bodies: JSON, YAML and Kubernetes' protobuf.

mod faults;
pub(crate) mod json;
mod limits;
mod yaml;

use serde_json::Value;
use serde_json::value::RawValue;
use troupe_model::Status;

pub use self::faults::{FieldFault, sort_as_sent};
pub use self::limits::{MAX_DEPTH, MAX_MAPS, check_maps};
pub(crate) use self::limits::{Tally, depth, too_deep, too_many, weight};
use crate::{protobuf, scalar};

/// How many duplicate fields are reported.
const MAX_DUPLICATES: usize = 100;

const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

#[derive(Debug, PartialEq)]
pub struct Decoded {
    pub value: Value,
    /// The members that came twice. The last one counts.
    pub duplicates: Vec<FieldFault>,
}

pub fn decode(content_type: &str, bytes: &[u8]) -> Result<Decoded, Status> {
    let media_type = content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
    let text = bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(bytes);
    match media_type.as_str() {
        "" | "application/json" => json::read(text, &Tally::default()),
        patch if patch.starts_with("application/") && patch.ends_with("+json") => json::read(text, &Tally::default()),
        "application/yaml" | "application/apply-patch+yaml" => {
            // Most clients that announce YAML send JSON, which is much faster to read.
            let decoded = json::read(text, &Tally::default());
            let mut decoded = decoded.or_else(|error| if error.code == 400 { yaml::read(text) } else { Err(error) })?;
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
    let tally = Tally::default();
    let mut documents: Vec<_> = match values {
        Ok(values) => {
            values.into_iter().map(|value| json::read(value.get().as_bytes(), &tally)).collect::<Result<_, _>>()?
        }
        Err(_) => yaml::read_all(text, tally)?,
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
