//! Which requests a webhook or a policy is for, and what it is shown of them.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Namespace;
use serde_json::{Value, json};
use troupe_model::kinds::{self, Subresource};
use troupe_model::{Json, Resource, Selector, Status, User};
use troupe_schema::cel::{AccessAnswer, AccessQuestion, Bindings};

use super::{AdmissionVerb, Attributes};
use crate::attempt::Attempt;
use crate::auth::Access;
use crate::configured::Compiled;
use crate::registry::Served;
use crate::request::Operation;

/// The version of the request's resource that one of `rules` names, if the rest of `matcher` agrees.
pub fn version_for(
    attempt: &Attempt,
    change: &Attributes,
    object: &Value,
    matcher: &Value,
    rules: &Value,
) -> Option<Arc<Served>> {
    named_by(attempt, change, matcher, rules).filter(|_| admits(attempt, change, object, matcher))
}

pub fn named_by(attempt: &Attempt, change: &Attributes, matcher: &Value, rules: &Value) -> Option<Arc<Served>> {
    let requested = &attempt.request.served;
    let has_name = |rule: &&Value| {
        rule["resourceNames"].items().is_empty() || rule["resourceNames"].texts().any(|it| it == attempt.key.name)
    };
    let named =
        |served: &Arc<Served>| rules.items().iter().filter(has_name).any(|rule| covers(rule, &served.kind, change));
    if named(requested) {
        return Some(requested.clone());
    } else if rules.items().is_empty() || matcher["matchPolicy"] != "Equivalent" {
        return None;
    }
    attempt.pipeline.registry.equivalents(&attempt.cluster, requested).into_iter().find(named)
}

/// Whether the request meets the selectors of `matcher`, and none of its exclusions.
pub fn admits(attempt: &Attempt, change: &Attributes, object: &Value, matcher: &Value) -> bool {
    let [namespaces, objects] =
        ["namespaceSelector", "objectSelector"].map(|field| Selector::from_json(&matcher[field]));
    let sides = [Some(object).filter(|object| !object.is_null()), change.old].into_iter().flatten();
    let mut labels = sides.map(|side| &side["metadata"]["labels"]).peekable();
    let in_namespace = match attempt.cluster.find::<Namespace>("", &attempt.key.namespace) {
        Some(namespace) => namespaces.matches(&namespace.meta.labels),
        None if change.resource.is::<Namespace>() => labels.peek().is_some_and(|labels| namespaces.matches(*labels)),
        None => true,
    };
    in_namespace
        && (objects.is_empty() || labels.any(|labels| objects.matches(labels)))
        && named_by(attempt, change, matcher, &matcher["excludeResourceRules"]).is_none()
}

/// One `matchCondition` that is false makes the failures of others not matter.
pub fn all_hold(conditions: &[Compiled], bindings: &mut Bindings) -> Result<bool, String> {
    let mut outcome = Ok(true);
    for condition in conditions {
        match condition.as_ref().map_err(String::clone).and_then(|it| bindings.holds(it)) {
            Ok(false) => return Ok(false),
            result => outcome = outcome.and(result),
        }
    }
    outcome
}

/// What answers CEL's `authorizer`.
pub fn authorizer(attempt: &Attempt) -> impl Fn(&AccessQuestion) -> AccessAnswer {
    |asked| {
        let account = asked.service_account.as_ref().map(|(namespace, name)| User::service_account(namespace, name));
        let key = Resource::new(&asked.group, &asked.resource).key(&asked.namespace, &asked.name);
        let access = match asked.path.as_str() {
            "" => Access::to(&asked.verb, &key, &asked.subresource),
            path => Access::Path { verb: &asked.verb, path },
        };
        let authorizer = attempt.authorizer();
        let grant = authorizer.grant(account.as_ref().unwrap_or(&attempt.request.user), access);
        AccessAnswer { allowed: grant.is_some(), reason: grant.flatten().map(|it| it.to_string()).unwrap_or_default() }
    }
}

/// A request in the version that was asked for.
pub struct Presented {
    pub object: Value,
    pub old: Value,
    pub request: Value,
}

impl Presented {
    pub async fn in_version(
        attempt: &Attempt<'_>,
        change: &Attributes<'_>,
        version: &Served,
        object: &Value,
    ) -> Result<Self, Status> {
        let convert = async |object: &Value| match is_own_kind(change) && !object.is_null() {
            true => attempt.request.served.convert_for(attempt.env, version, object.clone()).await,
            false => Ok(object.clone()),
        };
        Ok(Self {
            object: convert(object).await?,
            old: convert(change.old.unwrap_or(&Value::Null)).await?,
            request: describe(attempt, change, version, object),
        })
    }
}

/// Whether what is admitted is the resource's own object, and not something like its Scale.
fn is_own_kind(change: &Attributes) -> bool {
    change.verb != AdmissionVerb::Connect && change.subresource.and_then(Subresource::body).is_none()
}

fn operation(verb: AdmissionVerb) -> &'static str {
    match verb {
        AdmissionVerb::Create => "CREATE",
        AdmissionVerb::Update => "UPDATE",
        AdmissionVerb::Delete => "DELETE",
        AdmissionVerb::Connect => "CONNECT",
    }
}

fn covers(rule: &Value, kind: &kinds::Kind, change: &Attributes) -> bool {
    let fits = |pattern: &str, wanted: &str| pattern == "*" || pattern == wanted;
    let has = |field: &str, wanted: &str| rule[field].texts().any(|pattern| fits(pattern, wanted));
    let names_resource = rule["resources"].texts().any(|pattern| {
        let (plural, subresource) = pattern.split_once('/').unwrap_or((pattern, ""));
        fits(plural, &kind.resource.plural) && fits(subresource, change.subresource.map_or("", Subresource::name))
    });
    names_resource
        && has("operations", operation(change.verb))
        && has("apiGroups", &kind.resource.group)
        && has("apiVersions", &kind.version)
        && fits(rule["scope"].text(), if kind.namespaced { "Namespaced" } else { "Cluster" })
}

/// An AdmissionRequest without its two objects.
fn describe(attempt: &Attempt, change: &Attributes, version: &Served, object: &Value) -> Value {
    let request = attempt.request;
    let resource = |kind: &kinds::Kind| json!({"group": kind.resource.group, "version": kind.version, "resource": kind.resource.plural});
    let kind = |kind: &kinds::Kind| {
        let (api_version, name) = if is_own_kind(change) {
            (&*kind.api_version, &*kind.name)
        } else {
            (object["apiVersion"].text(), object["kind"].text())
        };
        json!({"group": kinds::group_of(api_version), "version": api_version.rsplit('/').next(), "kind": name})
    };
    let (mut options, options_kind) = match (&request.operation, change.verb) {
        (Operation::Delete(options), _) => (options.to_json(), "DeleteOptions"),
        (_, AdmissionVerb::Create) => (json!({"fieldManager": request.options.manager}), "CreateOptions"),
        _ => (json!({"fieldManager": request.options.manager}), "UpdateOptions"),
    };
    options.set("apiVersion", "meta.k8s.io/v1");
    options.set("kind", options_kind);
    options.set("dryRun", request.options.dry_run.then_some(["All"]));
    let mut described = json!({
        "kind": kind(&version.kind), "resource": resource(&version.kind),
        "requestKind": kind(&request.served.kind), "requestResource": resource(&request.served.kind),
        "operation": operation(change.verb), "userInfo": *request.user, "dryRun": request.options.dry_run,
        "options": (change.verb != AdmissionVerb::Connect).then_some(options),
    });
    let subresource = change.subresource.map_or("", Subresource::name);
    let namespace = if change.resource.is::<Namespace>() { &attempt.key.name } else { &attempt.key.namespace };
    for (field, text) in [
        ("name", &*attempt.key.name),
        ("namespace", namespace),
        ("subResource", subresource),
        ("requestSubResource", subresource),
    ] {
        described.set(field, Some(text).filter(|text| !text.is_empty()));
    }
    described
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_covers_subresources_only_where_it_says_so() {
        let kind = kinds::Kind::new("v1", "Pod", "pods", true);
        let cases = [
            ("pods", [true, false]),
            ("*", [true, false]),
            ("pods/*", [true, true]),
            ("*/status", [false, true]),
            ("nodes/*", [false, false]),
        ];
        for (pattern, expected) in cases {
            let rule = json!({"operations": ["UPDATE"], "apiGroups": [""], "apiVersions": ["*"], "resources": [pattern], "scope": "*"});
            let change = |subresource| Attributes {
                verb: AdmissionVerb::Update,
                resource: &kind.resource,
                subresource,
                old: None,
            };
            assert_eq!(
                [None, Some(Subresource::Status)].map(|subresource| covers(&rule, &kind, &change(subresource))),
                expected,
                "{pattern}"
            );
        }
    }
}
