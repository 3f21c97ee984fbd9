//! The columns of `kubectl get hpa`.

use serde_json::Value;
use troupe_model::Json;

use super::SOURCES;
use crate::table::{AGE, Column, NAME, NONE, UNKNOWN, UNSET, or, plain};

const MAX_SHOWN: usize = 2;

pub const COLUMNS: &[Column] = &[
    NAME,
    Column::new("Reference", "What it scales.", |autoscaler| {
        let target = &autoscaler["spec"]["scaleTargetRef"];
        format!("{}/{}", target["kind"].text(), target["name"].text()).into()
    }),
    Column::new("Targets", "Each metric's value, and the value aimed at.", targets),
    Column::new("MinPods", "The fewest replicas.", |autoscaler| or(&plain(&autoscaler["spec"]["minReplicas"]), UNSET)),
    Column::number("MaxPods", "The most replicas.", "spec.maxReplicas").untyped(),
    Column::number("Replicas", "The replicas that there are.", "status.currentReplicas").untyped(),
    AGE,
];

fn targets(autoscaler: &Value) -> Value {
    let metrics = autoscaler["spec"]["metrics"].items();
    let shown = metrics.iter().take(MAX_SHOWN).enumerate();
    let shown: Vec<String> =
        shown.map(|(index, metric)| target(metric, &autoscaler["status"]["currentMetrics"][index])).collect();
    match metrics.len() - shown.len() {
        0 => or(&shown.join(", "), NONE),
        more => format!("{} + {more} more...", shown.join(", ")).into(),
    }
}

fn target(metric: &Value, status: &Value) -> String {
    let Some((_, name)) = SOURCES.iter().find(|(sort, _)| metric["type"] == *sort) else {
        return "<unknown type>".into();
    };
    let source = &metric[name];
    let resource = metric[name]["name"].as_str();
    let averaged = !source["target"]["averageValue"].is_null();
    let (field, unit) = match resource {
        _ if averaged => ("averageValue", ""),
        Some(_) => ("averageUtilization", "%"),
        None => ("value", ""),
    };
    let show = |amounts: &Value, absent: &str| amounts.get(field).map_or(absent.into(), |amount| plain(amount) + unit);
    let ratio = format!("{}/{}", show(&status[name]["current"], UNKNOWN), show(&source["target"], "<auto>"));
    match resource {
        Some(resource) => format!("{resource}: {ratio}"),
        None if averaged && *name != "pods" => ratio + " (avg)",
        None => ratio,
    }
}
