//! What a pod and its containers ask for, and the class of service that follows from it.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::PodSpec;
use serde::Deserialize;
use serde_json::{Value, json};
use troupe_model::Json;
use troupe_model::field_error::Problem;
use troupe_model::names::dns_label;
use troupe_model::pod::{Amounts, limits, qos_class, requests};

use crate::check::Field;
use crate::check::resources::{HUGE_PAGES, can_overcommit, container_requirements, requirements, resource_name};
use crate::edit::{each, fill_entries, quantity};

fn is_pod_level(name: &str) -> bool {
    matches!(name, "cpu" | "memory") || name.starts_with(HUGE_PAGES)
}

fn typed(spec: &Value) -> PodSpec {
    PodSpec::deserialize(spec).unwrap_or_default()
}

/// The most that a pod's containers need at once, by their `requests` or their `limits`.
fn total(spec: &Value, side: &str) -> Amounts {
    let containers = PodSpec { resources: None, overhead: None, ..typed(spec) };
    if side == "limits" { limits(&containers) } else { requests(&containers) }
}

/// In a Pod, though not in a template, a request that is left out follows from the limit.
pub fn default_requests(spec: &mut Value) {
    for path in ["containers.resources", "initContainers.resources"] {
        each(spec, path, |resources| {
            if resources["limits"].entries().any(|(name, _)| resources["requests"][name].is_null()) {
                fill_entries(resources, "requests", &resources["limits"].clone());
            }
        });
    }
    if spec["resources"]["limits"].is_null() && spec["resources"]["requests"].is_null() {
        return;
    }
    let totals = |side: &str, wanted: &dyn Fn(&str) -> bool| -> Value {
        let amounts = total(spec, side).into_iter().filter(|(name, _)| is_pod_level(name) && wanted(name));
        amounts.map(|(name, amount)| (name, amount.to_string())).collect()
    };
    let huge_pages = totals("limits", &|name| !can_overcommit(name) && spec["resources"]["requests"][name].is_null());
    let requested = totals("requests", &can_overcommit);
    let resources = spec.slot("resources");
    fill_entries(resources, "limits", &huge_pages);
    if !resources["limits"].is_null() {
        let limits = resources["limits"].entries().filter(|(name, _)| is_pod_level(name));
        let limits: Value = limits.map(|(name, amount)| (name, amount.clone())).collect();
        fill_entries(resources, "requests", &requested);
        fill_entries(resources, "requests", &limits);
    }
}

pub fn quality_of_service(spec: &Value) -> &'static str {
    qos_class(&typed(spec)).name()
}

pub fn validate_container(resources: Field, pod_claims: &BTreeSet<&str>) {
    container_requirements(resources);
    let mut whole = BTreeSet::new();
    let mut parts = BTreeSet::new();
    resources.at("claims").each(|claim| {
        let name = claim.value["name"].text();
        let request = claim.value["request"].text();
        let named = claim.inline("name").or_missing("");
        claim.filled("request").is(dns_label);
        let has_parts = parts.range((name, "")..).next().is_some_and(|(other, _)| *other == name);
        if whole.contains(name) || request.is_empty() && has_parts {
            named.duplicate_if(true);
        } else if request.is_empty() {
            whole.insert(name);
        } else if !parts.insert((name, request)) {
            named.holding(&json!(format!("{name}/{request}"))).duplicate_if(true);
        }
        named.when(!pod_claims.contains(name)).then(|named| {
            let known = pod_claims.iter().take(32).copied().collect::<Vec<_>>().join(", ");
            let list = if known.is_empty() { " which is empty".into() } else { format!(": {known}") };
            named.problem(Problem::NotFound, format_args!("must be one of the names in pod.spec.resourceClaims{list}"));
        });
    });
}

/// `spec.resources`, which must cover what the containers ask for.
pub fn validate_pod_level(spec: Field) {
    let resources = spec.at("resources");
    let resources = resources.forbidden_if(spec["os.name"] == "windows", "may not be set for a windows pod");
    resources.optional("claims").forbidden("claims may not be set for Resources at pod-level");
    requirements(resources, |name, amount| {
        amount.text_is(name, resource_name);
        let unsupported = resource_name(name).is_ok() && !is_pod_level(name);
        amount.when(unsupported).report(|path| path.unsupported(name, &["cpu", HUGE_PAGES, "memory"]));
    });
    for side in ["requests", "limits"] {
        for (name, sum) in total(spec.value, side) {
            let list = resources.at(side);
            let own = list.key(&name).if_set().when(side == "requests" || name.starts_with(HUGE_PAGES));
            let detail = format_args!("must be greater than or equal to aggregate container {side} of {sum}");
            own.invalid_if(sum > quantity(own.value), detail);
        }
    }
    for container in resources.at("containers").holding(&spec.value["containers"]).items() {
        for (name, limit) in container.value["resources"]["limits"].entries() {
            let most = &resources["limits"][name];
            let detail = format_args!("must be less than or equal to pod limits of {}", most.text());
            let exceeds = !most.is_null() && quantity(limit) > quantity(most);
            container.key(name).at("limits").holding(limit).invalid_if(exceeds, detail);
        }
    }
}
