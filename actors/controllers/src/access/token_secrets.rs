//! Fills Secrets of type `kubernetes.io/service-account-token`, and deletes them with their accounts.

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use k8s_openapi::api::core::v1::{ConfigMap, Secret, ServiceAccount};
use serde_json::{Value, json};
use troupe_model::kinds::Subresource;
use troupe_model::pki::PublicKeys;
use troupe_model::{Action, Delta, Json, Key, Object, Snapshot, Verb};

use crate::framework::{Context, Controller, Plan, PlanResult, Watch, wake};

const ACCOUNT_NAME: &str = "kubernetes.io/service-account.name";
const ACCOUNT_UID: &str = "kubernetes.io/service-account.uid";
/// The token is bound to its Secret, and in practice ends only with that.
const CENTURY_SECONDS: i64 = 100 * 365 * 24 * 3600;

pub const CONTROLLER: Controller = Controller::of_objects(
    "token-controller",
    &[
        Watch::on::<Secret>(|delta, _| wake::itself_if(delta, holds_a_token)),
        Watch::on::<ServiceAccount>(left_behind),
        Watch::on::<ConfigMap>(rotated),
    ],
    decide,
);

fn holds_a_token(secret: &Object) -> bool {
    secret.field(&["type"]) == "kubernetes.io/service-account-token"
}

fn left_behind(delta: &Delta, cluster: &Snapshot) -> Vec<Key> {
    let gone = delta.before.is_some() && wake::differs(delta, |_, _: &ServiceAccount| ());
    let secrets = cluster.all::<Secret>(Some(&delta.key.namespace)).take_while(|_| gone);
    secrets.filter(|secret| holds_a_token(secret)).map(|secret| secret.key.clone()).collect()
}

fn rotated(delta: &Delta, cluster: &Snapshot) -> Vec<Key> {
    let secrets = cluster.all::<Secret>(None).take_while(|_| PublicKeys::is_at(&delta.key));
    secrets.filter(|secret| holds_a_token(secret)).map(|secret| secret.key.clone()).collect()
}

/// The ID of the key that signed a token, which is in base64 as a Secret has it.
fn signer_of(token: &str) -> Option<Value> {
    let token = BASE64_STANDARD.decode(token).ok()?;
    let header = BASE64_URL_SAFE_NO_PAD.decode(token.split(|byte| *byte == b'.').next()?).ok()?;
    Some(serde_json::from_slice::<Value>(&header).ok()?.remove("kid"))
}

fn decide(secret: &Object, context: &Context, plan: &mut Plan) -> PlanResult {
    if !holds_a_token(secret) || secret.meta.is_deleting() {
        return Ok(());
    }
    let annotations = secret.field(&["metadata", "annotations"]);
    let account = context.get(&Key::of::<ServiceAccount>(&secret.key.namespace, annotations[ACCOUNT_NAME].text()))?;
    let Some(account) = account.filter(|account| ["", &account.meta.uid].contains(&annotations[ACCOUNT_UID].text()))
    else {
        plan.confirm().act(Action::delete(secret));
        return Ok(());
    };
    let Some(keys) = PublicKeys::of(context.cluster) else { return Ok(()) };
    // The cache has no Secret's data.
    let Some(unsealed) = plan.ask(Action::new(secret.key.clone(), Verb::Get), context) else { return Ok(()) };
    let mut data = json!({"ca.crt": BASE64_STANDARD.encode(&keys.ca), "namespace": BASE64_STANDARD.encode(&*secret.key.namespace)});
    let held = unsealed["data"]["token"].text();
    if held.is_empty() || signer_of(held).is_some_and(|signer| signer != keys.token_key) {
        let bound = json!({"apiVersion": "v1", "kind": "Secret", "name": secret.key.name, "uid": secret.meta.uid});
        let request = json!({"spec": {"boundObjectRef": bound, "expirationSeconds": CENTURY_SECONDS}});
        let request = Action::create(account.key.clone(), request).through(Subresource::Token);
        let Some(issued) = plan.ask(request, context) else { return Ok(()) };
        data.set("token", BASE64_STANDARD.encode(issued["status"]["token"].text()));
    }
    if data.entries().any(|(name, value)| unsealed["data"][name] != *value) {
        let metadata = json!({"annotations": {ACCOUNT_UID: account.meta.uid}});
        plan.act(Action::patch(secret, json!({"metadata": metadata, "data": data})));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::Learned;
    use crate::framework::check::*;

    #[test]
    #[rustfmt::skip]
    fn a_token_is_issued_once_and_goes_with_its_account() {
        let secret = object("Secret", "s", json!({"type": "kubernetes.io/service-account-token"})).annotated(ACCOUNT_NAME, "robot");
        let account = || object("ServiceAccount", "robot", json!({}));
        let both = || vec![secret.clone(), account()];
        let told = |answers| Given { learned: Learned { answers, ..Learned::default() }, ..super::super::with_keys() };
        let filled = json!({"data": {"token": "VA==", "ca.crt": "UEVN", "namespace": "ZGVmYXVsdA=="}});
        check_after(&CONTROLLER, &told(vec![]), [
            ("read", both(), &["ask get secrets/s"]),
            ("no account", vec![secret.clone()], &["confirmed delete secrets/s"]),
            ("an earlier account", vec![secret.clone().annotated(ACCOUNT_UID, "other"), account()], &["delete secrets/s"]),
        ]);
        check_after(&CONTROLLER, &told(vec![json!({})]), [("empty", both(), &["ask token serviceaccounts/robot boundObjectRef.uid=uid-s"])]);
        check_after(&CONTROLLER, &told(vec![json!({}), json!({"status": {"token": "T"}})]), [("issued", both(), &["patch token=VA== ca.crt=UEVN"])]);
        let signed_by = |key: &str| {
            let token = BASE64_URL_SAFE_NO_PAD.encode(json!({"kid": key}).to_string()) + ".claims.signature";
            let mut secret = filled.clone();
            secret["data"]["token"] = BASE64_STANDARD.encode(token).into();
            told(vec![secret])
        };
        check_after(&CONTROLLER, &signed_by("new"), [("filled", both(), &[])]);
        check_after(&CONTROLLER, &signed_by("old"), [("rotated", both(), &["ask token serviceaccounts/robot"])]);
        check_after(&CONTROLLER, &told(vec![filled]), [("the user's own", both(), &[])]);
    }
}
