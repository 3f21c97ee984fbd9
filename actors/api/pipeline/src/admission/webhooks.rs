//! Admission webhooks: which ones a request concerns, and what their answers do to it.

use std::sync::Arc;

use base64::prelude::*;
use k8s_openapi::api::admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration};
use k8s_openapi::api::core::v1::Namespace;
use serde::Deserialize;
use serde_json::{Value, json};
use troupe_model::kinds::{self, Subresource};
use troupe_model::{Json, Selector, Status, Typed};
use troupe_schema::patch;

use super::{AdmissionVerb, Attributes};
use crate::attempt::Attempt;
use crate::env::WebhookCall;
use crate::registry::Served;
use crate::request::Operation;
use crate::webhook::Webhook;

/// The mutating webhooks' passes over one object.
#[derive(Default)]
pub struct Round {
    second: bool,
    /// The object as it was left by each webhook that asks to be called again after later changes.
    left: Vec<(usize, Value)>,
    webhooks: Option<Arc<[Webhook]>>,
}

impl Round {
    /// Says whether any webhook changed the object.
    pub async fn mutate(
        &mut self,
        attempt: &mut Attempt<'_>,
        change: &Attributes<'_>,
        object: &mut Value,
    ) -> Result<bool, Status> {
        let configured =
            || attempt.pipeline.webhooks.mutating.get(&attempt.cluster, &MutatingWebhookConfiguration::RESOURCE);
        let webhooks = self.webhooks.get_or_insert_with(configured).clone();
        let mut changed = false;
        for (index, webhook) in webhooks.iter().enumerate() {
            if self.second && !self.left.iter().any(|(called, left)| *called == index && left != object) {
                continue;
            }
            let Some(consulted) = webhook.consult(attempt, change, object).await? else { continue };
            if let Some(patched) = webhook.heed(attempt, consulted).await?.filter(|patched| patched != object) {
                *object = patched;
                changed = true;
            }
            if !self.second && webhook.settings["reinvocationPolicy"] == "IfNeeded" {
                self.left.push((index, object.clone()));
            }
        }
        self.second = true;
        Ok(changed)
    }
}

/// Calls the validating webhooks, all at once.
pub async fn validate(attempt: &mut Attempt<'_>, change: &Attributes<'_>, object: &Value) -> Result<(), Status> {
    let webhooks =
        attempt.pipeline.webhooks.validating.get(&attempt.cluster, &ValidatingWebhookConfiguration::RESOURCE);
    let answers =
        futures::future::join_all(webhooks.iter().map(|webhook| webhook.consult(attempt, change, object))).await;
    for (webhook, answer) in webhooks.iter().zip(answers) {
        if let Some(consulted) = answer? {
            webhook.verdict(attempt, &consulted.response)?;
        }
    }
    Ok(())
}

struct Consulted {
    /// The version that the webhook asked for, and the object that it was shown.
    version: Arc<Served>,
    shown: Value,
    response: Value,
}

impl Webhook {
    fn name(&self) -> &str {
        self.settings["name"].text()
    }

    /// Calls the webhook, unless the request is not for it or its failure is to be ignored.
    async fn consult(
        &self,
        attempt: &Attempt<'_>,
        change: &Attributes<'_>,
        object: &Value,
    ) -> Result<Option<Consulted>, Status> {
        let Some(version) = self.version_for(attempt, change).filter(|_| self.selects(attempt, change, object)) else {
            return Ok(None);
        };
        if !attempt.is_fresh {
            // The pipeline decides again on a fresh snapshot, so that the webhook is not called twice.
            return Err(Status::conflict(&attempt.key, "the snapshot may be old"));
        }
        let in_version = async |object: &Value| match is_own_kind(change) && !object.is_null() {
            true => attempt.request.served.convert_for(attempt.env, &version, object.clone()).await,
            false => Ok(object.clone()),
        };
        let shown = in_version(object).await?;
        let old = in_version(change.old.unwrap_or(&Value::Null)).await?;
        let mut request = describe(attempt, change, &version, object);
        let variables = [("object", &shown), ("oldObject", &old), ("request", &request)];
        let results: Vec<_> = self
            .conditions
            .iter()
            .map(|condition| condition.as_ref().map_err(String::clone)?.holds(&variables))
            .collect();
        let fails_open = self.settings["failurePolicy"] == "Ignore";
        match results.iter().find_map(|result| result.as_ref().err()) {
            _ if results.contains(&Ok(false)) => return Ok(None),
            Some(_) if fails_open => return Ok(None),
            Some(why) => {
                return Err(
                    attempt.forbid(format_args!("a match condition of webhook {:?} failed: {why}", self.name()))
                );
            }
            None => {}
        }
        *request.slot("object") = shown.clone();
        *request.slot("oldObject") = old;
        let call = WebhookCall {
            client_config: &self.settings["clientConfig"],
            review: ("admission.k8s.io", "AdmissionReview"),
            versions: &self.settings["admissionReviewVersions"],
            seconds: self.settings["timeoutSeconds"].integer().unsigned_abs(),
        };
        match attempt.env.call_webhook(call, request).await {
            Ok(response) => Ok(Some(Consulted { version, shown, response })),
            Err(error) if fails_open => {
                tracing::warn!(webhook = self.name(), %error, "a webhook failed, and its policy is to ignore that");
                Ok(None)
            }
            Err(error) => Err(Status::internal(format_args!("failed calling webhook {:?}: {error}", self.name()))),
        }
    }

    /// The version of the request's resource that one of the webhook's rules names.
    fn version_for(&self, attempt: &Attempt, change: &Attributes) -> Option<Arc<Served>> {
        let requested = &attempt.request.served;
        // No webhook can stand in the way of its own removal.
        if requested.kind.resource.group == "admissionregistration.k8s.io" {
            return None;
        }
        let named =
            |served: &Arc<Served>| self.settings["rules"].items().iter().any(|rule| covers(rule, &served.kind, change));
        if named(requested) {
            return Some(requested.clone());
        }
        if self.settings["matchPolicy"] != "Equivalent" {
            return None;
        }
        attempt.pipeline.registry.equivalents(&attempt.cluster, requested).into_iter().find(named)
    }

    fn selects(&self, attempt: &Attempt, change: &Attributes, object: &Value) -> bool {
        let [namespaces, objects] =
            ["namespaceSelector", "objectSelector"].map(|field| Selector::from_json(&self.settings[field]));
        let mut sides = [Some(object).filter(|object| !object.is_null()), change.old]
            .into_iter()
            .flatten()
            .map(|side| &side["metadata"]["labels"])
            .peekable();
        let in_namespace = match attempt.cluster.find::<Namespace>("", &attempt.key.namespace) {
            Some(namespace) => namespaces.matches(&namespace.meta.labels),
            None if change.resource.is::<Namespace>() => sides.peek().is_some_and(|labels| namespaces.matches(*labels)),
            None => true,
        };
        in_namespace && (objects.is_empty() || sides.any(|labels| objects.matches(labels)))
    }

    /// Passes the webhook's warnings on, and its refusal.
    fn verdict(&self, attempt: &mut Attempt, response: &Value) -> Result<(), Status> {
        attempt.warnings.extend(response["warnings"].texts().map(String::from));
        if response["allowed"].flag() {
            return Ok(());
        }
        let status = &response["status"];
        let denied = format!("admission webhook {:?} denied the request", self.name());
        let code = u16::try_from(status["code"].integer()).ok().filter(|code| (400..600).contains(code)).unwrap_or(400);
        let message =
            match [&status["message"], &status["reason"]].map(Json::text).into_iter().find(|why| !why.is_empty()) {
                Some(why) => format!("{denied}: {why}"),
                None => format!("{denied} without explanation"),
            };
        Err(Status {
            details: Deserialize::deserialize(&status["details"]).unwrap_or_default(),
            ..Status::new(code, status["reason"].text(), message)
        })
    }

    /// The object with a mutating webhook's patch applied, if it sent one.
    async fn heed(&self, attempt: &mut Attempt<'_>, consulted: Consulted) -> Result<Option<Value>, Status> {
        let Consulted { version, shown: mut object, response } = consulted;
        self.verdict(attempt, &response)?;
        let broken = |why: &dyn std::fmt::Display| {
            Status::internal(format_args!("the patch from admission webhook {:?} cannot be used: {why}", self.name()))
        };
        let encoded = BASE64_STANDARD.decode(response["patch"].text()).map_err(|error| broken(&error))?;
        let operations: Value = if encoded.is_empty() {
            Value::Null
        } else {
            serde_json::from_slice(&encoded).map_err(|error| broken(&error))?
        };
        if operations.is_null() || operations == json!([]) {
            return Ok(None);
        }
        let type_meta = ["apiVersion", "kind"].map(|field| object[field].clone());
        patch::json(&mut object, &operations).map_err(|error| broken(&error))?;
        if !object.is_object() || type_meta != ["apiVersion", "kind"].map(|field| object[field].clone()) {
            return Err(broken(&"it changes what kind of object this is"));
        } else if object["kind"] != *version.kind.name {
            return Ok(Some(object));
        }
        version.schema.normalize(&mut object).map_err(|error| broken(&error))?;
        version.declaration.default(&mut object);
        version.schema.apply_defaults(&mut object);
        attempt.request.served.convert_from(attempt.env, &version, object).await.map(Some)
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
