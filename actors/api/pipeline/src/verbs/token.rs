//! Issues a service account's token.

use k8s_openapi::api::core::v1::{Node, Pod, Secret};
use serde_json::{Value, json};
use troupe_model::token::{Bound, MOUNTED_SECONDS, Reference, TokenClaims};
use troupe_model::{Json, Key, Object, Status, Timestamp, User, time};

use crate::admission::{self, AdmissionVerb};
use crate::attempt::{Attempt, Handled};

const DEFAULT_SECONDS: i64 = 3600;
/// How long a pod's default token really lasts, because many clients read it only once. It still ends with its pod.
const EXTENDED_SECONDS: i64 = 365 * 24 * 3600;

pub async fn issue(attempt: &mut Attempt<'_>, body: &Value) -> Result<Handled, Status> {
    let mut request = attempt.receive(body.clone())?;
    let account = attempt.find()?.ok_or_else(|| Status::not_found(&attempt.key))?;
    request.slot("spec").set_default("expirationSeconds", DEFAULT_SECONDS);
    if request["spec"]["audiences"].items().is_empty() {
        request.slot("spec").set("audiences", [attempt.pipeline.issuer()]);
    }
    attempt.require_valid(&troupe_kinds::validate_token_request(&request))?;
    admission::admit(attempt, AdmissionVerb::Create, None, &mut request).await?;

    let spec = &request["spec"];
    let now = attempt.now;
    let expires = time::after(now, spec["expirationSeconds"].integer());
    let bound = bind(attempt, &account, &spec["boundObjectRef"])?;
    let audiences = Vec::from_iter(spec["audiences"].texts().map(String::from));
    let is_mounted = spec["expirationSeconds"] == MOUNTED_SECONDS
        && bound.pod.is_some()
        && audiences.iter().all(|audience| attempt.pipeline.audiences().contains(audience));
    let lasts_until = if is_mounted { time::after(now, EXTENDED_SECONDS) } else { expires };
    let claims = claims(attempt, bound, audiences, now, lasts_until);
    let token = attempt.env.sign_token(&claims).map_err(Status::internal)?;
    request.slot("metadata").set("uid", account.meta.uid.as_str());
    request.slot("metadata").set("creationTimestamp", time::seconds(now));
    request.set("status", json!({"token": token, "expirationTimestamp": time::seconds(expires)}));
    Ok(Handled::plain(201, request))
}

fn claims(attempt: &Attempt, bound: Bound, audiences: Vec<String>, now: Timestamp, expires: Timestamp) -> TokenClaims {
    TokenClaims {
        iss: attempt.pipeline.issuer(),
        sub: User::service_account(&bound.namespace, &bound.serviceaccount.name).name.into(),
        aud: audiences,
        iat: now.as_second(),
        nbf: now.as_second(),
        exp: expires.as_second(),
        jti: attempt.new_uid(),
        bound,
    }
}

fn reference(object: &Object) -> Reference {
    Reference { name: object.key.name.to_string(), uid: object.meta.uid.to_string() }
}

/// What the token lasts no longer than: its account, and the object that the request names, if any.
fn bind(attempt: &Attempt, account: &Object, wanted: &Value) -> Result<Bound, Status> {
    let namespace = &account.key.namespace;
    let mut bound = Bound { namespace: namespace.to_string(), serviceaccount: reference(account), ..Bound::default() };
    let name = wanted["name"].text();
    let (key, slot) = match (wanted["apiVersion"].text(), wanted["kind"].text()) {
        _ if wanted.is_null() => return Ok(bound),
        ("v1" | "", "Pod") => (Key::of::<Pod>(namespace, name), &mut bound.pod),
        ("v1" | "", "Secret") => (Key::of::<Secret>(namespace, name), &mut bound.secret),
        ("v1" | "", "Node") => (Key::of::<Node>("", name), &mut bound.node),
        (api_version, kind) => {
            return Err(Status::bad_request(format_args!(
                "cannot bind token to object of type {api_version}, Kind={kind}"
            )));
        }
    };
    let object = attempt.cluster.get(&key).ok_or_else(|| Status::not_found(&key))?;
    if let Some(uid) = wanted["uid"].as_str().filter(|uid| *uid != object.meta.uid) {
        return Err(Status::conflict(
            &key,
            format_args!(
                "the UID in the bound object reference ({uid}) does not match the UID in record. The object might have been deleted and then recreated"
            ),
        ));
    }
    *slot = Some(reference(object));
    if key.is::<Pod>() {
        let spec = object.field(&["spec"]);
        if spec["serviceAccountName"] != *account.key.name {
            return Err(Status::bad_request(format_args!(
                "cannot bind token for serviceaccount {:?} to pod running with different serviceaccount name.",
                account.key.name
            )));
        }
        bound.node = spec["nodeName"].as_str().map(|name| {
            attempt
                .cluster
                .find::<Node>("", name)
                .map_or_else(|| Reference { name: name.into(), uid: String::new() }, |node| reference(node))
        });
    }
    Ok(bound)
}
