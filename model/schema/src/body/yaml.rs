//! Reads YAML as Kubernetes does: with the scalars and merge keys of YAML 1.1.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt::Display;

use base64::Engine;
use serde_json::{Map, Value};
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, StrInput, Tag};
use troupe_model::{Json, Status};

use super::{Decoded, FieldFault, MAX_DEPTH, MAX_DUPLICATES, Tally, depth, too_deep, weight};
use crate::scalar::{BASE64, drop_zero_fractions};

/// How many bytes anchors and aliases may copy in all.
const MAX_ALIASED: usize = 6 << 20;

/// The first document.
pub fn read(bytes: &[u8]) -> Result<Decoded, Status> {
    let text = to_text(bytes).ok_or_else(|| refusal("the text is neither UTF-8 nor UTF-16"))?;
    Ok(YamlReader::new(&text, Tally::default())
        .document()?
        .unwrap_or(Decoded { value: Value::Null, duplicates: Vec::new() }))
}

pub fn read_all(text: &str, tally: Tally) -> Result<Vec<Decoded>, Status> {
    let mut reader = YamlReader::new(text, tally);
    std::iter::from_fn(|| reader.document().transpose()).collect()
}

fn refusal(cause: impl Display) -> Status {
    Status::bad_request(format_args!("error converting YAML to JSON: yaml: {cause}"))
}

/// A byte order mark says that it is UTF-16.
fn to_text(bytes: &[u8]) -> Option<Cow<'_, str>> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    (!is_malformed).then_some(text)
}

struct YamlReader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    line: usize,
    anchors: HashMap<usize, Value>,
    aliased: usize,
    tally: Tally,
    duplicates: Vec<FieldFault>,
}

impl<'a> YamlReader<'a> {
    fn new(text: &'a str, tally: Tally) -> Self {
        Self {
            parser: Parser::new_from_str(text),
            line: 0,
            anchors: HashMap::new(),
            aliased: 0,
            tally,
            duplicates: Vec::new(),
        }
    }

    fn document(&mut self) -> Result<Option<Decoded>, Status> {
        let value = loop {
            match self.next()? {
                Event::StreamEnd { .. } => return Ok(None),
                event if event.is_node() => break self.node(event, 0)?,
                _ => {}
            }
        };
        // What follows the top node may still make the document invalid.
        self.next()?;
        Ok(Some(Decoded { value, duplicates: std::mem::take(&mut self.duplicates) }))
    }

    fn next(&mut self) -> Result<Event<'a>, Status> {
        let (event, span) = self.parser.next_event().ok_or_else(|| refusal("unexpected end"))?.map_err(refusal)?;
        self.line = span.start.line();
        Ok(event)
    }

    fn refuse(&self, cause: impl Display) -> Status {
        refusal(format_args!("line {}: {cause}", self.line))
    }

    /// Reads the node that starts with `event`, inside `level` others.
    fn node(&mut self, event: Event<'a>, level: usize) -> Result<Value, Status> {
        let (value, anchor) = match event {
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                (scalar(&value, style, tag.as_deref()).map_err(|cause| self.refuse(cause))?, anchor_id)
            }
            Event::SequenceStart { .. } | Event::MappingStart { .. } if level >= MAX_DEPTH => return Err(too_deep()),
            Event::SequenceStart { anchor_id, .. } => (self.sequence(level + 1)?, anchor_id),
            Event::MappingStart { anchor_id, .. } => (self.mapping(level + 1)?, anchor_id),
            Event::Alias { anchor_id, .. } => {
                let value = self.anchors.get(&anchor_id).ok_or_else(|| self.refuse("an anchor contains itself"))?;
                return if level + depth(value) > MAX_DEPTH { Err(too_deep()) } else { copy(value, &mut self.aliased) };
            }
            _ => return Err(self.refuse("expected a value")),
        };
        if !value.items().is_empty() || value.entries().next().is_some() {
            self.tally.count()?;
        }
        if anchor != 0 {
            self.anchors.insert(anchor, copy(&value, &mut self.aliased)?);
        }
        Ok(value)
    }

    fn sequence(&mut self, level: usize) -> Result<Value, Status> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                Event::SequenceEnd { .. } => return Ok(items.into()),
                event => items.push(self.node(event, level)?),
            }
        }
    }

    fn mapping(&mut self, level: usize) -> Result<Value, Status> {
        let mut members = Map::new();
        loop {
            let key = match self.next()? {
                Event::MappingEnd { .. } => return Ok(members.into()),
                event if matches!(event.scalar(), Some(("<<", ScalarStyle::Plain { .. }))) => None,
                event => Some(self.node(event, level)?),
            };
            let event = self.next()?;
            let line = self.line;
            let value = self.node(event, level)?;
            let name = match key {
                None => {
                    self.merge(&mut members, value)?;
                    continue;
                }
                Some(Value::String(name)) => name,
                Some(mut key @ (Value::Bool(_) | Value::Number(_))) => {
                    drop_zero_fractions(&mut key);
                    key.to_string()
                }
                Some(_) => return Err(self.refuse("a map key must be a string, a number or a boolean")),
            };
            if members.contains_key(&name) && self.duplicates.len() < MAX_DUPLICATES {
                self.duplicates.push(FieldFault::DuplicateYamlKey { line, key: name.clone() });
            }
            members.insert(name, value);
        }
    }

    /// Follows a `<<` key. Of several maps, the first has the last word.
    fn merge(&self, members: &mut Map<String, Value>, merged: Value) -> Result<(), Status> {
        let sources = if let Value::Array(sources) = merged { sources } else { vec![merged] };
        for source in sources.into_iter().rev() {
            let Value::Object(source) = source else {
                return Err(self.refuse("map merge requires map or sequence of maps as the value"));
            };
            members.extend(source);
        }
        Ok(())
    }
}

fn copy(value: &Value, aliased: &mut usize) -> Result<Value, Status> {
    *aliased += weight(value);
    if *aliased > MAX_ALIASED {
        let most = MAX_ALIASED >> 20;
        return Err(refusal(format_args!("document contains excessive aliasing: aliases may copy {most} MiB")));
    }
    Ok(value.clone())
}

fn scalar(text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Result<Value, String> {
    match tag.map(|tag| tag.suffix_in_namespace("tag:yaml.org,2002:")) {
        None if matches!(style, ScalarStyle::Plain { .. }) => plain(text),
        Some(Some(name)) if name == "binary" => {
            let digits: String = text.split_whitespace().collect();
            let bytes = BASE64.decode(digits).map_err(|_| "!!binary value contains invalid base64 data")?;
            Ok(String::from_utf8_lossy(&bytes).into())
        }
        Some(Some(name)) if ["null", "bool", "int", "float"].contains(&&*name) => match (&*name, plain(text)?) {
            ("null", value @ Value::Null) | ("bool", value @ Value::Bool(_)) => Ok(value),
            ("int" | "float", value @ Value::Number(_)) => Ok(value),
            _ => Err(format!("cannot decode {text:?} as a !!{name}")),
        },
        _ => Ok(text.into()),
    }
}

/// The meaning of a scalar without quotes.
fn plain(text: &str) -> Result<Value, String> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    Ok(match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => true.into(),
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => false.into(),
        _ if [".inf", ".Inf", ".INF"].contains(&unsigned) || [".nan", ".NaN", ".NAN"].contains(&text) => {
            return Err(format!("JSON has no number {text}"));
        }
        _ if unsigned.starts_with(|first: char| first.is_ascii_digit() || first == '.') => {
            number(&text.replace('_', "")).unwrap_or_else(|| text.into())
        }
        _ => text.into(),
    })
}

fn number(text: &str) -> Option<Value> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = match unsigned.split_at_checked(2) {
        Some(("0x" | "0X", digits)) => (16, digits),
        Some(("0o" | "0O", digits)) => (8, digits),
        Some(("0b" | "0B", digits)) => (2, digits),
        _ => (if unsigned.starts_with('0') { 8 } else { 10 }, unsigned),
    };
    let integer = u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+')).and_then(|magnitude| {
        if text.starts_with('-') {
            0i64.checked_sub_unsigned(magnitude).map(Value::from)
        } else {
            Some(magnitude.into())
        }
    });
    integer.or_else(|| text.parse().ok().filter(|float: &f64| float.is_finite()).map(Value::from))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn documents_mean_what_they_mean_to_kubernetes() {
        let cases = [
            ("[yes, No, on, y, 'yes', !!str no, ~, '']", json!([true, false, true, true, "yes", "no", null, ""])),
            ("[0644, 0o17, 0x1F, -0b11, 1_000, +1, 09, 1e3, .5]", json!([420, 15, 31, -3, 1000, 1, 9.0, 1e3, 0.5])),
            (
                "[1.2.3, 12:30, 2024-05-06, 1Gi, -a, ., 1e999]",
                json!(["1.2.3", "12:30", "2024-05-06", "1Gi", "-a", ".", "1e999"]),
            ),
            ("{1: a, on: b, c: !!binary aGk=, d: !!int '1'}", json!({"1": "a", "true": "b", "c": "hi", "d": 1})),
            ("a: &a {p: 1, q: 1}\nb: {<<: *a, q: 2}", json!({"a": {"p": 1, "q": 1}, "b": {"p": 1, "q": 2}})),
            ("a: |\r\n  один\r\n  二\r\n", json!({"a": "один\n二\n"})),
            ("a: 1\n---\nb: 2", json!({"a": 1})),
            ("# nothing", json!(null)),
        ];
        for (text, value) in cases {
            assert_eq!(read(text.as_bytes()).unwrap().value, value, "{text}");
        }
        assert_eq!(
            read(b"a: 1\na: 2").unwrap().duplicates,
            [FieldFault::DuplicateYamlKey { line: 2, key: "a".into() }]
        );
    }

    #[test]
    fn refusals_name_their_cause() {
        let laughs: String = (1..40).map(|level| format!("a{level}: &a{level} [*a{0}, *a{0}]\n", level - 1)).collect();
        let cases = [
            (format!("a0: &a0 {}\n{laughs}", "ha".repeat(99)), "aliases may copy 6 MiB"),
            ("a: &a [*a]".into(), "contains itself"),
            ("a: .inf".into(), "JSON has no number"),
            ("[a]: b".into(), "map key"),
            ("a: [".into(), "yaml: "),
        ];
        for (text, cause) in cases {
            let status = read(text.as_bytes()).unwrap_err();
            assert!(status.code == 400 && status.message.contains(cause), "{status}");
        }
    }
}
