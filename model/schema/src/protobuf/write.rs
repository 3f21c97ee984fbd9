//! From JSON values to protobuf, byte for byte as Go writes it: in the order of numbers, and with zero values.

use base64::Engine;
use jiff::Timestamp;
use serde_json::Value;
use troupe_model::Json;

use super::wire::WireWriter;
use crate::normalize::alternative;
use crate::scalar::BASE64;
use crate::shape::Shape;
use crate::table::{Form, Message};

/// Writes `held` as the field `number`.
pub fn value(out: &mut WireWriter, number: u32, shape: &Shape, held: &Value) {
    match shape {
        Shape::Bool => out.varint(number, held.flag().into()),
        Shape::Int32 | Shape::Int64 => out.varint(number, held.integer()),
        Shape::Float => out.double(number, held.as_f64().unwrap_or_default()),
        Shape::Text => out.bytes(number, held.text()),
        Shape::Bytes if !held.is_null() => out.bytes(number, BASE64.decode(held.text()).unwrap_or_default()),
        Shape::Bytes | Shape::Free => {}
        Shape::List(list) => held.items().iter().for_each(|item| value(out, number, &list.item, item)),
        Shape::Object { record, .. } => {
            for (key, entry) in held.entries() {
                out.message(number, |out| {
                    out.bytes(1, key);
                    match &record.others {
                        Some(list @ Shape::List(_)) => out.message(2, |out| value(out, 1, list, entry)),
                        Some(shape) => value(out, 2, shape, entry),
                        None => {}
                    }
                });
            }
        }
        Shape::Named { message, .. } => out.message(number, |out| named(out, message, held)),
    }
}

fn named(out: &mut WireWriter, message: &Message, held: &Value) {
    match message.form {
        Form::Record => {
            for field in message.declared().iter().filter(|field| field.facts.number != 0) {
                let member = if field.inlined().is_some() { held } else { &held[field.name.as_str()] };
                if !(field.facts.pointer && member.is_null()) {
                    value(out, field.facts.number, &field.shape, member);
                }
            }
        }
        Form::Either => {
            let Some(chosen) = alternative(message, held) else { return };
            // Where the choice is between a flag and a schema, a schema sets the flag too.
            let flag = message.declared().iter().find(|field| matches!(field.shape, Shape::Bool));
            if let Some(flag) = flag.filter(|_| held.is_object()) {
                out.varint(flag.facts.number, 1);
            }
            value(out, chosen.facts.number, &chosen.shape, held);
        }
        Form::Time | Form::MicroTime => {
            if let Ok(moment) = held.text().parse::<Timestamp>() {
                let nanoseconds = moment.as_nanosecond();
                out.varint(1, nanoseconds.div_euclid(1_000_000_000) as i64);
                out.varint(2, nanoseconds.rem_euclid(1_000_000_000) as i64);
            }
        }
        Form::Quantity => out.bytes(1, held.as_str().unwrap_or("0")),
        Form::IntOrString => {
            out.varint(1, held.is_string().into());
            out.varint(2, held.integer());
            out.bytes(3, held.text());
        }
        Form::Raw if held.is_null() => {}
        Form::Raw => out.bytes(1, held.to_string()),
    }
}
