//! Who may call the kubelet. Administrators may, even during an outage; about anyone else the control plane is asked.

use std::time::Duration;

use http::{Method, header};
use rustls::pki_types::CertificateDer;
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use troupe_model::pki::MASTERS;
use troupe_model::pki::{NODE_UID, USER_UID};
use troupe_model::{Action, Json, Resource, Status};
use x509_parser::parse_x509_certificate;

use super::ServerContext;

const TOKEN_REVIEWS: Resource = Resource::fixed("authentication.k8s.io", "tokenreviews");
const ACCESS_REVIEWS: Resource = Resource::fixed("authorization.k8s.io", "subjectaccessreviews");
const TIMEOUT: Duration = Duration::from_secs(10);

/// Strangers can ask for reviews, and must not be able to flood the control plane through a node.
static REVIEWS: Semaphore = Semaphore::const_new(4);

/// The user in a `chain` that the handshake has verified, as a `UserInfo`.
pub fn certified(chain: Option<&[CertificateDer]>) -> Option<Value> {
    let (_, leaf) = parse_x509_certificate(chain?.first()?).ok()?;
    let mut units = leaf.subject().iter_organizational_unit().filter_map(|unit| unit.as_str().ok());
    // Only the API knows whether such a certificate has been revoked.
    if units.any(|unit| unit.starts_with(NODE_UID) || unit.starts_with(USER_UID)) {
        return None;
    }
    let name = leaf.subject().iter_common_name().next()?.as_str().ok()?;
    let groups = leaf.subject().iter_organization().filter_map(|group| group.as_str().ok());
    Some(json!({"username": name, "groups": Vec::from_iter(groups.chain(["system:authenticated"]))}))
}

pub async fn authorize(
    backend: &ServerContext,
    certified: Option<&Value>,
    head: &http::request::Parts,
) -> Result<(), Status> {
    if certified.is_some_and(|user| user["groups"].texts().any(|group| group == MASTERS)) {
        return Ok(());
    }
    let user = match certified {
        Some(user) => user.clone(),
        None => bearer(backend, head).await?,
    };
    let (verb, subresources) = rights_for(&head.method, head.uri.path());
    for subresource in subresources {
        let wanted = json!({"verb": verb, "resource": "nodes", "subresource": subresource, "name": backend.host.settings.node_name});
        let question = json!({"user": user["username"], "groups": user["groups"], "resourceAttributes": wanted});
        if review(backend, ACCESS_REVIEWS, question).await?["allowed"].flag() {
            return Ok(());
        }
    }
    let name = user["username"].text();
    let subresource = subresources[0];
    let why = format!("Forbidden (user={name}, verb={verb}, resource=nodes, subresource={subresource})");
    Err(Status::new(403, "Forbidden", why))
}

async fn bearer(backend: &ServerContext, head: &http::request::Parts) -> Result<Value, Status> {
    let given = head.headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let (_, token) =
        given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).ok_or_else(Status::unauthorized)?;
    let mut verdict = review(backend, TOKEN_REVIEWS, json!({"token": token.trim()})).await?;
    if verdict["authenticated"].flag() { Ok(verdict.remove("user")) } else { Err(Status::unauthorized()) }
}

/// The verb, and the subresources of the Node of which any one will do.
fn rights_for(method: &Method, path: &str) -> (&'static str, &'static [&'static str]) {
    match (method, path.split('/').find(|part| !part.is_empty()).unwrap_or_default()) {
        // A WebSocket begins with a GET, and the right to read must not be the right to run commands.
        (_, "exec" | "attach" | "portForward" | "relay") => ("create", &["proxy"]),
        (&Method::GET, "stats") => ("get", &["stats"]),
        (&Method::GET, "metrics") => ("get", &["metrics"]),
        (&Method::GET, "pods") => ("get", &["pods", "proxy"]),
        (&Method::GET, "healthz") => ("get", &["healthz", "proxy"]),
        (&Method::GET, _) => ("get", &["proxy"]),
        _ => ("create", &["proxy"]),
    }
}

async fn review(backend: &ServerContext, kind: Resource, spec: Value) -> Result<Value, Status> {
    let asked = async {
        let _turn = REVIEWS.acquire().await;
        backend.api.send(Action::create(kind.key("", ""), json!({"spec": spec})), None).await
    };
    let late = |_| Status::unavailable("the control plane does not answer");
    Ok(tokio::time::timeout(TIMEOUT, asked).await.map_err(late)??.object.remove("status"))
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, DnType};

    use super::*;

    #[test]
    fn a_certificate_names_its_user_and_groups() {
        let mut subject = CertificateParams::default();
        subject.distinguished_name.push(DnType::CommonName, MASTERS);
        subject.distinguished_name.push(DnType::OrganizationName, "staff");
        let certificate = subject.self_signed(&troupe_bus::tls::new_key().unwrap()).unwrap();
        let user = json!({"username": MASTERS, "groups": ["staff", "system:authenticated"]});
        assert_eq!((certified(Some(&[certificate.der().clone()])), certified(None)), (Some(user), None));
    }

    #[test]
    fn a_stream_needs_the_right_to_create_however_it_is_opened() {
        let paths = ["/exec/a/b/c", "//attach/a/b/c", "/portForward/a/b", "/containerLogs/a/b/c", "/stats/summary"];
        let rights = paths.map(|path| rights_for(&Method::GET, path)).map(|(verb, of)| format!("{verb} {}", of[0]));
        assert_eq!(rights, ["create proxy", "create proxy", "create proxy", "get proxy", "get stats"]);
    }
}
