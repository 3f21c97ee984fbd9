//! The forms that a client can ask for: whole objects, their metadata or a table, as JSON, YAML or protobuf.
//!
//! Whole objects and metadata as JSON are copied from the stored text. Every other encoding is made from that JSON.

use std::io::Write;
use std::sync::Arc;

use serde_json::{Value, json};
use troupe_model::object::Part;
use troupe_model::{Json, Object, Status, Timestamp};
use troupe_schema::body;

use super::table;
use crate::api::Api;
use troupe_pipeline::registry::Served;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct View {
    pub form: Presentation,
    pub encoding: Encoding,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Presentation {
    #[default]
    Whole,
    /// With the `apiVersion` to answer in.
    Metadata(&'static str),
    Table(&'static str, RowObject),
}

/// What each row of a table carries beside its cells.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RowObject {
    None,
    Metadata,
    Whole,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Encoding {
    #[default]
    Json,
    Yaml,
    Protobuf,
}

pub enum Item {
    Object(Arc<Object>),
    /// A table's row, and the revision of its object.
    Row(Value, String),
}

impl Encoding {
    pub fn media_type(self) -> &'static str {
        match self {
            Self::Json => "application/json",
            Self::Yaml => "application/yaml",
            Self::Protobuf => "application/vnd.kubernetes.protobuf",
        }
    }

    pub fn encode(self, value: &Value) -> Result<Vec<u8>, Status> {
        match self {
            Self::Json => serde_json::to_vec(value).map_err(Status::internal),
            Self::Yaml => body::to_yaml(value).map(String::into_bytes),
            Self::Protobuf => body::to_protobuf(value).ok_or_else(|| {
                Status::new(
                    406,
                    "NotAcceptable",
                    format_args!("{} has no protobuf form; accept application/json", value["kind"]),
                )
            }),
        }
    }

    pub fn transcode(self, json: Vec<u8>) -> Result<Vec<u8>, Status> {
        if self == Self::Json {
            Ok(json)
        } else {
            self.encode(&serde_json::from_slice(&json).map_err(Status::internal)?)
        }
    }
}

pub(super) fn metadata_only(api_version: &str, metadata: Value) -> Value {
    json!({"apiVersion": api_version, "kind": "PartialObjectMetadata", "metadata": metadata})
}

impl View {
    /// Stored objects, made ready to be written in this view.
    pub async fn items(self, api: &Api, served: &Served, objects: Vec<Arc<Object>>) -> Result<Vec<Item>, Status> {
        let Presentation::Table(api_version, carried) = self.form else {
            let objects = match self.form {
                Presentation::Metadata(_) => served.present_metadata(api, objects).await?,
                _ => served.present(api, objects).await?,
            };
            return Ok(objects.into_iter().map(Item::Object).collect());
        };
        let now = Timestamp::now();
        let mut rows = Vec::with_capacity(objects.len());
        for objects in objects.chunks(500) {
            for object in served.load_all(api, objects).await? {
                let revision = object["metadata"]["resourceVersion"].text().to_owned();
                rows.push(Item::Row(table::row(served, object, api_version, carried, now)?, revision));
            }
        }
        Ok(rows)
    }

    /// An object in the requested version, or a Scale, in this view. Reviews and Statuses have no other form.
    pub fn reshape(self, served: &Served, mut body: Value) -> Result<Value, Status> {
        match self.form {
            _ if body["kind"] == "Status" || !served.kind.is_stored() => Ok(body),
            Presentation::Whole => Ok(body),
            Presentation::Metadata(api_version) => Ok(metadata_only(api_version, body.remove("metadata"))),
            Presentation::Table(api_version, carried) => table::of_one(served, body, api_version, carried),
        }
    }

    /// An object with nothing but `metadata`, as a bookmark has it.
    pub fn blank(self, served: &Served, metadata: Value) -> Value {
        match self.form {
            Presentation::Whole => {
                let mut blank =
                    json!({"apiVersion": served.kind.api_version, "kind": served.kind.name, "metadata": metadata});
                // It only adds the fields that are always present.
                let _ = served.schema.normalize(&mut blank);
                blank
            }
            Presentation::Metadata(api_version) => metadata_only(api_version, metadata),
            Presentation::Table(api_version, _) => {
                json!({"apiVersion": api_version, "kind": "Table", "metadata": metadata, "rows": []})
            }
        }
    }

    /// Appends one item as a JSON document of its own. In a watch only the `first` table names its columns.
    pub fn write_single(self, served: &Served, item: &Item, first: bool, out: &mut Vec<u8>) -> Result<(), Status> {
        match (self.form, item) {
            (Presentation::Table(api_version, _), Item::Row(row, revision)) => {
                let table = table::single(api_version, revision, first.then(|| table::columns(served)), row);
                serde_json::to_writer(out, &table).map_err(Status::internal)
            }
            _ => self.write_item(item, Part::Whole, out),
        }
    }

    pub(super) fn write_item(self, item: &Item, part: Part, out: &mut Vec<u8>) -> Result<(), Status> {
        match (self.form, item) {
            (_, Item::Row(row, _)) => serde_json::to_writer(out, row).map_err(Status::internal)?,
            (Presentation::Metadata(api_version), Item::Object(object)) => {
                write!(out, r#"{{"apiVersion":"{api_version}","kind":"PartialObjectMetadata","metadata":"#)
                    .map_err(Status::internal)?;
                object.write_json(Part::Metadata, out)?;
                out.push(b'}');
            }
            (_, Item::Object(object)) => object.write_json(part, out)?,
        }
        Ok(())
    }

    /// Appends one event of a watch, whose object `write` gives as JSON.
    pub fn write_event(
        self,
        seen_as: &str,
        out: &mut Vec<u8>,
        write: impl FnOnce(&mut Vec<u8>) -> Result<(), Status>,
    ) -> Result<(), Status> {
        if self.encoding != Encoding::Protobuf {
            write!(out, r#"{{"type":"{seen_as}","object":"#).map_err(Status::internal)?;
            write(out)?;
            out.extend_from_slice(b"}\n");
            return Ok(());
        }
        // A WatchEvent has the type as field 1, and as field 2 a message whose field 1 is the object.
        let mut json = Vec::new();
        let mut raw = Vec::new();
        let mut delta = Vec::new();
        write(&mut json)?;
        prost::encoding::bytes::encode(1, &self.encoding.transcode(json)?, &mut raw);
        prost::encoding::string::encode(1, &seen_as.to_owned(), &mut delta);
        prost::encoding::bytes::encode(2, &raw, &mut delta);
        out.extend_from_slice(&u32::try_from(delta.len()).map_err(Status::internal)?.to_be_bytes());
        out.extend_from_slice(&delta);
        Ok(())
    }
}
