//! Signs approved CertificateSigningRequests for the three signers that a cluster has built in.

use std::sync::Arc;
use std::time::Duration;

use base64::prelude::*;
use k8s_openapi::api::certificates::v1::CertificateSigningRequest;
use rcgen::{ExtendedKeyUsagePurpose, KeyUsagePurpose, SanType};
use serde_json::Value;
use troupe_bus::Client;
use troupe_bus::shell::{self, Reconciler, Turn};
use troupe_model::{Action, Event, Json, Key, Resource, Snapshot, Status, Timestamp};

use crate::api::Api;
use crate::auth::{NODE_PREFIX, NODES};
use crate::keys::authority::{Authority, Profile, SigningRequest, YEAR};
use crate::registry::naming::set_condition;

pub const CLIENT_SIGNER: &str = "kubernetes.io/kube-apiserver-client";
const NODE_CLIENT_SIGNER: &str = "kubernetes.io/kube-apiserver-client-kubelet";
const NODE_SERVING_SIGNER: &str = "kubernetes.io/kubelet-serving";

pub fn start(api: &Arc<Api>) {
    api.stage.supervisor.spawn("api/signer", api.clone(), |api| async move {
        let term = |fence| {
            let signer =
                Signer { client: Client::new(&api.stage, "certificate-signer", Some(fence)), api: api.clone() };
            shell::run(&api.stage.cache, Arc::new(signer), futures::stream::empty())
        };
        Err::<(), _>(api.stage.leases.hold("signer", term).await)
    });
}

struct Signer {
    api: Arc<Api>,
    client: Client,
}

impl Reconciler for Signer {
    type Key = Key;
    type Error = Status;

    fn watches(&self, resource: &Resource) -> bool {
        resource.is::<CertificateSigningRequest>()
    }

    fn wakes(&self, event: &Event, _: &Snapshot) -> Vec<Key> {
        vec![event.key.clone()]
    }

    async fn reconcile(&self, turn: Turn<Key>) -> Result<Option<Duration>, Status> {
        let Some(object) = turn.cluster.get(&turn.key) else { return Ok(None) };
        let (spec, before) = (object.field(&["spec"]), object.field(&["status"]));
        let has = |kind: &str| {
            before["conditions"].items().iter().any(|found| found["type"] == kind && found["status"] == "True")
        };
        let ours = [CLIENT_SIGNER, NODE_CLIENT_SIGNER, NODE_SERVING_SIGNER].contains(&spec["signerName"].text());
        if !ours || !has("Approved") || has("Denied") || has("Failed") || !before["certificate"].is_null() {
            return Ok(None);
        }
        let mut after = before.clone();
        match sign(&self.api.keys.authority, &spec) {
            Ok(certificate) => after.set("certificate", BASE64_STANDARD.encode(certificate)),
            Err(why) => set_condition(&mut after, "Failed", true, "SignerValidationFailure", &why, Timestamp::now()),
        }
        if let Some(action) = Action::set_status(object, &before, &after) {
            self.client.send(action, turn.cause).await?;
        }
        Ok(None)
    }
}

/// The certificate as PEM, or which of its signer's rules the request breaks.
fn sign(authority: &Authority, spec: &Value) -> Result<String, String> {
    let pem = BASE64_STANDARD.decode(spec["request"].text()).map_err(|error| error.to_string())?;
    let request = SigningRequest::from_pem(&pem).map_err(|error| error.to_string())?;
    let (signer, names) = (spec["signerName"].text(), &request.alternative_names);
    let (usage, purpose) = match signer {
        NODE_SERVING_SIGNER => ("server auth", ExtendedKeyUsagePurpose::ServerAuth),
        _ => ("client auth", ExtendedKeyUsagePurpose::ClientAuth),
    };
    let usages: Vec<&str> = spec["usages"].texts().collect();
    let is_node = request.common_name.starts_with(NODE_PREFIX) && request.organizations == [NODES];
    let hosts_only =
        !names.is_empty() && names.iter().all(|name| matches!(name, SanType::DnsName(_) | SanType::IpAddress(_)));
    if !usages.contains(&usage)
        || usages.iter().any(|asked| ![usage, "digital signature", "key encipherment"].contains(asked))
    {
        return Err(format!("the usages must be {usage}, and at most digital signature and key encipherment besides"));
    } else if signer != CLIENT_SIGNER && !is_node {
        return Err(format!("the subject must be {NODE_PREFIX}NAME, in the organization {NODES} alone"));
    } else if signer == NODE_CLIENT_SIGNER && !names.is_empty() {
        return Err("subject alternative names are not allowed".into());
    } else if signer == NODE_SERVING_SIGNER && !hosts_only {
        return Err("the subject alternative names must be one or more DNS names and IP addresses".into());
    }

    let lasting = spec["expirationSeconds"].as_i64().map_or(YEAR, |seconds| YEAR.min(time::Duration::seconds(seconds)));
    let mut profile = Profile::new(&request.common_name, lasting);
    profile.0.key_usages.extend(usages.contains(&"key encipherment").then_some(KeyUsagePurpose::KeyEncipherment));
    (profile.0.extended_key_usages, profile.0.subject_alt_names) = (vec![purpose], names.clone());
    authority.grant(profile, &request).map_err(|error| error.to_string())
}
