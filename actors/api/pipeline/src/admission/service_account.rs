//! Gives a new pod its service account's token and pull secrets.

use k8s_openapi::api::core::v1::{Secret, ServiceAccount};
use serde_json::{Value, json};
use troupe_kinds::named_by;
use troupe_model::kinds::Subresource;
use troupe_model::pod::Pod;
use troupe_model::token::MOUNTED_SECONDS;
use troupe_model::{Json, Status, names};
use uuid::Uuid;

use super::Attributes;
use crate::attempt::Attempt;

const VOLUME_PREFIX: &str = "kube-api-access-";
const ONLY_LISTED_SECRETS: &str = "kubernetes.io/enforce-mountable-secrets";
const MOUNT_PATH: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// Whether the pod only shows a static pod, which its node runs from a file.
pub fn is_mirror(pod: &Value) -> bool {
    !pod["metadata"]["annotations"][troupe_model::pod::MIRROR].is_null()
}

pub fn attach(attempt: &mut Attempt, change: &Attributes, pod: &mut Value) -> Result<(), Status> {
    if !change.creates::<Pod>() || is_mirror(pod) {
        return Ok(());
    }
    // The pods of one owner name the volume alike, so that the cache can keep one spec for them all.
    let owner = pod["metadata"]["ownerReferences"][0]["uid"].as_str().and_then(|uid| Uuid::parse_str(uid).ok());
    let entropy = owner.map_or_else(|| attempt.env.entropy(), |uid| uid.as_u128()) as u64;
    let spec = pod.slot("spec");
    spec.set_default("serviceAccountName", "default");
    spec.set("serviceAccount", spec["serviceAccountName"].clone());
    let namespace = &attempt.key.namespace;
    let name = spec["serviceAccountName"].text();
    let Some(account) = attempt.cluster.find::<ServiceAccount>(namespace, name) else {
        attempt.refusal_may_pass = name == "default";
        return Err(attempt.forbid(format_args!(
            "error looking up service account {namespace}/{name}: serviceaccount {name:?} not found"
        )));
    };
    let account = account.decoded::<ServiceAccount>()?;
    if spec["imagePullSecrets"].items().is_empty() {
        spec.set("imagePullSecrets", json!(account.image_pull_secrets));
    }
    if spec["automountServiceAccountToken"].as_bool().or(account.automount_service_account_token).unwrap_or(true) {
        mount_token(spec, entropy);
    }
    Ok(())
}

fn mount_token(spec: &mut Value, entropy: u64) {
    let present =
        spec["volumes"].items().iter().map(|volume| volume["name"].text()).find(|name| name.starts_with(VOLUME_PREFIX));
    let is_new = present.is_none();
    let name = present.map_or_else(|| names::generate(VOLUME_PREFIX, entropy), String::from);
    let mut mounted = false;
    for list in ["initContainers", "containers"] {
        for container in spec.items_mut(list) {
            if !container["volumeMounts"].items().iter().any(|mount| mount["mountPath"] == MOUNT_PATH) {
                container.push("volumeMounts", json!({"name": name, "readOnly": true, "mountPath": MOUNT_PATH}));
                mounted = true;
            }
        }
    }
    if mounted && is_new {
        let namespace =
            json!({"path": "namespace", "fieldRef": {"apiVersion": "v1", "fieldPath": "metadata.namespace"}});
        let sources = json!([
            {"serviceAccountToken": {"expirationSeconds": MOUNTED_SECONDS, "path": "token"}},
            {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
            {"downwardAPI": {"items": [namespace]}},
        ]);
        spec.push("volumes", json!({"name": name, "projected": {"defaultMode": 0o644, "sources": sources}}));
    }
}

/// A node writes its own mirror pods, so one that named an object would let the node read whatever it liked.
pub fn check_mirror_pod(attempt: &mut Attempt, change: &Attributes, pod: &Value) -> Result<(), Status> {
    if change.creates::<Pod>()
        && is_mirror(pod)
        && let Some(named) = named_by(&attempt.key, &pod["spec"]).first()
    {
        return Err(attempt.forbid(format_args!("a mirror pod may not reference {}", named.resource)));
    }
    Ok(())
}

/// An account can confine its pods to the Secrets that it lists.
pub fn check_secrets(attempt: &mut Attempt, change: &Attributes, pod: &Value) -> Result<(), Status> {
    if !change.creates::<Pod>() && change.subresource != Some(Subresource::EphemeralContainers) {
        return Ok(());
    }
    let name = pod["spec"]["serviceAccountName"].text();
    let Some(account) = attempt.cluster.find::<ServiceAccount>(&attempt.key.namespace, name) else { return Ok(()) };
    let account = account.decoded::<ServiceAccount>()?;
    let setting = account.metadata.annotations.as_ref().and_then(|annotations| annotations.get(ONLY_LISTED_SECRETS));
    if !setting.is_some_and(|setting| setting.eq_ignore_ascii_case("true")) {
        return Ok(());
    }
    let mut spec = pod["spec"].clone();
    let pulls = json!({"imagePullSecrets": spec.remove("imagePullSecrets")});
    for (part, listed) in [(spec, json!(account.secrets)), (pulls, json!(account.image_pull_secrets))] {
        let is_listed = |secret: &str| listed.items().iter().any(|listed| listed["name"] == secret);
        if let Some(stray) =
            named_by(&attempt.key, &part).iter().find(|key| key.is::<Secret>() && !is_listed(&key.name))
        {
            return Err(attempt.forbid(format_args!(
                "secret {:?} is not allowed because service account {name} does not reference that secret",
                stray.name
            )));
        }
    }
    Ok(())
}
