//! Checks a ValidatingAdmissionPolicy's expressions against the kinds that it matches, and warns in its status.

use std::collections::BTreeMap;

use k8s_openapi::api::admissionregistration::v1::ValidatingAdmissionPolicy;
use serde_json::{Value, json};
use troupe_kinds::{declaration_of, resource_of};
use troupe_model::kinds::{CRDS, group_of};
use troupe_model::{Action, Json, Object, Resource, Snapshot};
use troupe_schema::Schema;
use troupe_schema::cel::{Expression, Scope, Yields};

use crate::framework::{Context, Controller, Plan, PlanResult, Watch, wake};

/// As in Kubernetes. Rules with a wildcard are not checked either.
const MAX_KINDS: usize = 10;

pub const CONTROLLER: Controller = Controller::of_objects(
    "validatingadmissionpolicy-status-controller",
    &[Watch::on::<ValidatingAdmissionPolicy>(wake::itself)],
    decide,
);

/// A kind's name as warnings have it, and its schema.
fn schema_of(cluster: &Snapshot, resource: &Resource, version: &str) -> Option<(String, Schema)> {
    let named = |kind: &str| format!("{}/{version}, Kind={kind}", resource.group);
    if let Some(declaration) = declaration_of(resource) {
        let api_version = format!("{}/{version}", resource.group);
        let schema = Schema::built_in(api_version.trim_start_matches('/'), declaration.names.kind)?;
        return Some((named(declaration.names.kind), schema));
    }
    let spec = cluster.get(&CRDS.key("", &resource.to_string()))?.field(&["spec"]);
    let version = spec["versions"].items().iter().find(|it| it["name"] == version)?;
    Some((named(spec["names"]["kind"].text()), Schema::custom(&version["schema"]["openAPIV3Schema"])))
}

fn matched_kinds(spec: &Value, cluster: &Snapshot) -> BTreeMap<String, Schema> {
    let rules = spec["matchConstraints"]["resourceRules"].items().iter();
    let resources = rules.flat_map(|rule| {
        let of_group = move |group| rule["resources"].texts().map(move |plural| (Resource::new(group, plural), rule));
        rule["apiGroups"].texts().flat_map(of_group)
    });
    let schemas = resources.flat_map(|(resource, rule)| {
        rule["apiVersions"].texts().filter_map(move |version| schema_of(cluster, &resource, version))
    });
    schemas.take(MAX_KINDS).collect()
}

fn decide(policy: &Object, context: &Context, plan: &mut Plan) -> PlanResult {
    let status = policy.field(&["status"]);
    if status["observedGeneration"] == policy.meta.generation {
        return Ok(());
    }
    let spec = policy.field(&["spec"]);
    let kinds = matched_kinds(&spec, context.cluster);
    let api_version = spec["paramKind"]["apiVersion"].text();
    let params = resource_of(context.cluster, group_of(api_version), spec["paramKind"]["kind"].text())
        .and_then(|(resource, _)| schema_of(context.cluster, &resource, api_version.rsplit('/').next()?));
    let variables: Vec<_> = spec["variables"].items().iter().map(|variable| variable["name"].text()).collect();
    let params = params.as_ref().map(|(_, schema)| schema);
    let scope = Scope { has_params: spec["paramKind"].is_object(), variables: &variables, object: None, params };

    let mut warnings = Vec::new();
    for (index, validation) in spec["validations"].items().iter().enumerate() {
        for (field, yields) in [("expression", Yields::Bool), ("messageExpression", Yields::String)] {
            let Some(source) = validation[field].as_str() else { continue };
            let faults = kinds.iter().filter_map(|(kind, schema)| {
                let fault = Expression::compile(source, yields, Scope { object: Some(schema), ..scope }).err()?;
                Some(format!("{kind}: {fault}\n"))
            });
            let warning: String = faults.collect();
            if !warning.is_empty() {
                warnings.push(json!({"fieldRef": format!("spec.validations[{index}].{field}"), "warning": warning}));
            }
        }
    }
    let mut checked = status.clone();
    checked.set("observedGeneration", policy.meta.generation);
    checked.set("typeChecking", if warnings.is_empty() { json!({}) } else { json!({"expressionWarnings": warnings}) });
    plan.act_if(Action::set_status(policy, &status, &checked));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::check::*;

    #[test]
    #[rustfmt::skip]
    fn a_field_that_the_matched_kind_lacks_is_warned_of() {
        let policy = |group: &str, expression: &str| {
            let rule = json!({"apiGroups": [group], "apiVersions": ["v1"], "resources": ["deployments"], "operations": ["*"]});
            let spec = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": expression}]});
            object("ValidatingAdmissionPolicy", "few", json!({"metadata": {"generation": 1}, "spec": spec}))
        };
        let sound = "object.spec.replicas < 5 && object.metadata.labels.team == 'a' && object.kind == 'Deployment'";
        check(&CONTROLLER, [
            ("sound", vec![policy("apps", sound)], &["status observedGeneration=1 !expressionWarnings"]),
            ("misspelt", vec![policy("apps", "object.replicas < 5")], &["status fieldRef=spec.validations[0].expression undefined"]),
            ("mistyped", vec![policy("apps", "object.spec.replicas < '5'")], &["status overload"]),
            ("a wildcard", vec![policy("*", "object.replicas < 5")], &["status !expressionWarnings"]),
            ("checked", vec![policy("apps", sound).status(json!({"observedGeneration": 1}))], &[]),
        ]);
    }
}
