//! Rotating the cluster's keys, and telling the cluster which ones it has.

mod reseal;

use std::convert::Infallible;
use std::sync::Arc;

use k8s_openapi::api::core::v1::{ConfigMap, Node};
use serde_json::{Value, json};
use troupe_bus::tls;
use troupe_model::json::merge_difference;
use troupe_model::node::CERTIFIED_BY;
use troupe_model::pki::{PublicKeys, Rotate, SigningKey};
use troupe_model::{Action, Key, Snapshot, Status, condition};
use troupe_pki::{KeyName, Keys};

use crate::api::Api;
use crate::commands;
use crate::keyring::KeyringError;
use crate::outbound::FRONT_PROXY_CLIENT;

const MAX_ROTATIONS: usize = 4;
const MAX_NAMED_NODES: usize = 10;

pub fn start(api: &Arc<Api>) {
    let troupe_bus::Runtime { supervisor, bus, .. } = &api.runtime;
    supervisor.serve(bus, MAX_ROTATIONS, api.clone(), rotate);
    supervisor.spawn("api/public-keys", api.clone(), keep_published);
    supervisor.spawn("api/reseal", api.clone(), reseal::keep_sealed);
}

async fn rotate(api: Arc<Api>, step: Rotate) -> Result<(), Status> {
    let names = |key| match key {
        SigningKey::Ca => &[KeyName::Ca, KeyName::FrontProxyCa][..],
        SigningKey::Tokens => &[KeyName::Tokens],
    };
    // An earlier step may have been cut off before it was published.
    publish(&api).await?;
    let stored = api.keyring.stored().await?;
    let add = |names| Ok::<_, KeyringError>(stored.rotate(names, &api.keyring.root()?)?);
    let update = match step {
        Rotate::Begin(key) => add(names(key))?,
        Rotate::SecretsKey => add(&[KeyName::Secrets])?,
        Rotate::Finish { key, force } => {
            let update = stored.retire(names(key));
            if key == SigningKey::Ca && !force && !update.remove.is_empty() {
                let pin = tls::pin_of_first(api.keyring.get().ca.bundle()).map_err(Status::internal)?;
                require_nodes_renewed(&api.runtime.cache.catch_up().await?, &pin)?;
            }
            update
        }
    };
    api.runtime.bus.ask(update).await?;
    publish(&api).await?;
    if matches!(step, Rotate::SecretsKey) {
        reseal::all(&api).await?;
    }
    api.write_kubeconfig().map_err(Status::from)
}

/// A Node without the annotation has not joined, or has been away since it did so with an earlier release.
fn require_nodes_renewed(cluster: &Snapshot, pin: &str) -> Result<(), Status> {
    let behind =
        cluster.all::<Node>(None).filter(|node| match node.field(&["metadata", "annotations", CERTIFIED_BY]) {
            Value::Null => !condition::holds(&node.field(&["status"]), "Ready"),
            certified_by => certified_by != pin,
        });
    match Vec::from_iter(behind.take(MAX_NAMED_NODES).map(|node| node.key.name.as_str())).join(", ") {
        names if names.is_empty() => Ok(()),
        names => {
            let why = format!("these nodes have no certificate from the new CA yet: {names}");
            Err(Status::new(409, "Conflict", format_args!("{why}. Wait for them, or lock them out with --force")))
        }
    }
}

/// The ConfigMaps that name the keys, each with its data.
fn config_maps(keys: &Keys) -> [(Key, Value); 2] {
    let for_extensions = json!({
        "client-ca-file": keys.ca.bundle(),
        "requestheader-client-ca-file": keys.front_proxy_ca.bundle(),
        "requestheader-allowed-names": json!([FRONT_PROXY_CLIENT]).to_string(),
        "requestheader-username-headers": r#"["X-Remote-User"]"#,
        "requestheader-uid-headers": r#"["X-Remote-Uid"]"#,
        "requestheader-group-headers": r#"["X-Remote-Group"]"#,
        "requestheader-extra-headers-prefix": r#"["X-Remote-Extra-"]"#,
    });
    [
        (PublicKeys::key(), json!(keys.public())),
        (Key::of::<ConfigMap>("kube-system", "extension-apiserver-authentication"), for_extensions),
    ]
}

fn correction(cluster: &Snapshot, keys: &Keys) -> Option<Action> {
    config_maps(keys).into_iter().find_map(|(key, data)| match cluster.get(&key) {
        None => Some(Action::create(key, json!({"data": data}))),
        Some(found) => Some(Action::patch(found, json!({"data": merge_difference(&found.field(&["data"]), &data)?}))),
    })
}

/// Makes the ConfigMaps say what the store has, and takes those keys into use.
///
/// The keys are read after the snapshot that each write assumes, so no actor can publish older ones over newer.
pub async fn publish(api: &Api) -> Result<(), Status> {
    loop {
        let cluster = api.runtime.cache.catch_up().await?;
        let Some(action) = correction(&cluster, &*api.keyring.read().await?) else {
            return Ok(api.keyring.catch_up(&cluster).await?);
        };
        commands::act(api, action).await?;
    }
}

async fn keep_published(api: Arc<Api>) -> Result<Infallible, Status> {
    let mut keys = api.keyring.subscribe();
    loop {
        let held = keys.borrow_and_update().clone();
        api.write_kubeconfig()?;
        tokio::select! {
            _ = keys.changed() => {}
            () = api.runtime.cache.until(config_maps(&held).map(|(key, _)| key), |cluster| correction(cluster, &held).is_some()) => publish(&api).await?,
        }
    }
}

#[cfg(test)]
mod tests {
    use troupe_kinds::fixture;

    use super::*;

    #[test]
    fn the_old_ca_is_kept_for_nodes_that_may_still_need_it() {
        let node = |name: &str, certified_by: Option<&str>, ready: &str| {
            let annotations = certified_by.map(|pin| json!({CERTIFIED_BY: pin}));
            json!({
                "apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "annotations": annotations},
                "status": {"conditions": [{"type": "Ready", "status": ready}]},
            })
        };
        let cluster = fixture::cluster([
            node("away", None, "Unknown"),
            node("behind", Some("old"), "True"),
            node("local", None, "True"),
            node("renewed", Some("new"), "Unknown"),
        ]);
        assert!(require_nodes_renewed(&cluster, "new").unwrap_err().message.contains("yet: away, behind. Wait"));
    }
}
