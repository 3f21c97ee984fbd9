//! `troupe user`: kubeconfigs for colleagues, made with the caller's own rights and Kubernetes' own API.
//!
//! A user is a ClusterRoleBinding that grants nothing new. Their certificates name its UID, and so end with it.

mod pod_security;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use base64::prelude::*;
use http::Method;
use rcgen::{CertificateParams, DistinguishedName, DnType};
use serde_json::{Value, json};
use troupe_bus::{Backoff, tls};
use troupe_model::pki::{CLIENT_SIGNER, USER_UID};
use troupe_model::user::USER_RECORD_PREFIX;
use troupe_model::{Json, condition};
use troupe_pki::ca::KeyPairPem;
use troupe_pki::kubeconfig::Kubeconfig;

use self::pod_security::PodSecurity;
use super::api::ApiClient;
use super::arguments::{AddUser, UserArguments, UserCommand};
use crate::directory;
use crate::error::{Error, Result};
use crate::settings::Settings;
use crate::terminal::{answer, note, quoted, table};

const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";
const CSRS: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";
/// On a user's record and on their bindings.
const LABEL: &str = "troupe.io/user";
/// The longest common name that X.509 allows.
const MAX_NAME_BYTES: usize = 64;
const READS: [&str; 3] = ["get", "list", "watch"];
const SIGNING_TIMEOUT: Duration = Duration::from_secs(30);

pub async fn user(settings: &Settings, UserArguments { command, access }: UserArguments) -> Result<()> {
    let client = |action| ApiClient::new(settings, &access, action);
    match command {
        UserCommand::Add(asked) => add(&client("add the user").await?, &asked).await,
        UserCommand::List => list(&client("list the users").await?).await,
        UserCommand::Remove { name } => {
            let client = client("remove the user").await?;
            let path = format!("{RBAC}/clusterrolebindings/{USER_RECORD_PREFIX}{name}");
            client
                .find(Method::DELETE, &path)
                .await?
                .ok_or_else(|| client.failed(format!("no user is named {name}")))?;
            note(format_args!("{name} can no longer sign in"));
            Ok(())
        }
    }
}

/// A name goes into a path, a file's name and a certificate as it is.
pub fn parse_name(name: &str) -> Result<String, String> {
    let is_plain = name.starts_with(|it: char| it.is_ascii_alphanumeric())
        && name.chars().all(|it| it.is_ascii_alphanumeric() || "._@-".contains(it));
    match is_plain && name.len() <= MAX_NAME_BYTES {
        true => Ok(name.into()),
        false => {
            Err(format!("use up to {MAX_NAME_BYTES} letters, digits and . _ @ -, and begin with a letter or a digit"))
        }
    }
}

async fn add(client: &ApiClient, asked: &AddUser) -> Result<()> {
    let AddUser { name, role, .. } = asked;
    let namespaces = match &asked.namespace[..] {
        [] if !asked.all_namespaces => vec![client.default_namespace().into()],
        named => named.to_vec(),
    };
    // All that can be refused is tried first, so that a mistake leaves nothing behind.
    std::fs::create_dir_all(&asked.into).map_err(Error::file("make", &asked.into))?;
    let rules = client.send(Method::GET, &format!("{RBAC}/clusterroles/{}", segment(role)), &Value::Null).await?;
    let server = server(client, asked).await?;
    let ca =
        client.send(Method::GET, "/api/v1/namespaces/kube-system/configmaps/kube-root-ca.crt", &Value::Null).await?;
    let places =
        Vec::from_iter(namespaces.iter().map(|it| Some(it.as_str())).chain(asked.all_namespaces.then_some(None)));
    let grant = format!("{USER_RECORD_PREFIX}{name}:{role}");
    for namespace in &places {
        Binding { name: &grant, namespace: *namespace, user: name, role, owner: None }
            .apply(client, "&dryRun=All")
            .await?;
    }
    let can_write = rules["rules"].items().iter().any(|rule| rule["verbs"].texts().any(|verb| !READS.contains(&verb)));
    let mut levels = Vec::new();
    for namespace in namespaces.iter().filter(|_| can_write || asked.pod_security.is_some()) {
        levels.extend(PodSecurity::for_namespace(client, namespace, asked.pod_security.as_deref()).await?);
    }

    for level in levels {
        level.apply(client).await?;
    }
    let record = format!("{USER_RECORD_PREFIX}{name}");
    let record = Binding { name: &record, namespace: None, user: name, role: "system:basic-user", owner: None };
    let record = record.apply(client, "").await?;
    let identity = certify(client, asked, record["metadata"]["uid"].text()).await?;
    for namespace in places {
        Binding { name: &grant, namespace, user: name, role, owner: Some(&record) }.apply(client, "").await?;
    }
    let namespace = namespaces.first().map(String::as_str);
    let kubeconfig =
        Kubeconfig { server: &server, ca: ca["data"]["ca.crt"].text(), user: name, identity: &identity, namespace };
    let file = asked.into.join(format!("{name}.kubeconfig"));
    directory::write_private(&file, &kubeconfig.to_yaml().map_err(|error| client.failed(error))?)?;
    let place = if asked.all_namespaces { "every namespace".into() } else { namespaces.join(", ") };
    note(format_args!("{name} has the role {role} in {place}, at {server}. Give them this kubeconfig:"));
    answer(quoted(&file));
    Ok(())
}

fn segment(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>().replace('+', "%20")
}

struct Binding<'a> {
    name: &'a str,
    /// `None` for the whole cluster.
    namespace: Option<&'a str>,
    user: &'a str,
    role: &'a str,
    owner: Option<&'a Value>,
}

impl Binding<'_> {
    async fn apply(&self, client: &ApiClient, options: &str) -> Result<Value> {
        let (kind, collection) = match self.namespace {
            Some(namespace) => ("RoleBinding", format!("namespaces/{}/rolebindings", segment(namespace))),
            None => ("ClusterRoleBinding", "clusterrolebindings".into()),
        };
        let mut metadata = json!({"name": self.name, "labels": {LABEL: "true"}});
        if let Some(owner) = self.owner {
            let [name, uid] = ["name", "uid"].map(|field| &owner["metadata"][field]);
            metadata.push(
                "ownerReferences",
                json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name, "uid": uid}),
            );
        }
        let group = "rbac.authorization.k8s.io";
        let binding = json!({
            "apiVersion": format!("{group}/v1"), "kind": kind, "metadata": metadata,
            "roleRef": {"apiGroup": group, "kind": "ClusterRole", "name": self.role},
            "subjects": [{"apiGroup": group, "kind": "User", "name": self.user}],
        });
        let path = format!("{RBAC}/{collection}/{}?fieldManager=troupe-user&force=true{options}", segment(self.name));
        client.send(Method::PATCH, &path, &binding).await
    }
}

/// The caller's own address for the API, unless that is of use on its host alone.
async fn server(client: &ApiClient, asked: &AddUser) -> Result<String> {
    let url = asked.server.as_ref().unwrap_or(&client.server);
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    if url.scheme_str() != Some("https") {
        return Err(client.failed(format!("{url} is not an https URL")));
    } else if asked.server.is_some() || (host != "localhost" && !host.parse().is_ok_and(|it: IpAddr| it.is_loopback()))
    {
        return Ok(url.to_string().trim_end_matches('/').into());
    }
    let versions = client.send(Method::GET, "/api", &Value::Null).await?;
    Ok(format!("https://{}", versions["serverAddressByClientCIDRs"][0]["serverAddress"].text()))
}

/// Makes a key here, and has the cluster sign it.
async fn certify(client: &ApiClient, asked: &AddUser, uid: &str) -> Result<KeyPairPem> {
    let key = tls::new_key().map_err(|error| client.failed(error))?;
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, &asked.name);
    params.distinguished_name.push(DnType::OrganizationalUnitName, format!("{USER_UID}{uid}"));
    let request = params.serialize_request(&key).and_then(|it| it.pem()).map_err(|error| client.failed(error))?;
    let spec = json!({
        "request": BASE64_STANDARD.encode(request), "signerName": CLIENT_SIGNER, "usages": ["client auth"],
        "expirationSeconds": asked.lifetime.as_secs(),
    });
    let mut csr =
        client.send(Method::POST, CSRS, &json!({"metadata": {"generateName": "troupe-user-"}, "spec": spec})).await?;
    let path = format!("{CSRS}/{}", csr["metadata"]["name"].text());
    csr.slot("status").push("conditions", json!({"type": "Approved", "status": "True", "reason": "TroupeUserAdd"}));
    client.send(Method::PUT, &format!("{path}/approval"), &csr).await?;
    let signed = async {
        let mut looks = 0;
        loop {
            let status = client.send(Method::GET, &path, &Value::Null).await?.remove("status");
            if let Some(certificate) = status["certificate"].as_str() {
                return BASE64_STANDARD.decode(certificate).map_err(|error| client.failed(error));
            } else if condition::holds(&status, "Failed") {
                return Err(client.failed(condition::find(&status, "Failed")["message"].text()));
            }
            looks += 1;
            tokio::time::sleep(Backoff::RECONNECT.after(looks)).await;
        }
    };
    let late = |_| client.failed("no certificate was issued: see whether the controllers run, with `troupe status`");
    let certificate = tokio::time::timeout(SIGNING_TIMEOUT, signed).await.map_err(late)??;
    Ok(KeyPairPem { certificate: String::from_utf8_lossy(&certificate).into(), key: key.serialize_pem() })
}

async fn list(client: &ApiClient) -> Result<()> {
    let mut bindings = Vec::new();
    for collection in ["clusterrolebindings", "rolebindings"] {
        let path = format!("{RBAC}/{collection}?labelSelector={}", segment(LABEL));
        bindings.extend_from_slice(client.send(Method::GET, &path, &Value::Null).await?["items"].items());
    }
    let mut roles = BTreeMap::<_, Vec<_>>::new();
    for binding in &bindings {
        let place = binding["metadata"]["namespace"].as_str().unwrap_or("every namespace");
        let held = roles.entry(binding["metadata"]["ownerReferences"][0]["uid"].text()).or_default();
        held.push(format!("{} in {place}", binding["roleRef"]["name"].text()));
    }
    let records = bindings.iter().filter(|binding| binding["metadata"]["ownerReferences"].is_null());
    let rows = records.map(|record| {
        let held = roles.get(record["metadata"]["uid"].text()).map(|held| held.join(", ")).unwrap_or_default();
        [record["subjects"][0]["name"].text().into(), record["metadata"]["creationTimestamp"].text().into(), held]
    });
    answer(table(["NAME", "ADDED", "ROLES"], rows).trim_end());
    Ok(())
}
