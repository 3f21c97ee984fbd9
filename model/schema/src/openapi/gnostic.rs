//! The version 2 document in the protobuf form that kubectl and helm ask for, `openapi.v2.Document` of gnostic.
//!
//! It carries what they read: schemas, operations and their parameters, and the `x-` extensions.

use serde_json::Value;
use troupe_model::Json;

use crate::protobuf::wire::WireWriter;

pub fn v2_protobuf(document: &Value) -> Vec<u8> {
    let mut out = WireWriter::default();
    texts(&mut out, document, &[(1, "swagger")]);
    out.message(2, |out| texts(out, &document["info"], &[(1, "title"), (2, "version")]));
    out.message(8, |out| named(out, 2, document["paths"].entries(), path_item));
    out.message(9, |out| named(out, 1, document["definitions"].entries(), schema));
    out.0
}

/// Writes members that are a string or a list of strings.
fn texts(out: &mut WireWriter, object: &Value, fields: &[(u32, &str)]) {
    for (number, name) in fields {
        object[name].as_str().into_iter().chain(object[name].texts()).for_each(|text| out.bytes(*number, text));
    }
}

/// Writes a map as gnostic does: a list of names with values.
fn named<'a>(
    out: &mut WireWriter,
    number: u32,
    entries: impl Iterator<Item = (&'a str, &'a Value)>,
    write: fn(&mut WireWriter, &Value),
) {
    for (name, value) in entries {
        out.message(number, |out| {
            out.bytes(1, name);
            out.message(2, |out| write(out, value));
        });
    }
}

/// Writes `value` inside one message for each of `numbers`, if it is an object.
fn inside(out: &mut WireWriter, numbers: &[u32], value: &Value, write: fn(&mut WireWriter, &Value)) {
    match numbers.split_first() {
        _ if !value.is_object() => {}
        Some((number, rest)) => out.message(*number, |out| inside(out, rest, value, write)),
        None => write(out, value),
    }
}

/// Any value travels as YAML, which JSON is.
fn any(out: &mut WireWriter, value: &Value) {
    out.bytes(2, value.to_string());
}

fn extensions(out: &mut WireWriter, number: u32, object: &Value) {
    named(out, number, object.entries().filter(|(name, _)| name.starts_with("x-")), any);
}

fn path_item(out: &mut WireWriter, item: &Value) {
    for (number, method) in [(2, "get"), (3, "put"), (4, "post"), (5, "delete"), (8, "patch")] {
        inside(out, &[number], &item[method], operation);
    }
    item["parameters"].items().iter().for_each(|each| inside(out, &[9, 1], each, parameter));
}

fn operation(out: &mut WireWriter, operation: &Value) {
    texts(out, operation, &[(6, "produces"), (7, "consumes")]);
    operation["parameters"].items().iter().for_each(|each| inside(out, &[8, 1], each, parameter));
    out.message(9, |out| named(out, 1, operation["responses"].entries(), response));
    extensions(out, 13, operation);
}

fn response(out: &mut WireWriter, response: &Value) {
    out.message(1, |out| {
        texts(out, response, &[(1, "description")]);
        inside(out, &[2, 1], &response["schema"], schema);
    });
}

fn parameter(out: &mut WireWriter, parameter: &Value) {
    let required = parameter["required"].flag().into();
    let (place, type_number) = match parameter["in"].text() {
        "query" => (3, 6),
        "path" => (4, 5),
        _ => {
            return out.message(1, |out| {
                texts(out, parameter, &[(2, "name"), (3, "in")]);
                out.varint(4, required);
                inside(out, &[5], &parameter["schema"], schema);
            });
        }
    };
    out.message(2, |out| {
        out.message(place, |out| {
            out.varint(1, required);
            texts(out, parameter, &[(2, "in"), (3, "description"), (4, "name"), (type_number, "type")]);
        });
    });
}

fn schema(out: &mut WireWriter, described: &Value) {
    texts(out, described, &[(1, "$ref"), (2, "format"), (4, "description"), (19, "required")]);
    described["enum"].items().iter().for_each(|choice| out.message(20, |out| any(out, choice)));
    inside(out, &[21, 1], &described["additionalProperties"], schema);
    if described["type"].is_string() {
        out.message(22, |out| texts(out, described, &[(1, "type")]));
    }
    inside(out, &[23, 1], &described["items"], schema);
    inside(out, &[25], &described["properties"], |out, properties| named(out, 1, properties.entries(), schema));
    extensions(out, 31, described);
}
