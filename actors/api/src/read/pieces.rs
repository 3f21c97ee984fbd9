//! A list as its client gets it, piece by piece. Objects are unsealed, converted and encoded only as they are sent.

use std::sync::Arc;
use std::vec;

use bytes::Bytes;
use serde_json::{Value, json};
use troupe_model::object::Part;
use troupe_model::{Json, Object, Status};
use troupe_pipeline::registry::Served;
use troupe_schema::{body, protobuf};

use super::list::Page;
use super::table;
use super::view::{Encoding, Presentation, View};
use crate::api::Api;

/// A piece ends with the object whose stored text takes it past this size.
const PIECE_BYTES: usize = 128 << 10;

pub struct ListPieces {
    api: Arc<Api>,
    served: Arc<Served>,
    view: View,
    /// The list without its items.
    head: Value,
    field: &'static str,
    part: Part,
    rest: vec::IntoIter<Arc<Object>>,
    has_begun: bool,
}

impl ListPieces {
    pub fn new(api: Arc<Api>, served: Arc<Served>, view: View, Page { objects, mut metadata }: Page) -> Self {
        let (mut head, field) = match view.form {
            Presentation::Whole => {
                (json!({"apiVersion": served.kind.api_version, "kind": served.kind.list_name}), "items")
            }
            Presentation::Metadata(version) => {
                (json!({"apiVersion": version, "kind": "PartialObjectMetadataList"}), "items")
            }
            Presentation::Table(version, _) => {
                (json!({"apiVersion": version, "kind": "Table", "columnDefinitions": table::columns(&served)}), "rows")
            }
        };
        if served.custom.is_some() && view.form == Presentation::Whole {
            metadata.set_default("continue", "");
        }
        head.set("metadata", metadata);
        let part = if served.custom.is_some() { Part::Whole } else { Part::ListItem };
        Self { api, served, view, head, field, part, rest: objects.into_iter(), has_begun: false }
    }

    pub fn is_done(&self) -> bool {
        self.has_begun && self.rest.len() == 0
    }

    /// The length of the whole list, if that is known before it begins. It spares a client a growing buffer.
    pub fn length(&self) -> Option<usize> {
        let objects = self.rest.as_slice();
        if self.view != View::default() || objects.is_empty() || !self.served.are_verbatim(objects) {
            return None;
        }
        let items = objects.iter().map(|object| object.json_length(self.part).ok()).sum::<Option<usize>>()?;
        Some(self.json_opening().len() + items + objects.len() - 1 + JSON_CLOSING.len())
    }

    /// Call it until [`Self::is_done`].
    pub async fn next(&mut self) -> Result<Bytes, Status> {
        let is_first = !std::mem::replace(&mut self.has_begun, true);
        if self.rest.len() == 0 {
            return self.empty().map(Bytes::from);
        }
        Ok(match self.view.encoding {
            Encoding::Json => {
                let mut piece = if is_first { self.json_opening().into_bytes() } else { vec![b','] };
                self.write_items(&mut piece).await?;
                piece.extend_from_slice(if self.is_done() { JSON_CLOSING.as_bytes() } else { &[] });
                piece
            }
            Encoding::Yaml => {
                let opening = is_first.then(|| body::to_yaml(&self.head)).transpose()?;
                let opening = opening.map(|head| format!("{head}{}:\n", self.field)).unwrap_or_default();
                (opening + &body::to_yaml(&self.items().await?)?).into_bytes()
            }
            // Its length comes first, so it is one piece. Only the items of one step are ever held decoded.
            Encoding::Protobuf => {
                let mut parts = vec![self.view.encoding.encode(&self.head)?];
                while !self.is_done() {
                    let items = self.items().await?;
                    let part =
                        json!({"apiVersion": self.head["apiVersion"], "kind": self.head["kind"], self.field: items});
                    parts.push(self.view.encoding.encode(&part)?);
                    tokio::task::yield_now().await;
                }
                protobuf::merge(&parts)?
            }
        }
        .into())
    }

    fn json_opening(&self) -> String {
        let head = self.head.to_string();
        format!(r#"{},"{}":["#, &head[..head.len() - 1], self.field)
    }

    fn empty(&self) -> Result<Vec<u8>, Status> {
        // kube-apiserver writes no metadata as null, and no objects as an empty list.
        let items = if matches!(self.view.form, Presentation::Metadata(_)) { "null" } else { "[]" };
        self.view.encoding.transcode(format!("{}{items}}}\n", self.json_opening().trim_end_matches('[')).into_bytes())
    }

    /// Appends the next items as JSON, with commas between them.
    async fn write_items(&mut self, out: &mut Vec<u8>) -> Result<(), Status> {
        let mut objects = Vec::new();
        let mut bytes = 0;
        while let Some(object) = (bytes < PIECE_BYTES).then(|| self.rest.next()).flatten() {
            bytes += object.body().len();
            objects.push(object);
        }
        if self.view.form == Presentation::Whole {
            out.reserve(bytes + bytes / 16);
        }
        for item in self.view.items(&self.api, &self.served, objects).await? {
            self.view.write_item(&item, self.part, out)?;
            out.push(b',');
        }
        out.pop();
        Ok(())
    }

    async fn items(&mut self) -> Result<Value, Status> {
        let mut json = vec![b'['];
        self.write_items(&mut json).await?;
        json.push(b']');
        serde_json::from_slice(&json).map_err(Status::internal)
    }
}

const JSON_CLOSING: &str = "]}\n";
