//! The Table form, from which `kubectl get` prints.

use serde_json::{Value, json};
use troupe_model::{Json, Status, Timestamp};

use super::view::{RowObject, metadata_only};
use troupe_pipeline::registry::Served;

fn column(name: &str, kind: &str, format: &str, description: &str, priority: i32) -> Value {
    json!({"name": name, "type": kind, "format": format, "description": description, "priority": priority})
}

pub fn columns(served: &Served) -> Value {
    match &served.custom {
        Some(custom) => custom.columns.iter().map(|column| column.definition.clone()).collect(),
        None => (served.declaration.columns.iter())
            .map(|of| column(of.name, of.kind, of.format, of.description, of.priority))
            .collect(),
    }
}

/// The row of an object that is in the working version.
pub fn row(
    served: &Served,
    mut object: Value,
    api_version: &str,
    carried: RowObject,
    now: Timestamp,
) -> Result<Value, Status> {
    let cells = match &served.custom {
        Some(custom) => custom.columns.iter().map(|column| column.cell(&object, now)).collect(),
        None => served.declaration.cells(&object, now),
    };
    let conditions = served.declaration.row_conditions(&object);
    if carried == RowObject::Whole {
        served.to_requested(&mut object)?;
    }
    let mut row = carrying(cells, object, api_version, carried);
    row.set("conditions", conditions);
    Ok(row)
}

fn carrying(cells: Vec<Value>, mut object: Value, api_version: &str, carried: RowObject) -> Value {
    let object = match carried {
        RowObject::None => Value::Null,
        RowObject::Metadata => metadata_only(api_version, object.remove("metadata")),
        RowObject::Whole => object,
    };
    [("cells", cells.into()), ("object", object)].into_iter().collect()
}

pub fn single(api_version: &str, revision: &str, columns: Option<Value>, row: &Value) -> Value {
    json!({
        "apiVersion": api_version, "kind": "Table", "metadata": {"resourceVersion": revision},
        "columnDefinitions": columns, "rows": [row],
    })
}

/// The table of what a write answers with: an object in the requested version, or its Scale.
pub fn of_one(served: &Served, mut body: Value, api_version: &str, carried: RowObject) -> Result<Value, Status> {
    let revision = body["metadata"]["resourceVersion"].text().to_owned();
    let now = Timestamp::now();
    let (columns, row) = if body["kind"] == *served.kind.name {
        served.to_working(&mut body)?;
        (columns(served), row(served, body, api_version, carried, now)?)
    } else if body["kind"] == "Scale" {
        let columns = json!([
            column("Name", "string", "", "The object's name.", 0),
            column("Desired", "integer", "", "Replicas wanted.", 0),
            column("Available", "integer", "", "Replicas that exist.", 0),
            column("Age", "string", "", "Time since it was created.", 0),
        ]);
        let counts = ["spec", "status"].map(|side| body[side]["replicas"].integer().into());
        let age = troupe_kinds::age(body["metadata"]["creationTimestamp"].text().parse().unwrap_or(now), now);
        let cells = [body["metadata"]["name"].clone()].into_iter().chain(counts).chain([age.into()]).collect();
        (columns, carrying(cells, body, api_version, carried))
    } else {
        return Ok(body);
    };
    Ok(single(api_version, &revision, Some(columns), &row))
}
