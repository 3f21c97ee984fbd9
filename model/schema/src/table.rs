//! The table of built-in types, `fields.txt`. Start-up reads only its headings; a type's fields are read on first use.

use std::sync::{LazyLock, OnceLock};

use smol_str::SmolStr;

use crate::shape::{Facts, ItemIdentity, Record, SchemaField, Shape};

pub const OBJECT_META: &str = "apimachinery.pkg.apis.meta.v1.ObjectMeta";

/// Every type, in alphabetical order.
pub static MESSAGES: LazyLock<Vec<Message>> =
    LazyLock::new(|| include_str!("fields.txt").split("\n\n").skip(1).map(Message::new).collect());

/// The types that are kinds, in the order of their short names.
static KINDS: LazyLock<Vec<&Message>> = LazyLock::new(|| {
    let mut kinds: Vec<_> = MESSAGES.iter().filter(|message| !message.api_version.is_empty()).collect();
    kinds.sort_by_key(|message| message.short_name);
    kinds
});

/// How JSON writes a type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// As an object of its fields.
    Record,
    /// As whichever of its fields is set.
    Either,
    /// As any JSON, which is one value to those who own it.
    Raw,
    Time,
    MicroTime,
    Quantity,
    IntOrString,
}

pub struct Message {
    /// `api.apps.v1.Deployment`.
    pub name: &'static str,
    /// `Deployment`.
    pub short_name: &'static str,
    /// Empty unless this is a kind, and `*` for a kind of every API version.
    pub api_version: &'static str,
    pub form: Form,
    pub atomic: bool,
    lines: &'static str,
    declared: OnceLock<Vec<SchemaField>>,
    record: OnceLock<Box<Record>>,
}

pub fn named(name: &str) -> Option<&'static Message> {
    MESSAGES.get(MESSAGES.binary_search_by_key(&name, |message| message.name).ok()?)
}

pub fn kind(api_version: &str, kind: &str) -> Option<&'static Message> {
    let first = KINDS.partition_point(|message| message.short_name < kind);
    let mut namesakes = KINDS.iter().skip(first).take_while(|message| message.short_name == kind);
    namesakes.find(|message| [api_version, "*"].contains(&message.api_version)).copied()
}

/// The value of the word `name=value`, or empty.
fn fact(words: &'static str, name: &str) -> &'static str {
    words.split(' ').find_map(|word| word.strip_prefix(name)?.strip_prefix('=')).unwrap_or_default()
}

impl Message {
    fn new(block: &'static str) -> Self {
        let (heading, lines) = block.split_once('\n').unwrap_or((block, ""));
        let (name, words) = heading.split_once(' ').unwrap_or((heading, ""));
        let form = match fact(words, "form") {
            "either" => Form::Either,
            "raw" => Form::Raw,
            "time" => Form::Time,
            "microtime" => Form::MicroTime,
            "quantity" => Form::Quantity,
            "int-or-string" => Form::IntOrString,
            _ => Form::Record,
        };
        Self {
            name,
            short_name: name.rsplit('.').next().unwrap_or(name),
            api_version: fact(words, "kind"),
            form,
            atomic: fact(words, "map") == "atomic",
            lines,
            declared: OnceLock::new(),
            record: OnceLock::new(),
        }
    }

    /// The last part of its package: `v1`.
    pub fn version(&self) -> &'static str {
        self.name.rsplit('.').nth(1).unwrap_or_default()
    }

    pub fn shape(&'static self) -> Shape {
        Shape::Named { message: self, atomic: self.atomic }
    }

    /// The fields as protobuf has them, in the order of their numbers.
    pub fn declared(&self) -> &[SchemaField] {
        self.declared.get_or_init(|| {
            let mut fields: Vec<SchemaField> = self.lines.lines().filter_map(|line| self.read_field(line)).collect();
            fields.sort_by_key(|field| field.facts.number);
            fields
        })
    }

    /// The fields as JSON has them, with those of inlined types.
    pub fn record(&self) -> &Record {
        self.record.get_or_init(|| {
            let shown =
                |field| SchemaField::inlined(field).map_or(std::slice::from_ref(field), |of| &of.record().fields);
            Box::new(Record::new(self.declared().iter().flat_map(shown).cloned().collect(), None))
        })
    }

    fn read_field(&self, line: &'static str) -> Option<SchemaField> {
        let (line, choices) = line.split_once(" enum=").unwrap_or((line, ""));
        let mut words = line.split_whitespace();
        let number = words.next()?.parse().ok()?;
        let name = words.next()?;
        let go_type = words.next()?;
        let has = |flag| words.clone().any(|word| word == flag);
        let mut facts = Facts {
            number,
            pointer: go_type.starts_with('*'),
            omitted: false,
            required: has("required"),
            patch_strategy: fact(line, "patch"),
            merge_key: fact(line, "merge-key"),
            list_type: fact(line, "list"),
            map_type: fact(line, "map"),
            choices,
        };
        let mut shape = self.read_shape(go_type.trim_start_matches('*'))?;
        // To Go's encoder a struct is never empty.
        let is_struct = matches!(shape, Shape::Named { .. }) && !facts.pointer;
        facts.omitted = has("omitzero") || has("omitempty") && !is_struct;
        match (&mut shape, facts.list_type) {
            (Shape::List(list), "set") => list.identity = ItemIdentity::Value,
            (Shape::List(list), "map") => list.identity = ItemIdentity::keys(fact(line, "keys").split(',')),
            (Shape::Object { atomic, .. } | Shape::Named { atomic, .. }, _) if !facts.map_type.is_empty() => {
                *atomic = facts.map_type == "atomic";
            }
            _ => {}
        }
        let default = serde_json::from_str(fact(line, "default")).ok();
        Some(SchemaField { name: SmolStr::new_static(name), shape, default, facts })
    }

    fn read_shape(&self, go_type: &str) -> Option<Shape> {
        if let Some(item) = go_type.strip_prefix("[]") {
            return Some(Shape::list(self.read_shape(item)?, ItemIdentity::Atomic));
        }
        if let Some(value) = go_type.strip_prefix("map[]") {
            let record = Box::new(Record::new(Vec::new(), Some(self.read_shape(value)?)));
            return Some(Shape::Object { record, atomic: false });
        }
        Some(match go_type {
            "bool" => Shape::Bool,
            "int32" => Shape::Int32,
            "int64" => Shape::Int64,
            "float64" => Shape::Float,
            "string" => Shape::Text,
            "bytes" => Shape::Bytes,
            _ if go_type.contains('.') => named(go_type)?.shape(),
            _ => named(&format!("{}{go_type}", self.name.strip_suffix(self.short_name)?))?.shape(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_line_is_understood() {
        assert!(MESSAGES.is_sorted_by_key(|message| message.name));
        for message in MESSAGES.iter() {
            assert_eq!(message.declared().len(), message.lines.lines().count(), "{}", message.name);
        }
    }

    #[test]
    fn a_kind_is_found_in_its_own_versions() {
        assert!(kind("apps/v1", "DeleteOptions").is_some());
        assert!(kind("v1", "Deployment").is_none());
    }
}
