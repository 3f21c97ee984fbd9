//! The admission webhooks and policies that users have configured, with their expressions compiled.

use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding,
    ValidatingWebhookConfiguration,
};
use serde_json::Value;
use smol_str::SmolStr;
use std::sync::Arc;
use troupe_model::{Json, Object, Snapshot, Typed};
use troupe_schema::cel::{Expression, Scope, Variable, Yields};

use crate::parsed::Parsed;

/// One that an earlier release stored may not compile. It then fails each time that it is needed.
pub type Compiled = Result<Expression, String>;

pub struct Webhook {
    pub settings: Value,
    pub conditions: Vec<Compiled>,
}

pub struct AdmissionPolicy {
    pub name: SmolStr,
    pub spec: Value,
    pub variables: Vec<Variable>,
    pub conditions: Vec<Compiled>,
    /// Each with its `messageExpression`.
    pub validations: Vec<(Compiled, Option<Expression>)>,
    pub audit_annotations: Vec<Compiled>,
}

pub struct PolicyBinding {
    pub name: SmolStr,
    pub spec: Value,
}

fn conditions(holder: &Value, scope: Scope) -> Vec<Compiled> {
    let conditions = holder["matchConditions"].items().iter();
    conditions.map(|condition| Expression::compile(condition["expression"].text(), Yields::Bool, scope)).collect()
}

fn webhooks(configuration: &Object) -> Vec<Webhook> {
    let webhook =
        |settings: &Value| Webhook { conditions: conditions(settings, Scope::default()), settings: settings.clone() };
    configuration.field(&["webhooks"]).items().iter().map(webhook).collect()
}

fn policy(object: &Object) -> Vec<AdmissionPolicy> {
    let spec = object.field(&["spec"]);
    let written = spec["variables"].items().iter().map(|it| (it["name"].text(), it["expression"].text()));
    let names: Vec<_> = written.clone().map(|(name, _)| name).collect();
    let scope = Scope { has_params: spec["paramKind"].is_object(), variables: &names, ..Scope::default() };
    let validations = spec["validations"].items().iter().map(|validation| {
        let message = validation["messageExpression"].as_str();
        let message = message.and_then(|source| Expression::compile(source, Yields::String, scope).ok());
        (Expression::compile(validation["expression"].text(), Yields::Bool, scope), message)
    });
    let annotations = spec["auditAnnotations"].items().iter();
    let annotations = annotations.map(|it| Expression::compile(it["valueExpression"].text(), Yields::String, scope));
    vec![AdmissionPolicy {
        name: object.key.name.clone(),
        variables: Variable::compile_all(written, scope),
        conditions: conditions(&spec, scope),
        validations: validations.collect(),
        audit_annotations: annotations.collect(),
        spec: spec.clone(),
    }]
}

#[derive(Clone, Default)]
pub struct Configured {
    mutating: Parsed<Webhook>,
    validating: Parsed<Webhook>,
    policies: Parsed<AdmissionPolicy>,
    bindings: Parsed<PolicyBinding>,
}

impl Configured {
    pub fn mutating_webhooks(&self, cluster: &Snapshot) -> Arc<[Arc<Webhook>]> {
        self.mutating.get(cluster, &MutatingWebhookConfiguration::RESOURCE, webhooks)
    }

    pub fn validating_webhooks(&self, cluster: &Snapshot) -> Arc<[Arc<Webhook>]> {
        self.validating.get(cluster, &ValidatingWebhookConfiguration::RESOURCE, webhooks)
    }

    pub fn policies(&self, cluster: &Snapshot) -> Arc<[Arc<AdmissionPolicy>]> {
        self.policies.get(cluster, &ValidatingAdmissionPolicy::RESOURCE, policy)
    }

    pub fn bindings(&self, cluster: &Snapshot) -> Arc<[Arc<PolicyBinding>]> {
        let binding =
            |object: &Object| vec![PolicyBinding { name: object.key.name.clone(), spec: object.field(&["spec"]) }];
        self.bindings.get(cluster, &ValidatingAdmissionPolicyBinding::RESOURCE, binding)
    }
}
