//! Reads JSON, noting the members that come twice.

use std::borrow::Cow;
use std::fmt;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::map::Entry;
use serde_json::{Map, Value};
use troupe_model::{FieldPath, Status};

use super::{Decoded, FieldFault, MAX_DEPTH, MAX_DUPLICATES, Tally, too_deep, too_many};

pub fn read(bytes: &[u8], tally: &Tally) -> Result<Decoded, Status> {
    // Like Go, take a byte that is not UTF-8 for U+FFFD.
    let text: Cow<str> = str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Into::into);
    parse(&text, tally).or_else(|error| match without_lone_surrogates(&text) {
        Cow::Owned(mended) if mended != *text => parse(&mended, tally),
        _ => Err(error),
    })
}

/// Go takes half of a surrogate pair for U+FFFD too. Python and JavaScript write them where a string was cut short.
fn without_lone_surrogates(text: &str) -> Cow<'_, str> {
    static ESCAPES: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r"\\u[dD][89abAB]\w{2}\\u[dD][c-fC-F]\w{2}|(\\u[dD][89a-fA-F]\w{2})|\\.").ok());
    let mend = |found: &Captures| if found.get(1).is_some() { r"\ufffd" } else { &found[0] }.to_owned();
    ESCAPES.as_ref().map_or(text.into(), |escapes| escapes.replace_all(text, mend))
}

fn parse(text: &str, tally: &Tally) -> Result<Decoded, Status> {
    let mut deserializer = serde_json::Deserializer::from_str(text);
    let mut duplicates = Vec::new();
    let reader = JsonReader { path: &FieldPath::Root, depth: 0, tally, duplicates: &mut duplicates };
    match reader.deserialize(&mut deserializer).and_then(|value| deserializer.end().map(|()| value)) {
        Ok(value) => Ok(Decoded { value, duplicates }),
        Err(_) if tally.is_over() => Err(too_many()),
        Err(error) => Err(Status::bad_request(format_args!("json parse error: {error}"))),
    }
}

struct JsonReader<'a> {
    path: &'a FieldPath<'a>,
    depth: usize,
    tally: &'a Tally,
    duplicates: &'a mut Vec<FieldFault>,
}

impl JsonReader<'_> {
    fn inner_depth<E: de::Error>(&self) -> Result<usize, E> {
        if self.depth < MAX_DEPTH { Ok(self.depth + 1) } else { Err(E::custom(too_deep())) }
    }
}

impl<'de> DeserializeSeed<'de> for JsonReader<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for JsonReader<'_> {
    type Value = Value;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Value, E> {
        Ok(flag.into())
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_f64<E>(self, number: f64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut source: A) -> Result<Value, A::Error> {
        let depth = self.inner_depth()?;
        let mut items = Vec::new();
        while let Some(item) = source.next_element_seed(JsonReader {
            path: &self.path.index(items.len()),
            depth,
            tally: self.tally,
            duplicates: self.duplicates,
        })? {
            if items.is_empty() {
                self.tally.count().map_err(de::Error::custom)?;
            }
            items.push(item);
        }
        Ok(Value::Array(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut source: A) -> Result<Value, A::Error> {
        let depth = self.inner_depth()?;
        let mut members = Map::new();
        while let Some(name) = source.next_key::<String>()? {
            if members.is_empty() {
                self.tally.count().map_err(de::Error::custom)?;
            }
            let member = source.next_value_seed(JsonReader {
                path: &self.path.child(&name),
                depth,
                tally: self.tally,
                duplicates: self.duplicates,
            })?;
            match members.entry(name) {
                Entry::Vacant(entry) => drop(entry.insert(member)),
                Entry::Occupied(mut entry) => {
                    let fault = FieldFault::Duplicate(self.path.child(entry.key()).to_string());
                    if self.duplicates.len() < MAX_DUPLICATES && !self.duplicates.contains(&fault) {
                        self.duplicates.push(fault);
                    }
                    entry.insert(member);
                }
            }
        }
        Ok(Value::Object(members))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(bytes: &[u8]) -> Result<Decoded, Status> {
        super::read(bytes, &Tally::default())
    }

    #[test]
    fn half_a_surrogate_pair_is_a_replacement_character() {
        let decoded = read(br#"["\ud83d", "\ud83d\ude00\ude00", "\\ud83d"]"#).unwrap();
        assert_eq!(decoded.value, json!(["\u{fffd}", "😀\u{fffd}", r"\ud83d"]));
    }

    #[test]
    fn the_last_duplicate_counts_and_is_reported_once() {
        let decoded = read(br#"{"a": [{"k": 1, "k": 2, "k": 3}]}"#).unwrap();
        assert_eq!(decoded.value, json!({"a": [{"k": 3}]}));
        assert_eq!(decoded.duplicates, [FieldFault::Duplicate("a[0].k".into())]);
    }
}
