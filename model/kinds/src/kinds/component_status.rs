//! ComponentStatuses, which are only ever read.

use k8s_openapi::api::core::v1::ComponentStatus;
use serde_json::Value;
use troupe_model::Json;

use crate::table::{Column, NAME};
use crate::{Declaration, Names};

pub static COMPONENT_STATUS: Declaration = Declaration {
    names: Names::of::<ComponentStatus>().only(&["get", "list"]).short(&["cs"]),
    deprecation: Some("v1 ComponentStatus is deprecated in v1.19+"),
    columns: &[
        NAME,
        Column::new("Status", "Whether the component is well.", status),
        Column::new("Message", "What its health check said.", |component| health(component)["message"].text().into()),
        Column::new("Error", "Why its health check failed.", |component| health(component)["error"].text().into()),
    ],
    ..Declaration::PLAIN
};

fn health(component: &Value) -> &Value {
    component["conditions"].items().iter().find(|condition| condition["type"] == "Healthy").unwrap_or(&Value::Null)
}

fn status(component: &Value) -> Value {
    health(component)["status"]
        .as_str()
        .map_or("Unknown", |status| if status == "True" { "Healthy" } else { "Unhealthy" })
        .into()
}
