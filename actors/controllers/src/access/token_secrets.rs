//! Fills Secrets of type `kubernetes.io/service-account-token`, and deletes them with their accounts.

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::api::core::v1::{Secret, ServiceAccount};
use serde_json::json;
use troupe_model::kinds::Subresource;
use troupe_model::{Action, Delta, Json, Key, Object, Snapshot, Verb};

use crate::framework::{Context, Controller, Plan, PlanResult, Watch, wake};

const ACCOUNT_NAME: &str = "kubernetes.io/service-account.name";
const ACCOUNT_UID: &str = "kubernetes.io/service-account.uid";
/// The token is bound to its Secret, and in practice ends only with that.
const CENTURY_SECONDS: i64 = 100 * 365 * 24 * 3600;

pub const CONTROLLER: Controller = Controller::of_objects(
    "token-controller",
    &[Watch::on::<Secret>(|delta, _| wake::itself_if(delta, holds_a_token)), Watch::on::<ServiceAccount>(left_behind)],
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
    // The cache has no Secret's data.
    let Some(unsealed) = plan.ask(Action::new(secret.key.clone(), Verb::Get), context) else { return Ok(()) };
    let mut data = json!({"ca.crt": BASE64_STANDARD.encode(context.ca), "namespace": BASE64_STANDARD.encode(&*secret.key.namespace)});
    if unsealed["data"]["token"].text().is_empty() {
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
        let told = |answers| Given { learned: Learned { answers, ..Learned::default() }, ..Given::default() };
        let filled = json!({"data": {"token": "VA==", "ca.crt": "UEVN", "namespace": "ZGVmYXVsdA=="}});
        check(&CONTROLLER, [
            ("read", both(), &["ask get secrets/s"]),
            ("no account", vec![secret.clone()], &["confirmed delete secrets/s"]),
            ("an earlier account", vec![secret.clone().annotated(ACCOUNT_UID, "other"), account()], &["delete secrets/s"]),
        ]);
        check_after(&CONTROLLER, &told(vec![json!({})]), [("empty", both(), &["ask token serviceaccounts/robot boundObjectRef.uid=uid-s"])]);
        check_after(&CONTROLLER, &told(vec![json!({}), json!({"status": {"token": "T"}})]), [("issued", both(), &["patch token=VA== ca.crt=UEVN"])]);
        check_after(&CONTROLLER, &told(vec![filled]), [("filled", both(), &[])]);
    }
}
