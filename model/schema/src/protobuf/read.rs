//! From protobuf to JSON values.

use base64::Engine;
use jiff::Timestamp;
use serde_json::{Map, Value};
use troupe_model::Json;

use super::wire::{self, Payload, WireError};
use crate::body::{self, MAX_DEPTH, Tally};
use crate::scalar::{self, BASE64};
use crate::shape::{SchemaField, Shape};
use crate::table::{Form, Message};

#[derive(Clone, Copy)]
pub struct Level<'a> {
    /// How many objects and lists are around the value.
    pub depth: usize,
    pub tally: &'a Tally,
}

impl Level<'_> {
    fn deeper(self) -> Self {
        Self { depth: self.depth + 1, ..self }
    }

    /// Counts an object or a list, if it is new.
    fn count(self, is_new: bool) -> Result<(), WireError> {
        if is_new { self.tally.count().map_err(WireError::Refused) } else { Ok(()) }
    }
}

pub fn value(shape: &Shape, payload: Payload<'_>, level: Level) -> Result<Value, WireError> {
    Ok(match (shape, payload) {
        (Shape::Bool, Payload::Varint(flag)) => (flag != 0).into(),
        (Shape::Int32, Payload::Varint(number)) => (number as i32).into(),
        (Shape::Int64, Payload::Varint(number)) => number.cast_signed().into(),
        (Shape::Float, Payload::Double(number)) => number.into(),
        (Shape::Text, Payload::Bytes(text)) => String::from_utf8_lossy(text).into(),
        (Shape::Bytes, Payload::Bytes(bytes)) => BASE64.encode(bytes).into(),
        // A list that is the value of a map has a message around it.
        (Shape::List(_), Payload::Bytes(wrapper)) => {
            let mut items = Value::Null;
            for field in wire::fields(wrapper) {
                if let (1, payload) = field? {
                    add(shape, &mut items, payload, level)?;
                }
            }
            items
        }
        (Shape::Named { message, .. }, Payload::Bytes(bytes)) => named(message, bytes, level)?,
        _ => return Err(WireError::WireType),
    })
}

fn named(message: &Message, bytes: &[u8], level: Level) -> Result<Value, WireError> {
    let mut read = Value::Null;
    match message.form {
        Form::Record if level.depth >= MAX_DEPTH => return Err(WireError::TooDeep),
        Form::Record => {
            let mut members = Map::new();
            record(message, bytes, &mut members, level.deeper())?;
            level.count(!members.is_empty())?;
            read = members.into();
        }
        Form::Either => {
            for field in wire::fields(bytes) {
                let (number, payload) = field?;
                if let Some(field) = numbered(message, number) {
                    add(&field.shape, &mut read, payload, level)?;
                }
            }
        }
        Form::Time | Form::MicroTime if bytes.is_empty() => {}
        Form::Time | Form::MicroTime => {
            let seconds = wire::last_varint(bytes, 1)?;
            let nanoseconds = wire::last_varint(bytes, 2)?;
            let moment = Timestamp::new(seconds.cast_signed(), nanoseconds as i32).map_err(|_| WireError::Time)?;
            scalar::write_time(&mut read, moment, message.form);
        }
        Form::Quantity if bytes.is_empty() => read = "0".into(),
        Form::Quantity => read = wire::last_text(bytes, 1)?.into(),
        Form::IntOrString if wire::last_varint(bytes, 1)? == 0 => read = (wire::last_varint(bytes, 2)? as i32).into(),
        Form::IntOrString => read = wire::last_text(bytes, 3)?.into(),
        Form::Raw => {
            let json = wire::last_bytes(bytes, 1)?;
            if !json.is_empty() {
                read = body::json::read(json, level.tally).map_err(WireError::Refused)?.value;
            }
            if level.depth + body::depth(&read) > MAX_DEPTH {
                return Err(WireError::TooDeep);
            }
        }
    }
    Ok(read)
}

fn numbered(message: &Message, number: u64) -> Option<&SchemaField> {
    let fields = message.declared();
    let index = fields.binary_search_by_key(&number, |field| field.facts.number.into()).ok()?;
    fields.get(index).filter(|_| number != 0)
}

fn record(message: &Message, bytes: &[u8], members: &mut Map<String, Value>, level: Level) -> Result<(), WireError> {
    for field in wire::fields(bytes) {
        let (number, payload) = field?;
        let Some(field) = numbered(message, number) else { continue };
        // Go writes every empty string, and JSON would drop most of them again.
        let dropped = field.facts.omitted && !field.facts.pointer && matches!(field.shape, Shape::Text);
        match field.inlined() {
            Some(inlined) => record(inlined, payload.bytes()?, members, level)?,
            None if dropped && matches!(payload, Payload::Bytes([])) => {}
            None => add(&field.shape, members.entry(field.name.as_str()).or_insert(Value::Null), payload, level)?,
        }
    }
    Ok(())
}

/// Takes one occurrence of a field: an item of a list, an entry of a map, or else the whole value.
fn add(shape: &Shape, target: &mut Value, payload: Payload<'_>, level: Level) -> Result<(), WireError> {
    match shape {
        Shape::List(list) => {
            level.count(target.is_null())?;
            let mut items = if let Value::Array(items) = target.take() { items } else { Vec::new() };
            if let (Shape::Int32 | Shape::Int64, Payload::Bytes(mut packed)) = (&list.item, payload) {
                while !packed.is_empty() {
                    items.push(value(&list.item, Payload::Varint(wire::take_varint(&mut packed)?), level.deeper())?);
                }
            } else {
                items.push(value(&list.item, payload, level.deeper())?);
            }
            *target = items.into();
        }
        Shape::Object { record, .. } => {
            level.count(target.is_null())?;
            let entry = payload.bytes()?;
            let held = wire::last(entry, 2)?.zip(record.others.as_ref());
            let held = held.map(|(payload, shape)| value(shape, payload, level.deeper())).transpose()?;
            *target.slot(&wire::last_text(entry, 1)?) = held.unwrap_or_default();
        }
        _ => *target = value(shape, payload, level)?,
    }
    Ok(())
}
