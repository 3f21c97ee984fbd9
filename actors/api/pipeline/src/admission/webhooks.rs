//! Admission webhooks: which ones a request concerns, and what their answers do to it.

use std::sync::Arc;

use base64::prelude::*;
use serde::Deserialize;
use serde_json::{Value, json};
use troupe_model::{Json, Status};
use troupe_schema::cel::Bindings;
use troupe_schema::patch;

use super::Attributes;
use super::matching::{self, Presented};
use crate::attempt::Attempt;
use crate::configured::Webhook;
use crate::env::WebhookCall;
use crate::registry::Served;

/// The mutating webhooks' passes over one object.
#[derive(Default)]
pub struct Round {
    second: bool,
    /// The object as it was left by each webhook that asks to be called again after later changes.
    left: Vec<(usize, Value)>,
    webhooks: Option<Arc<[Arc<Webhook>]>>,
}

impl Round {
    /// Says whether any webhook changed the object.
    pub async fn mutate(
        &mut self,
        attempt: &mut Attempt<'_>,
        change: &Attributes<'_>,
        object: &mut Value,
    ) -> Result<bool, Status> {
        let configured = || attempt.pipeline.configured.mutating_webhooks(&attempt.cluster);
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
    let webhooks = attempt.pipeline.configured.validating_webhooks(&attempt.cluster);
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
        // No webhook can stand in the way of its own removal.
        if change.resource.group == "admissionregistration.k8s.io" {
            return Ok(None);
        }
        let Some(version) = matching::version_for(attempt, change, object, &self.settings, &self.settings["rules"])
        else {
            return Ok(None);
        };
        if !attempt.is_fresh {
            // The pipeline decides again on a fresh snapshot, so that the webhook is not called twice.
            return Err(Status::conflict(&attempt.key, "the snapshot may be old"));
        }
        let Presented { object: shown, old, mut request } =
            Presented::in_version(attempt, change, &version, object).await?;
        let objects =
            [("object", &shown), ("oldObject", &old), ("request", &request), ("namespaceObject", &Value::Null)];
        let holds =
            matching::all_hold(&self.conditions, &mut Bindings::new(&objects, &[], &matching::authorizer(attempt)));
        let fails_open = self.settings["failurePolicy"] == "Ignore";
        match holds {
            Ok(true) => {}
            Err(why) if !fails_open => {
                return Err(
                    attempt.forbid(format_args!("a match condition of webhook {:?} failed: {why}", self.name()))
                );
            }
            _ => return Ok(None),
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
        version.schema.apply_defaults(&mut object)?;
        attempt.request.served.convert_from(attempt.env, &version, object).await.map(Some)
    }
}
