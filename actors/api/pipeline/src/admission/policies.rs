//! ValidatingAdmissionPolicies: rules in CEL, which a binding puts in force.

use std::sync::Arc;

use k8s_openapi::api::admissionregistration::v1::{ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding};
use k8s_openapi::api::core::v1::Namespace;
use serde_json::Value;
use troupe_kinds::Handler;
use troupe_model::status::Cause;
use troupe_model::{Json, Resource, Selector, Status, kinds};
use troupe_schema::cel::Bindings;

use super::Attributes;
use super::matching::{self, Presented};
use crate::attempt::Attempt;
use crate::auth::Access;
use crate::configured::{AdmissionPolicy, PolicyBinding};
use crate::registry::Served;

/// The longest result of a `messageExpression` that is shown.
const MAX_MESSAGE_BYTES: usize = 5 << 10;
/// The target of the log's lines for the action `Audit`, and for `auditAnnotations`.
const AUDIT: &str = "audit";

struct Violation {
    message: String,
    reason: String,
}

impl Violation {
    fn invalid(message: String) -> Self {
        Self { message, reason: "Invalid".into() }
    }
}

pub async fn validate(attempt: &mut Attempt<'_>, change: &Attributes<'_>, object: &Value) -> Result<(), Status> {
    // No policy can stand in the way of its own removal, or of the question whether a user may.
    let is_exempt = change.resource.is::<ValidatingAdmissionPolicy>()
        || change.resource.is::<ValidatingAdmissionPolicyBinding>()
        || matches!(attempt.request.served.declaration.handler, Handler::Review(_));
    let all_bindings = attempt.pipeline.configured.bindings(&attempt.cluster);
    if is_exempt || all_bindings.is_empty() {
        return Ok(());
    }
    for policy in attempt.pipeline.configured.policies(&attempt.cluster).iter() {
        let constraints = &policy.spec["matchConstraints"];
        let rules = &constraints["resourceRules"];
        let Some(version) = matching::version_for(attempt, change, object, constraints, rules) else { continue };
        let applies = |binding: &&Arc<PolicyBinding>| {
            let matcher = &binding.spec["matchResources"];
            let rules = &matcher["resourceRules"];
            binding.spec["policyName"] == *policy.name
                && (rules.items().is_empty() || matching::named_by(attempt, change, matcher, rules).is_some())
                && matching::admits(attempt, change, object, matcher)
        };
        let bindings: Vec<_> = all_bindings.iter().filter(applies).collect();
        if !bindings.is_empty() {
            let presented = Presented::in_version(attempt, change, &version, object).await?;
            for binding in bindings {
                policy.enforce(attempt, binding, &presented).await?;
            }
        }
    }
    Ok(())
}

impl AdmissionPolicy {
    fn fails_open(&self) -> bool {
        self.spec["failurePolicy"] == "Ignore"
    }

    async fn enforce(
        &self,
        attempt: &mut Attempt<'_>,
        binding: &PolicyBinding,
        presented: &Presented,
    ) -> Result<(), Status> {
        let who = format!("ValidatingAdmissionPolicy '{}' with binding '{}'", self.name, binding.name);
        let all_params = match self.params(attempt, &binding.spec["paramRef"]).await {
            Ok(all_params) => all_params,
            Err(_) if self.fails_open() => return Ok(()),
            Err(why) => {
                return Err(denial(attempt, &who, Violation::invalid(format!("failed to configure binding: {why}"))));
            }
        };
        let namespace = attempt.cluster.find::<Namespace>("", &attempt.key.namespace).map(|it| it.to_value());
        let namespace = namespace.transpose()?.unwrap_or_default();
        let violations: Vec<_> =
            all_params.iter().flat_map(|params| self.judge(attempt, presented, &namespace, params)).collect();
        let does = |action| binding.spec["validationActions"].texts().any(|it| it == action);
        for Violation { message, .. } in &violations {
            if does("Audit") {
                tracing::info!(target: AUDIT, policy = %self.name, binding = %binding.name, user = ?attempt.request.user.name, key = ?attempt.key, violation = ?message);
            }
            attempt.warnings.extend(does("Warn").then(|| format!("Validation failed for {who}: {message}")));
        }
        violations.into_iter().next().filter(|_| does("Deny")).map_or(Ok(()), |first| Err(denial(attempt, &who, first)))
    }

    /// Each object that the policy is run with. One that has no params is run once, with `null`.
    async fn params(&self, attempt: &Attempt<'_>, reference: &Value) -> Result<Vec<Value>, String> {
        let kind = &self.spec["paramKind"];
        if kind.is_null() || reference.is_null() {
            return Ok(vec![Value::Null]);
        }
        let served = param_resource(attempt, kind).ok_or_else(|| {
            format!(
                "failed to find resource referenced by paramKind: '{}, Kind={}'",
                kind["apiVersion"].text(),
                kind["kind"].text()
            )
        })?;
        let namespace = match (served.kind.namespaced, reference["namespace"].text()) {
            (true, "") if attempt.key.namespace.is_empty() => {
                return Err(
                    "cannot use namespaced paramRef in policy binding that matches cluster-scoped resources".into()
                );
            }
            (true, "") => &attempt.key.namespace,
            (true, named) | (false, named @ "") => named,
            (false, _) => return Err("paramRef.namespace must not be provided for a cluster-scoped `paramKind`".into()),
        };
        let found: Vec<_> = match reference["name"].as_str() {
            Some(name) => attempt.cluster.get(&served.stored_as.key(namespace, name)).into_iter().cloned().collect(),
            None => {
                let selector = Selector::from_json(&reference["selector"]);
                let all = attempt.cluster.list(&served.stored_as, Some(namespace));
                all.filter(|object| selector.matches(&object.meta.labels)).cloned().collect()
            }
        };
        if found.is_empty() && reference["parameterNotFoundAction"] != "Allow" {
            return Err("no params found for policy binding with `Deny` parameterNotFoundAction".into());
        }
        let mut params = served.load_all(attempt.env, &found).await.map_err(|status| status.message)?;
        params.iter_mut().try_for_each(|it| served.to_requested(it)).map_err(|status| status.message)?;
        Ok(params)
    }

    fn judge(&self, attempt: &Attempt, presented: &Presented, namespace: &Value, params: &Value) -> Vec<Violation> {
        let Presented { object, old, request } = presented;
        let objects = [
            ("object", object),
            ("oldObject", old),
            ("request", request),
            ("namespaceObject", namespace),
            ("params", params),
        ];
        let authorize = matching::authorizer(attempt);
        let mut bindings = Bindings::new(&objects, &self.variables, &authorize);
        let failure = |message| (!self.fails_open()).then(|| Violation::invalid(message));
        match matching::all_hold(&self.conditions, &mut bindings) {
            Ok(true) => {}
            Ok(false) => return Vec::new(),
            Err(why) => return Vec::from_iter(failure(format!("a match condition resulted in error: {why}"))),
        }
        let mut violations = Vec::new();
        for (written, (test, message)) in self.spec["validations"].items().iter().zip(&self.validations) {
            let source = written["expression"].text().trim();
            violations.extend(match test.as_ref().map_err(String::clone).and_then(|test| bindings.holds(test)) {
                Ok(true) => None,
                Ok(false) => {
                    let worded = message.as_ref().and_then(|message| bindings.text(message).ok()?).unwrap_or_default();
                    let is_fit = |text: &&str| (1..=MAX_MESSAGE_BYTES).contains(&text.len()) && !text.contains('\n');
                    let fixed = Some(written["message"].text().trim()).filter(|text| !text.is_empty());
                    let message = Some(worded.trim()).filter(is_fit).or(fixed);
                    Some(Violation {
                        message: message.map_or_else(|| format!("failed expression: {source}"), String::from),
                        reason: written["reason"].as_str().unwrap_or("Invalid").into(),
                    })
                }
                Err(why) => failure(format!("expression '{source}' resulted in error: {why}")),
            });
        }
        for (written, value) in self.spec["auditAnnotations"].items().iter().zip(&self.audit_annotations) {
            let annotation = format!("{}/{}", self.name, written["key"].text());
            match value.as_ref().map_err(String::clone).and_then(|value| bindings.text(value)) {
                Ok(Some(value)) if !value.is_empty() => {
                    let value = &value[..value.floor_char_boundary(MAX_MESSAGE_BYTES)];
                    tracing::info!(target: AUDIT, annotation, user = ?attempt.request.user.name, key = ?attempt.key, value);
                }
                Ok(_) => {}
                Err(why) => {
                    violations.extend(failure(format!("the audit annotation {annotation} resulted in error: {why}")))
                }
            }
        }
        violations
    }
}

fn denial(attempt: &Attempt, who: &str, Violation { message, reason }: Violation) -> Status {
    let message = format!("{who} denied request: {message}");
    let mut status = attempt.forbid(&message);
    status.code = match reason.as_str() {
        "Forbidden" => 403,
        "RequestEntityTooLarge" => 413,
        _ => 422,
    };
    status.reason = reason;
    status.details.get_or_insert_default().causes.push(Cause { message, ..Cause::default() });
    status
}

fn param_resource(attempt: &Attempt, kind: &Value) -> Option<Arc<Served>> {
    let api_version = kind["apiVersion"].text();
    let (resource, _) = troupe_kinds::resource_of(&attempt.cluster, kinds::group_of(api_version), kind["kind"].text())?;
    attempt.pipeline.registry.find(&attempt.cluster, &resource, api_version.rsplit('/').next()).ok()
}

/// A message can quote the params, so whoever chooses them must be able to read them.
pub fn require_readable_params(attempt: &mut Attempt, change: &Attributes, object: &Value) -> Result<(), Status> {
    let spec = &object["spec"];
    let is_unchanged =
        |fields: &[&str]| change.old.is_some_and(|old| fields.iter().all(|it| old["spec"][it] == spec[it]));
    let (kind, reference) = if change.writes::<ValidatingAdmissionPolicy>()
        && spec["paramKind"].is_object()
        && !is_unchanged(&["paramKind"])
    {
        (spec["paramKind"].clone(), &Value::Null)
    } else if change.writes::<ValidatingAdmissionPolicyBinding>()
        && spec["paramRef"].is_object()
        && !is_unchanged(&["paramRef", "policyName"])
    {
        let policy = attempt.cluster.find::<ValidatingAdmissionPolicy>("", spec["policyName"].text());
        (policy.map(|it| it.field(&["spec", "paramKind"])).unwrap_or_default(), &spec["paramRef"])
    } else {
        return Ok(());
    };
    // A kind that is not known yet could turn out to be any.
    let resource =
        param_resource(attempt, &kind).map_or_else(|| Resource::new("*", "*"), |served| served.kind.resource.clone());
    let key = resource.key(reference["namespace"].text(), reference["name"].text());
    match attempt.authorizer().allows(&attempt.request.user, Access::to("get", &key, "")) {
        true => Ok(()),
        false => Err(attempt.forbid(format_args!("the user may not get the {resource} that it would have as params"))),
    }
}
