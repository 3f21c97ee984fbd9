//! LimitRanges.

use k8s_openapi::api::core::v1::LimitRange;
use std::collections::BTreeSet;

use serde_json::Value;
use troupe_model::Quantity;
use troupe_model::names::qualified_name;

use crate::check::Field;
use crate::check::formats::require;
use crate::check::resources::{can_overcommit, container_resource_name, resource_name};
use crate::edit::{each, fill_entries, quantity, round_resources};
use crate::{Declaration, Names, WriteContext};

const LISTS: [&str; 5] = ["max", "min", "default", "defaultRequest", "maxLimitRequestRatio"];

pub static LIMIT_RANGE: Declaration = Declaration {
    names: Names::of::<LimitRange>().short(&["limits"]),
    defaults: |range| each(range, "spec.limits", default_limit),
    validate,
    creates_on_update: true,
    ..Declaration::PLAIN
};

fn default_limit(limit: &mut Value) {
    if limit["type"] == "Container" {
        for (list, source) in [("default", "max"), ("defaultRequest", "default"), ("defaultRequest", "min")] {
            fill_entries(limit, list, &limit[source].clone());
        }
    }
    LISTS.iter().for_each(|list| round_resources(limit, list));
}

fn validate(_: &WriteContext, range: Field) {
    range.at("spec.limits").distinct_by("type").each(|limit| {
        let sort = limit.at("type").is(qualified_name).text();
        let known = sort.contains('/') || ["Pod", "Container", "PersistentVolumeClaim"].contains(&sort);
        limit.at("type").is(|_| require(known, "must be a standard limit type or fully qualified"));
        let name_shape = if matches!(sort, "Pod" | "Container") { container_resource_name } else { resource_name };
        let mut names = BTreeSet::new();
        for list in LISTS {
            let amounts = limit.filled(list).forbidden_if(
                sort == "Pod" && list.starts_with("default"),
                "may not be specified when `type` is 'Pod'",
            );
            for (name, amount) in amounts.entries() {
                amount.text_is(name, name_shape);
                names.insert(name);
            }
        }
        let unbounded = sort == "PersistentVolumeClaim" && !limit.has("min.storage") && !limit.has("max.storage");
        limit
            .at("limits")
            .missing_if(unbounded, "either minimum or maximum storage value is required, but neither was provided");
        names.into_iter().for_each(|name| validate_order(limit, name));
    });
}

/// The amounts for the resource `name` must rise from `min` through the defaults to `max`.
fn validate_order(limit: Field, name: &str) {
    let [max, min, default, request, ratio] = LISTS.map(|list| limit[list].get(name).map(quantity));
    let refuse = |list: &str, detail: String| limit.at(list).key(name).invalid(detail);
    let pairs = [
        ("min", ("min", min), ("max", max)),
        ("defaultRequest", ("min", min), ("default request", request)),
        ("defaultRequest", ("default request", request), ("max", max)),
        ("defaultRequest", ("default request", request), ("default limit", default)),
        ("default", ("min", min), ("default", default)),
        ("default", ("default", default), ("max", max)),
    ];
    for (list, (lower, low), (upper, high)) in pairs {
        if let Some((low, high)) = low.zip(high).filter(|(low, high)| low > high) {
            refuse(list, format!("{lower} value {low} is greater than {upper} value {high}"));
        }
    }
    if let Some(ratio) = ratio {
        if ratio < Quantity::from_millis(1000) {
            refuse("maxLimitRequestRatio", format!("ratio {ratio} is less than 1"));
        }
        if let Some(widest) =
            max.zip(min).map(|(max, min)| max.as_f64() / min.as_f64()).filter(|widest| ratio.as_f64() > *widest)
        {
            refuse("maxLimitRequestRatio", format!("ratio {ratio} is greater than max/min = {widest:.6}"));
        }
    }
    if let Some((default, request)) =
        default.zip(request).filter(|(default, request)| default != request && !can_overcommit(name))
    {
        refuse(
            "defaultRequest",
            format!("default value {default} must equal to defaultRequest value {request} in {name}"),
        );
    }
}
