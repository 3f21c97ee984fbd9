//! Between `autoscaling/v1` and `v2`. What v1 has no field for travels in annotations, as JSON of an older layout.

use serde_json::{Value, json};
use troupe_model::Json;

use super::{DEFAULT_CPU_PERCENT, SOURCES, cpu_metric};
use crate::edit::get;

const METRICS: &str = "autoscaling.alpha.kubernetes.io/metrics";
const CURRENT_METRICS: &str = "autoscaling.alpha.kubernetes.io/current-metrics";
const ANNOTATIONS: [&str; 4] = [
    METRICS,
    CURRENT_METRICS,
    "autoscaling.alpha.kubernetes.io/conditions",
    "autoscaling.alpha.kubernetes.io/behavior",
];
const TARGET_PERCENT: &str = "targetCPUUtilizationPercentage";
const CURRENT_PERCENT: &str = "currentCPUUtilizationPercentage";

/// A field of a metric's source in the older layout, where `*` is `target` or `current`, and its path in v2.
type MovedField = &'static [(&'static str, &'static str)];

fn layout(source: &str) -> MovedField {
    match source {
        "object" => &[
            ("target", "describedObject"),
            ("metricName", "metric.name"),
            ("*Value", "*.value"),
            ("selector", "metric.selector"),
            ("averageValue", "*.averageValue"),
        ],
        "pods" => {
            &[("metricName", "metric.name"), ("*AverageValue", "*.averageValue"), ("selector", "metric.selector")]
        }
        "external" => &[
            ("metricName", "metric.name"),
            ("metricSelector", "metric.selector"),
            ("*Value", "*.value"),
            ("*AverageValue", "*.averageValue"),
        ],
        _ => &[
            ("name", "name"),
            ("*AverageUtilization", "*.averageUtilization"),
            ("*AverageValue", "*.averageValue"),
            ("container", "container"),
        ],
    }
}

/// Amounts that the older layout writes even when they are unset.
fn is_always_written(source: &str, name: &str) -> bool {
    matches!(
        (source, name),
        ("object", "targetValue" | "currentValue")
            | ("external", "currentValue")
            | ("pods", "targetAverageValue" | "currentAverageValue")
            | ("resource" | "containerResource", "currentAverageValue")
    )
}

/// A JSON object with its members in the order given, since clients compare annotations as text.
fn ordered<N: AsRef<str>>(members: impl IntoIterator<Item = (N, String)>) -> String {
    let members: Vec<String> =
        members.into_iter().map(|(name, json)| format!("\"{}\":{json}", name.as_ref())).collect();
    format!("{{{}}}", members.join(","))
}

fn in_order(object: &Value, names: &[&str]) -> String {
    ordered(names.iter().filter_map(|name| Some((name, object.get(name)?.to_string()))))
}

fn listed(items: impl Iterator<Item = String>) -> Option<String> {
    let items: Vec<String> = items.collect();
    (!items.is_empty()).then(|| format!("[{}]", items.join(",")))
}

fn write_metric(metric: &Value, side: &str) -> String {
    let sources = SOURCES.iter().filter_map(|(_, source)| {
        let newer = metric.get(source)?;
        let members = layout(source).iter().filter_map(|(name, path)| {
            let name = name.replace('*', side);
            let json = match get(newer, &path.replace('*', side)) {
                Value::Null => is_always_written(source, &name).then(|| json!("0").to_string())?,
                nested @ Value::Object(_) => {
                    in_order(nested, &["kind", "name", "apiVersion", "matchLabels", "matchExpressions"])
                }
                value => value.to_string(),
            };
            Some((name, json))
        });
        Some((*source, ordered(members)))
    });
    ordered([("type", metric["type"].to_string())].into_iter().chain(sources))
}

fn read_metric(older: &Value, side: &str) -> Value {
    let mut metric = json!({"type": older["type"].text()});
    for (_, source) in SOURCES.iter().filter(|(_, source)| older[source].is_object()) {
        let newer = metric.slot(source);
        for (name, path) in layout(source) {
            if let Some(value) = older[source].get(name.replace('*', side)) {
                *path.replace('*', side).split('.').fold(&mut *newer, |place, step| place.slot(step)) = value.clone();
            }
        }
        if side == "target" {
            let sorts = [("averageUtilization", "Utilization"), ("averageValue", "AverageValue")];
            let sort = sorts.iter().find(|(field, _)| !newer[side][field].is_null()).map_or("Value", |(_, sort)| sort);
            newer.slot(side).set("type", sort);
        }
    }
    metric
}

const DIRECTIONS: [(&str, &str); 2] = [("ScaleUp", "scaleUp"), ("ScaleDown", "scaleDown")];
const SETTINGS: [(&str, &str); 2] =
    [("StabilizationWindowSeconds", "stabilizationWindowSeconds"), ("SelectPolicy", "selectPolicy")];
const POLICY: [(&str, &str); 3] = [("Type", "type"), ("Value", "value"), ("PeriodSeconds", "periodSeconds")];

fn write_behavior(behavior: &Value) -> String {
    ordered(DIRECTIONS.map(|(older, newer)| {
        let rules = &behavior[newer];
        let policies = rules["policies"]
            .items()
            .iter()
            .map(|policy| ordered(POLICY.map(|(older, newer)| (older, policy[newer].to_string()))));
        let rest = [("Policies", listed(policies).unwrap_or("null".into())), ("Tolerance", "null".into())];
        (older, ordered(SETTINGS.map(|(older, newer)| (older, rules[newer].to_string())).into_iter().chain(rest)))
    }))
}

fn read_behavior(behavior: &Value) -> Value {
    let pick = |object: &Value, names: &[(&str, &str)]| -> Value {
        names
            .iter()
            .filter_map(|(older, newer)| {
                Some((*newer, object.get(older).or(object.get(newer)).filter(|it| !it.is_null())?.clone()))
            })
            .collect()
    };
    let mut behavior = pick(behavior, &DIRECTIONS);
    for rules in behavior.as_object_mut().into_iter().flat_map(|directions| directions.values_mut()) {
        let policies = pick(rules, &[("Policies", "policies")]);
        *rules = pick(rules, &SETTINGS);
        policies["policies"].items().iter().for_each(|policy| rules.push("policies", pick(policy, &POLICY)));
    }
    behavior
}

/// Removes the annotations that stand for fields, and returns what they held.
pub fn take_annotations(autoscaler: &mut Value) -> [Value; 4] {
    let metadata = autoscaler.slot("metadata");
    let mut annotations = metadata.remove("annotations");
    let taken = ANNOTATIONS.map(|key| serde_json::from_str(annotations.remove(key).text()).unwrap_or_default());
    if annotations.entries().next().is_some() {
        metadata.set("annotations", annotations);
    }
    taken
}

fn cpu_percent(metric: &Value, side: &str) -> Option<i64> {
    metric["resource"][side]["averageUtilization"].as_i64().filter(|_| metric["resource"]["name"] == "cpu")
}

fn current_cpu(percent: i64) -> Value {
    json!({"type": "Resource", "resource": {"name": "cpu", "current": {"averageUtilization": percent}}})
}

/// Adds to a v1 object what it would show once stored, so that its writer owns that too: the default target, and the
/// annotation that repeats the current CPU use.
pub fn fill_implied(autoscaler: &mut Value) {
    if autoscaler["metadata"]["annotations"][METRICS].is_null() {
        autoscaler.slot("spec").set_default(TARGET_PERCENT, DEFAULT_CPU_PERCENT);
    }
    if let Some(percent) = autoscaler["status"][CURRENT_PERCENT].as_i64() {
        let metrics = listed([write_metric(&current_cpu(percent), "current")].into_iter());
        autoscaler.slot("metadata").slot("annotations").set_default(CURRENT_METRICS, metrics);
    }
}

pub fn to_stored(autoscaler: &mut Value) {
    let [metrics, current, conditions, behavior] = take_annotations(autoscaler);
    let spec = autoscaler.slot("spec");
    metrics.items().iter().for_each(|metric| spec.push("metrics", read_metric(metric, "target")));
    let percent = spec.remove(TARGET_PERCENT).as_i64().or(spec["metrics"].is_null().then_some(DEFAULT_CPU_PERCENT));
    percent.into_iter().for_each(|percent| spec.push("metrics", cpu_metric(percent)));
    spec.set("behavior", Some(read_behavior(&behavior)).filter(|behavior| *behavior != json!({})));
    let status = autoscaler.slot("status");
    let percent = status.remove(CURRENT_PERCENT).as_i64();
    *status.slot("currentMetrics") = match current.as_array() {
        Some(current) => current.iter().map(|metric| read_metric(metric, "current")).collect(),
        None => percent.map(|percent| json!([current_cpu(percent)])).into(),
    };
    status.set("conditions", conditions.as_array().cloned());
    if status["currentReplicas"] == 0 {
        status.remove("currentReplicas");
    }
    autoscaler.set("apiVersion", "autoscaling/v2");
    super::defaults(autoscaler);
}

pub fn from_stored(autoscaler: &mut Value) {
    let spec = autoscaler.slot("spec");
    let metrics = spec.remove("metrics");
    let behavior = spec.remove("behavior");
    spec.set(TARGET_PERCENT, metrics.items().iter().find_map(|metric| cpu_percent(metric, "target")));
    let status = autoscaler.slot("status");
    let current = status.remove("currentMetrics");
    let conditions = status.remove("conditions");
    status.set(CURRENT_PERCENT, current.items().iter().rev().find_map(|metric| cpu_percent(metric, "current")));
    status.set_default("currentReplicas", 0);
    let others = metrics.items().iter().filter(|metric| cpu_percent(metric, "target").is_none());
    let texts = [
        listed(others.map(|metric| write_metric(metric, "target"))),
        listed(current.items().iter().map(|metric| write_metric(metric, "current"))),
        listed(
            conditions
                .items()
                .iter()
                .map(|it| in_order(it, &["type", "status", "lastTransitionTime", "reason", "message"])),
        ),
        behavior.is_object().then(|| write_behavior(&behavior)),
    ];
    for (key, text) in ANNOTATIONS.into_iter().zip(texts).filter(|(_, text)| text.is_some()) {
        autoscaler.slot("metadata").slot("annotations").set(key, text);
    }
    autoscaler.set("apiVersion", "autoscaling/v1");
}
