//! ComponentStatuses, which are only ever read.

use serde_json::Value;
use troupe_model::Json;

use crate::Rules;
use crate::table::{Column, NAME};

pub static RULES: Rules = Rules {
    columns: &[
        NAME,
        Column::new("Status", "Whether the component is well.", status),
        Column::new("Message", "What its health check said.", |component| health(component)["message"].text().into()),
        Column::new("Error", "Why its health check failed.", |component| health(component)["error"].text().into()),
    ],
    ..Rules::PLAIN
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
