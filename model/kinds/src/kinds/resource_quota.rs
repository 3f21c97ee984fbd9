//! ResourceQuotas.

use k8s_openapi::api::core::v1::ResourceQuota;
use serde_json::{Value, json};
use troupe_model::Json;
use troupe_model::kinds::Subresource;

use crate::check::Field;
use crate::check::resources::{amount_of, is_standard_quota, resource_name};
use crate::edit::round_resources;
use crate::table::{AGE, Column, NAME};
use crate::{Declaration, Deletion, Names, WriteContext};

const POD_COMPUTE: &[&str] =
    &["pods", "cpu", "memory", "limits.cpu", "limits.memory", "requests.cpu", "requests.memory"];
/// Each scope, and the standard resources that it can limit.
const SCOPES: [(&str, &[&str]); 7] = [
    ("BestEffort", &["pods"]),
    ("CrossNamespacePodAffinity", POD_COMPUTE),
    ("NotBestEffort", POD_COMPUTE),
    ("NotTerminating", POD_COMPUTE),
    ("PriorityClass", POD_COMPUTE),
    ("Terminating", POD_COMPUTE),
    ("VolumeAttributesClass", &["persistentvolumeclaims", "requests.storage"]),
];

pub static RESOURCE_QUOTA: Declaration = Declaration {
    names: Names::of::<ResourceQuota>().short(&["quota"]).with(&[Subresource::Status]),
    defaults: |quota| ["spec.hard", "status.hard", "status.used"].iter().for_each(|path| round_resources(quota, path)),
    initial_status: Some(|| json!({})),
    validate,
    validate_status: |quota| ["status.hard", "status.used"].iter().for_each(|path| validate_amounts(quota.at(path))),

    deletion: Deletion::RETURNS_OBJECT,
    columns: &[
        NAME,
        Column::new("Request", "Requests and counts: used, of allowed.", |quota| usage(quota, false)),
        Column::new("Limit", "Limits: used, of allowed.", |quota| usage(quota, true)),
        AGE,
    ],
    ..Declaration::PLAIN
};

fn validate_amounts(list: Field) {
    for (name, amount) in list.entries() {
        amount.text_is(name, resource_name);
        amount.text_is(name, |name| {
            crate::check::formats::require(name != "storage", "must be a standard resource for quota")
        });
        amount_of(name, amount);
    }
}

fn validate(_: &WriteContext, quota: Field) {
    let spec = quota.at("spec");
    validate_amounts(spec.at("hard"));
    let scopes = spec.at("scopes");
    validate_scopes(scopes, scopes, &scopes.value.texts().collect::<Vec<_>>(), &spec["hard"]);
    let as_set = |list| <Value as Json>::texts(list).collect::<std::collections::BTreeSet<_>>();
    scopes.if_changed().invalid_if(as_set(scopes.value) != as_set(scopes.before()), "field is immutable");
    let expressions = spec.at("scopeSelector.matchExpressions");
    let names: Vec<&str> = expressions.value.items().iter().map(|expression| expression["scopeName"].text()).collect();
    validate_scopes(expressions, expressions.at("scopeName"), &names, &spec["hard"]);
    for (expression, name) in
        expressions.value.items().iter().map(|expression| expressions.holding(expression)).zip(names)
    {
        let is_flag = SCOPES.iter().any(|(scope, _)| *scope == name) && !name.ends_with("Class");
        let detail = "must be 'Exists' when scope is any of ResourceQuotaScopeTerminating, ResourceQuotaScopeNotTerminating, \
            ResourceQuotaScopeBestEffort, ResourceQuotaScopeNotBestEffort or ResourceQuotaScopeCrossNamespacePodAffinity";
        expression.at("operator").invalid_if(is_flag && expression["operator"] != "Exists", detail);
        match expression["operator"].text() {
            "Exists" | "DoesNotExist" => expression
                .filled("values")
                .invalid("must be no value when `operator` is 'Exist' or 'DoesNotExist' for scope selector"),
            "In" | "NotIn" => expression
                .at("values")
                .if_absent()
                .missing("must be at least one value when `operator` is 'In' or 'NotIn' for scope selector"),
            _ => expression.at("operator").invalid("not a valid selector operator"),
        }
    }
}

fn validate_scopes(list: Field, name_field: Field, names: &[&str], hard: &Value) {
    for name in names {
        match SCOPES.iter().find(|(scope, _)| scope == name) {
            None => name_field.invalid("unsupported scope"),
            Some((_, allowed)) => {
                let stray =
                    hard.entries().any(|(resource, _)| is_standard_quota(resource) && !allowed.contains(&resource));
                list.invalid_if(stray, "unsupported scope applied to resource");
            }
        }
    }
    for pair in [["BestEffort", "NotBestEffort"], ["Terminating", "NotTerminating"]] {
        list.invalid_if(pair.iter().all(|scope| names.contains(scope)), "conflicting scopes");
    }
}

fn usage(quota: &Value, of_limits: bool) -> Value {
    let status = &quota["status"];
    let shown = status["hard"].entries().filter(|(name, _)| name.starts_with("limits.") == of_limits);
    let describe = |(name, hard): (&str, &Value)| {
        format!("{name}: {}/{}", status["used"][name].as_str().unwrap_or("0"), hard.text())
    };
    shown.map(describe).collect::<Vec<_>>().join(", ").into()
}
