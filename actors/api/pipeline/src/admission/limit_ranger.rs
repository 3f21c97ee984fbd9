//! LimitRanges: default requests and limits for containers, and bounds for containers, pods and PVCs.

use k8s_openapi::api::core::v1::{LimitRange, PersistentVolumeClaim};
use serde_json::Value;
use troupe_model::kinds::Subresource;
use troupe_model::pod::Pod;
use troupe_model::{Json, Quantity, Status, Typed, quota};

use super::{Attributes, forbid_all};
use crate::attempt::Attempt;

const MAX_DEFAULTS: usize = 10_000;

/// The `limits` of every LimitRange in the namespace.
fn limits(attempt: &Attempt) -> Vec<Value> {
    let ranges = attempt.cluster.all::<LimitRange>(Some(&attempt.key.namespace));
    ranges.flat_map(|range| range.field(&["spec", "limits"]).items().to_vec()).collect()
}

pub fn set_defaults(attempt: &mut Attempt, change: &Attributes, pod: &mut Value) -> Result<(), Status> {
    if change.creates::<Pod>() {
        let limits = limits(attempt);
        let defaults =
            limits.iter().flat_map(|it| it["default"].entries().chain(it["defaultRequest"].entries())).count();
        let containers = pod["spec"]["containers"].items().len() + pod["spec"]["initContainers"].items().len();
        if defaults * containers > MAX_DEFAULTS {
            return Err(attempt.forbid(format_args!("LimitRanges may give one pod {MAX_DEFAULTS} defaults")));
        }
        apply_defaults(&limits, pod);
    }
    Ok(())
}

fn apply_defaults(limits: &[Value], pod: &mut Value) {
    let mut notes = Vec::new();
    for (list, called) in [("containers", "container"), ("initContainers", "init container")] {
        for container in pod.slot("spec").items_mut(list) {
            for (defaults, side, word) in [("defaultRequest", "requests", "request"), ("default", "limits", "limit")] {
                let mut filled = Vec::new();
                for (name, amount) in limits
                    .iter()
                    .filter(|limit| limit["type"] == "Container")
                    .flat_map(|limit| limit[defaults].entries())
                {
                    if container["resources"][side][name].is_null() {
                        container.slot("resources").slot(side).set(name, amount.clone());
                        filled.push(name);
                    }
                }
                if !filled.is_empty() {
                    filled.sort_unstable();
                    notes.push(format!("{} {word} for {called} {}", filled.join(", "), container["name"].text()));
                }
            }
        }
    }
    if !notes.is_empty() {
        let note = format!("LimitRanger plugin set: {}", notes.join("; "));
        pod.slot("metadata").slot("annotations").set("kubernetes.io/limit-ranger", note);
    }
}

pub fn enforce(attempt: &mut Attempt, change: &Attributes, object: &Value) -> Result<(), Status> {
    let is_pod = change.creates::<Pod>() || change.subresource == Some(Subresource::Resize);
    let is_pvc = change.writes::<PersistentVolumeClaim>() && object["metadata"]["deletionTimestamp"].is_null();
    if !is_pod && !is_pvc {
        return Ok(());
    }
    let amount =
        |resources: &Value, side: &str, name: &str| resources[side][name].as_str().and_then(|text| text.parse().ok());
    let spec = &object["spec"];
    let mut faults = Vec::new();
    for limit in limits(attempt) {
        match limit["type"].text() {
            "Container" if is_pod => {
                for container in spec["containers"].items().iter().chain(spec["initContainers"].items()) {
                    check(&limit, &mut faults, |side, name| amount(&container["resources"], side, name));
                }
            }
            "Pod" if is_pod => {
                let total = quota::usage(&Pod::RESOURCE, object, attempt.now);
                check(&limit, &mut faults, |side, name| total.get(&format!("{side}.{name}")).copied());
            }
            "PersistentVolumeClaim" if is_pvc => {
                check(&limit, &mut faults, |side, name| {
                    amount(&spec["resources"], side, name).filter(|_| side == "requests")
                });
            }
            _ => {}
        }
    }
    forbid_all(attempt, &faults)
}

/// Adds what is wrong with the amounts that `used` gives for `requests` or `limits` and a resource's name.
fn check(limit: &Value, faults: &mut Vec<String>, used: impl Fn(&str, &str) -> Option<Quantity>) {
    let per = limit["type"].text();
    // A minimum is first of all on the request. A maximum is on the limit, but for a PVC, which has none.
    let request = ("requests", "request");
    let cap = ("limits", "limit");
    let for_maximum = if per == "PersistentVolumeClaim" { [request, cap] } else { [cap, request] };
    for (field, bound_is, sides) in [("min", "minimum", [request, cap]), ("max", "maximum", for_maximum)] {
        for (name, bound) in quota::amounts(&limit[field]) {
            let rule = format!("{bound_is} {name} usage per {per} is {bound}");
            let beyond = |amount: &Quantity| if field == "min" { *amount < bound } else { *amount > bound };
            let broken = sides.iter().find_map(|(side, word)| Some((word, used(side, &name).filter(beyond)?)));
            match (used(sides[0].0, &name), broken) {
                (None, _) => faults.push(format!("{rule}.  No {} is specified", sides[0].1)),
                (_, Some((word, amount))) => faults.push(format!("{rule}, but {word} is {amount}")),
                _ => {}
            }
        }
    }
    for (name, most) in quota::amounts(&limit["maxLimitRequestRatio"]) {
        let rule = format!("{name} max limit to request ratio per {per} is {most}, but");
        match ["requests", "limits"]
            .map(|side| used(side, &name).filter(|amount| !amount.is_zero()).map(Quantity::as_f64))
        {
            [None, _] => faults.push(format!("{rule} no request is specified or request is 0")),
            [_, None] => faults.push(format!("{rule} no limit is specified or limit is 0")),
            [Some(request), Some(cap)] if cap / request > most.as_f64() => {
                faults.push(format!("{rule} provided ratio is {:.6}", cap / request))
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn defaults_fill_only_what_is_missing() {
        let limits = [json!({"type": "Container", "default": {"cpu": "1", "memory": "1Gi"}})];
        let mut pod = json!({"spec": {"containers": [{"name": "a", "resources": {"limits": {"cpu": "2"}}}]}});
        apply_defaults(&limits, &mut pod);
        assert_eq!(pod["spec"]["containers"][0]["resources"], json!({"limits": {"cpu": "2", "memory": "1Gi"}}));
        assert_eq!(
            pod["metadata"]["annotations"]["kubernetes.io/limit-ranger"],
            "LimitRanger plugin set: memory limit for container a"
        );
    }

    #[test]
    fn each_broken_bound_is_named() {
        let limit = json!({"type": "Container", "min": {"cpu": "100m"}, "max": {"cpu": "1"}, "maxLimitRequestRatio": {"cpu": "2"}});
        let cases: [(_, _, &[&str]); 4] = [
            ("500m", "1", &[]),
            ("50m", "100m", &["is 100m, but request is 50m"]),
            ("500m", "2", &["is 1, but limit is 2", "provided ratio is 4.000000"]),
            ("500m", "", &["No limit is specified", "limit is 0"]),
        ];
        for (request, cap, expected) in cases {
            let mut faults = Vec::new();
            check(&limit, &mut faults, |side, _| if side == "requests" { request } else { cap }.parse().ok());
            assert!(
                faults.len() == expected.len() && faults.iter().zip(expected).all(|(fault, end)| fault.ends_with(end)),
                "{faults:?}"
            );
        }
    }
}
