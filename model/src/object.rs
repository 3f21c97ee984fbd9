//! A stored object: its JSON text, its decoded metadata, and typed values that are decoded on first use.
//!
//! The stored text is `{"apiVersion":…,"kind":…,"metadata":{…},…}` with no `resourceVersion`, which is not known
//! until the commit. Answers are made by copying that text and splicing the revision in.

use std::any::{Any, TypeId};
use std::collections::BTreeMap;
use std::fmt;
use std::io::Write;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::{DeserializeSeed, IgnoredAny, MapAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;
use smol_str::SmolStr;

use crate::meta::{Meta, Owner, Uid};
use crate::typed::decode;
use crate::{Json, Key, Revision, Typed};

/// An object's stored JSON text.
pub type Body = Arc<str>;

const METADATA: &str = "\"metadata\":";

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("the stored object {key} cannot be decoded: {reason}")]
pub struct Undecodable {
    pub key: Box<Key>,
    pub reason: String,
}

pub struct Object {
    pub key: Key,
    pub revision: Revision,
    pub meta: Meta,
    body: Body,
    /// An object that cannot be read is kept, so that it fails by name and is never taken for deleted.
    layout: Result<TextLayout, Box<str>>,
    typed: OnceLock<Box<TypedValue>>,
}

/// Nearly every object is only ever read as one type.
struct TypedValue {
    of: TypeId,
    value: Result<Box<dyn Any + Send + Sync>, Box<str>>,
    next: OnceLock<Box<TypedValue>>,
}

struct TextLayout {
    /// The value of `metadata`, braces included.
    metadata: Range<usize>,
    managed_fields: Option<Range<usize>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct StoredMetadata<'a> {
    uid: Uid,
    generation: Option<i64>,
    creation_timestamp: Option<Timestamp>,
    deletion_timestamp: Option<Timestamp>,
    labels: Option<BTreeMap<SmolStr, SmolStr>>,
    owner_references: Option<Box<[Owner]>>,
    finalizers: Option<Box<[SmolStr]>>,
    #[serde(borrow)]
    managed_fields: Option<&'a RawValue>,
}

impl Object {
    pub fn new(key: Key, revision: Revision, body: Body) -> Self {
        let (meta, layout) = match read_metadata(&body) {
            Ok((meta, layout)) => (meta, Ok(layout)),
            Err(reason) => (Meta::default(), Err(reason.into())),
        };
        Self { key, revision, meta, body, layout, typed: OnceLock::new() }
    }

    /// The text to store for `object`.
    pub fn encode(object: &Value) -> Body {
        const LEADING: [&str; 3] = ["apiVersion", "kind", "metadata"];
        let mut text = Vec::with_capacity(2048);
        text.push(b'{');
        write_members(&mut text, LEADING[..2].iter().map(|name| (*name, &object[*name])));
        text.extend_from_slice(b",\"metadata\":{");
        write_members(&mut text, object["metadata"].entries().filter(|(name, _)| *name != "resourceVersion"));
        text.push(b'}');
        write_members(&mut text, object.entries().filter(|(name, _)| !LEADING.contains(name)));
        text.push(b'}');
        // serde_json writes only UTF-8.
        str::from_utf8(&text).unwrap_or_default().into()
    }

    pub fn body(&self) -> &Body {
        &self.body
    }

    /// Fails if the stored text is damaged, and [`Self::meta`] therefore empty.
    pub fn check(&self) -> Result<(), Undecodable> {
        self.layout().map(drop)
    }

    /// The typed value, decoded once and shared. It has no `managedFields` and no `resourceVersion`.
    pub fn decoded<K: Typed>(&self) -> Result<&K, Undecodable> {
        let layout = self.layout()?;
        let read = || {
            let decoded = match &layout.managed_fields {
                Some(skipped) => {
                    decode::<K>(&[&self.body[..skipped.start], "null", &self.body[skipped.end..]].concat())
                }
                None => decode::<K>(&self.body),
            };
            let value =
                decoded.map(|typed| typed as Box<dyn Any + Send + Sync>).map_err(|error| error.to_string().into());
            Box::new(TypedValue { of: TypeId::of::<K>(), value, next: OnceLock::new() })
        };
        let mut found = self.typed.get_or_init(read);
        while found.of != TypeId::of::<K>() {
            found = found.next.get_or_init(read);
        }
        let typed = found.value.as_ref().map_err(|reason| self.undecodable(reason))?;
        typed.downcast_ref().ok_or_else(|| self.undecodable(format_args!("it is not a {}", K::KIND)))
    }

    /// The whole object, `resourceVersion` included.
    pub fn to_value(&self) -> Result<Value, Undecodable> {
        self.layout()?;
        let mut object: Value = serde_json::from_str(&self.body).map_err(|error| self.undecodable(error))?;
        object.slot("metadata").set("resourceVersion", self.revision.to_string());
        Ok(object)
    }

    /// The value at a path of member names, or `null`. Nothing else is decoded.
    pub fn field(&self, path: &[&str]) -> Value {
        let mut found = Value::Null;
        // The walk ends in an error by design: it stops reading as soon as it has the value.
        let _ =
            FieldFinder { path, found: &mut found }.deserialize(&mut serde_json::Deserializer::from_str(&self.body));
        found
    }

    /// The stored `apiVersion` and `kind`.
    pub fn type_meta(&self) -> (&str, &str) {
        let mut strings = self.body.split('"');
        (strings.nth(3).unwrap_or_default(), strings.nth(3).unwrap_or_default())
    }

    /// An entry for the `ownerReferences` of an object that this one manages.
    pub fn as_controller(&self) -> Owner {
        let (api_version, kind) = self.type_meta();
        Owner {
            api_version: api_version.into(),
            kind: kind.into(),
            name: self.key.name.clone(),
            uid: self.meta.uid.clone(),
            controller: Some(true),
            block_owner_deletion: Some(true),
        }
    }

    /// Appends one `part` of the object as JSON, `resourceVersion` included.
    pub fn write_json(&self, part: Part, out: &mut Vec<u8>) -> Result<(), Undecodable> {
        let [before, after] = self.around_revision(part)?;
        // Writing to a Vec cannot fail.
        let _ = write!(out, "{before}{{\"resourceVersion\":\"{}\",{after}", self.revision);
        Ok(())
    }

    /// How many bytes [`Self::write_json`] appends.
    pub fn json_length(&self, part: Part) -> Result<usize, Undecodable> {
        let [before, after] = self.around_revision(part)?;
        let digits = self.revision.0.checked_ilog10().unwrap_or_default() as usize + 1;
        Ok(before.len() + r#"{"resourceVersion":"","#.len() + digits + after.len())
    }

    /// The text before the opening brace of `metadata`, and the text after it.
    fn around_revision(&self, part: Part) -> Result<[&str; 2], Undecodable> {
        let metadata = &self.layout()?.metadata;
        let (before, end) = match part {
            Part::Whole => (&self.body[..metadata.start], self.body.len()),
            Part::ListItem => ("{\"metadata\":", self.body.len()),
            Part::Metadata => ("", metadata.end),
        };
        Ok([before, &self.body[metadata.start + 1..end]])
    }

    fn layout(&self) -> Result<&TextLayout, Undecodable> {
        self.layout.as_ref().map_err(|reason| self.undecodable(reason))
    }

    fn undecodable(&self, reason: impl fmt::Display) -> Undecodable {
        Undecodable { key: Box::new(self.key.clone()), reason: reason.to_string() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Part {
    Whole,
    /// Without `apiVersion` and `kind`, as lists of built-in kinds have them.
    ListItem,
    /// The value of `metadata`.
    Metadata,
}

/// A revision names one state of one object.
impl PartialEq for Object {
    fn eq(&self, other: &Self) -> bool {
        self.revision == other.revision && self.key == other.key
    }
}

/// With this, two `Arc`s of one object compare equal without a look at it, as they mostly do between two snapshots.
impl Eq for Object {}

impl fmt::Debug for Object {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}@{}", self.key, self.revision)
    }
}

fn write_members<'a>(text: &mut Vec<u8>, members: impl Iterator<Item = (&'a str, &'a Value)>) {
    for (name, value) in members {
        if text.last() != Some(&b'{') {
            text.push(b',');
        }
        // Writing JSON values to a Vec cannot fail.
        let _ = serde_json::to_writer(&mut *text, name);
        text.push(b':');
        let _ = serde_json::to_writer(&mut *text, value);
    }
}

fn read_metadata(body: &str) -> Result<(Meta, TextLayout), String> {
    let start = body.find(METADATA).ok_or("it has no metadata")? + METADATA.len();
    if !body[start..].starts_with('{') {
        return Err("its metadata is not an object".into());
    }
    let mut values = serde_json::Deserializer::from_str(&body[start..]).into_iter::<StoredMetadata>();
    let stored = values.next().ok_or("its metadata is empty")?.map_err(|error| error.to_string())?;
    let managed_fields = stored.managed_fields.map(|raw| {
        let offset = raw.get().as_ptr().addr() - body.as_ptr().addr();
        offset..offset + raw.get().len()
    });
    let meta = Meta {
        uid: stored.uid,
        generation: stored.generation.unwrap_or_default(),
        created: stored.creation_timestamp.unwrap_or_default(),
        deleted: stored.deletion_timestamp,
        labels: stored.labels.into_iter().flatten().collect(),
        owners: stored.owner_references.unwrap_or_default(),
        finalizers: stored.finalizers.unwrap_or_default(),
    };
    Ok((meta, TextLayout { metadata: start..start + values.byte_offset(), managed_fields }))
}

/// Skips through JSON text to the value at `path`.
struct FieldFinder<'a> {
    path: &'a [&'a str],
    found: &'a mut Value,
}

impl<'de> DeserializeSeed<'de> for FieldFinder<'_> {
    type Value = ();

    fn deserialize<D: serde::Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        if self.path.is_empty() {
            *self.found = Value::deserialize(deserializer)?;
            return Ok(());
        }
        deserializer.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for FieldFinder<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        while let Some(name) = members.next_key::<SmolStr>()? {
            if name == self.path[0] {
                return members.next_value_seed(FieldFinder { path: &self.path[1..], found: self.found });
            }
            members.next_value::<IgnoredAny>()?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use crate::pod::Pod;
    use k8s_openapi::api::core::v1::Node;
    use serde_json::json;

    use super::*;

    fn pod() -> (Value, Object) {
        let value = json!({
            "apiVersion": "v1", "kind": "Pod",
            "metadata": {
                "name": "web", "uid": "u", "resourceVersion": "7", "labels": {"app": "é\u{0}"},
                "managedFields": [{"manager": "me"}],
            },
            "data": {"metadata": 1}, "spec": {"containers": [], "nodeName": "n1"},
        });
        let object = Object::new(Key::of::<Pod>("default", "web"), Revision(7), Object::encode(&value));
        (value, object)
    }

    fn written(object: &Object, part: Part) -> Value {
        let mut text = Vec::new();
        object.write_json(part, &mut text).unwrap();
        assert_eq!(object.json_length(part), Ok(text.len()));
        serde_json::from_slice(&text).unwrap()
    }

    #[test]
    fn copied_text_is_the_object_with_its_revision() {
        let (mut value, object) = pod();
        assert!(!object.body().contains("resourceVersion"));
        assert_eq!(object.to_value().unwrap(), value);
        assert_eq!(written(&object, Part::Whole), value);
        assert_eq!(written(&object, Part::Metadata), value["metadata"]);
        value.remove("apiVersion");
        value.remove("kind");
        assert_eq!(written(&object, Part::ListItem), value);
    }

    #[test]
    fn the_length_is_known_at_any_revision() {
        let (_, Object { key, body, .. }) = pod();
        for revision in [0, 9, 10, 999, 1000, i64::MAX] {
            let object = Object::new(key.clone(), Revision(revision), body.clone());
            assert_eq!(written(&object, Part::Metadata)["resourceVersion"], revision.to_string());
        }
    }

    #[test]
    fn parts_are_read_without_the_rest() {
        let (_, object) = pod();
        assert_eq!(object.type_meta(), ("v1", "Pod"));
        assert_eq!(object.meta.labels.get("app"), Some("é\u{0}"));
        assert_eq!(object.field(&["spec", "nodeName"]), "n1");
        assert_eq!(object.field(&["spec", "nodeName", "deeper"]), Value::Null);
        assert_eq!(object.field(&["status", "phase"]), Value::Null);
        assert_eq!(crate::pod::node_name(object.decoded().unwrap()), Some("n1"));
        assert!(object.decoded::<Node>().is_err());
    }

    #[test]
    fn damage_is_reported_by_name() {
        let object = Object::new(Key::of::<Pod>("default", "web"), Revision(1), "{\"metadata\":{\"ui".into());
        let error = object.write_json(Part::Whole, &mut Vec::new()).unwrap_err();
        assert!(error.to_string().contains("pods/default/web"), "{error}");
    }
}
