//! The shapes that values have. Built-in and custom kinds are described in the same terms.

use serde_json::Value;
use smol_str::SmolStr;

use crate::normalize::zero;
use crate::table::{Form, Message};

#[derive(Clone)]
pub enum Shape {
    Bool,
    Int32,
    Int64,
    Float,
    Text,
    /// Base64 in JSON.
    Bytes,
    /// Any JSON. Its objects merge member by member, and its lists are replaced whole.
    Free,
    List(Box<List>),
    /// A map, or an object of a custom resource.
    Object {
        record: Box<Record>,
        atomic: bool,
    },
    /// A type of the table.
    Named {
        message: &'static Message,
        atomic: bool,
    },
}

#[derive(Clone)]
pub struct List {
    pub item: Shape,
    pub identity: ItemIdentity,
}

/// What tells the items of a list apart, so that each can have its own owner.
#[derive(Clone)]
pub enum ItemIdentity {
    /// Nothing: the list is one value.
    Atomic,
    /// The whole item.
    Value,
    /// These members, in alphabetical order.
    Keys(Vec<SmolStr>),
}

/// The members of an object.
#[derive(Clone, Default)]
pub struct Record {
    /// In alphabetical order.
    pub fields: Vec<SchemaField>,
    /// The shape of members that are not among `fields`, if there may be any.
    pub others: Option<Shape>,
}

#[derive(Clone)]
pub struct SchemaField {
    pub name: SmolStr,
    pub shape: Shape,
    pub default: Option<Value>,
    pub facts: Facts,
}

/// What only the fields of built-in kinds have.
#[derive(Clone, Copy, Default)]
pub struct Facts {
    /// In protobuf, or 0.
    pub number: u32,
    /// Absent differs from zero.
    pub pointer: bool,
    /// JSON leaves out the zero value.
    pub omitted: bool,
    pub required: bool,
    /// `merge`, `retainKeys`, both with a comma, or `replace`.
    pub patch_strategy: &'static str,
    pub merge_key: &'static str,
    pub list_type: &'static str,
    pub map_type: &'static str,
    /// The values of an enum, with commas between them.
    pub choices: &'static str,
}

impl Shape {
    pub fn list(item: Shape, identity: ItemIdentity) -> Self {
        Self::List(Box::new(List { item, identity }))
    }

    /// The members, if this is any sort of object with a known structure.
    pub fn record(&self) -> Option<&Record> {
        match self {
            Self::Object { record, .. } => Some(record),
            Self::Named { message, .. } if message.form == Form::Record => Some(message.record()),
            _ => None,
        }
    }

    pub fn field(&self, name: &str) -> Option<&SchemaField> {
        self.record()?.field(name)
    }

    /// The shape of the member `name`, if there may be one.
    pub fn member(&self, name: &str) -> Option<&Shape> {
        match self {
            Self::Free => Some(self),
            _ => self.field(name).map(|field| &field.shape).or_else(|| self.record()?.others.as_ref()),
        }
    }
}

impl ItemIdentity {
    pub fn keys<'a>(names: impl Iterator<Item = &'a str>) -> Self {
        let mut names: Vec<SmolStr> = names.map(SmolStr::from).collect();
        names.sort();
        Self::Keys(names)
    }
}

impl Record {
    pub fn new(mut fields: Vec<SchemaField>, others: Option<Shape>) -> Self {
        fields.sort_by(|left, right| left.name.cmp(&right.name));
        Self { fields, others }
    }

    pub fn field(&self, name: &str) -> Option<&SchemaField> {
        self.fields.get(self.fields.binary_search_by(|field| field.name.as_str().cmp(name)).ok()?)
    }
}

impl SchemaField {
    /// What the field counts as where it is left out: its default, or the zero of a scalar that is always there.
    pub fn implied(&self) -> Option<Value> {
        let scalar = matches!(self.shape, Shape::Bool | Shape::Int32 | Shape::Int64 | Shape::Text);
        self.default
            .clone()
            .or_else(|| (scalar && !self.facts.pointer && !self.facts.omitted).then(|| zero(&self.shape)))
    }

    /// The type whose fields JSON shows in place of this one.
    pub fn inlined(&self) -> Option<&'static Message> {
        match self.shape {
            Shape::Named { message, .. } if self.name == "-" => Some(message),
            _ => None,
        }
    }
}
