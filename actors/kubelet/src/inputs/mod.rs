//! What a pod reads from the cluster: ConfigMaps, Secrets and tokens. They are kept, to serve through an outage.

mod downward;
mod environment;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Secret, ServiceAccount};
use serde_json::{Value, json};
use troupe_model::kinds::Subresource;
use troupe_model::meta::Uid;
use troupe_model::pki::PublicKeys;
use troupe_model::{Action, Json, Key, Object, Revision, Snapshot, Status, Verb, time};

pub use self::environment::{Variables, expand};
use crate::api::ApiWriter;
use crate::desired::DesiredPod;
use crate::error::{Error, Result};
use crate::host::Host;
use crate::static_pods;
use crate::wakes::Wakes;

/// A reconcile does not wait longer than this for the control plane.
const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_TOKEN_USE: i64 = 86_400;
const BETWEEN_RENEWALS: i64 = 30;

/// A ConfigMap's or a Secret's data.
pub type Entries = BTreeMap<String, Vec<u8>>;

#[derive(Default)]
pub struct SourceCache {
    /// Each with the revision that the cache showed when it was read.
    objects: HashMap<Key, (Option<Revision>, Option<Arc<Object>>)>,
    /// By audience and lifetime, each with the time to renew it.
    tokens: HashMap<(String, i64), (String, Timestamp)>,
    /// The key that was signing tokens when those were last looked at.
    token_key: Option<String>,
}

/// All that a pod's environment and volumes are made from.
pub struct Inputs<'a> {
    pub host: &'a Host,
    pub api: &'a Arc<dyn ApiWriter>,
    pub pod_wakes: &'a Wakes<Uid>,
    pub desired: &'a DesiredPod<'a>,
    pub cluster: &'a Snapshot,
    pub addresses: &'a [String],
    pub sources: &'a mut SourceCache,
}

impl SourceCache {
    pub fn next_renewal(&self) -> Option<Timestamp> {
        self.tokens.values().map(|(_, renew_at)| *renew_at).min()
    }
}

impl Inputs<'_> {
    /// An object that the pod refers to. It is `None` only if it is `optional` and known not to exist.
    pub async fn fetch(&mut self, key: Key, optional: bool) -> Result<Option<Arc<Object>>> {
        self.require_api(&key)?;
        let cached = self.cluster.get(&key);
        if cached.is_some() && !key.is::<Secret>() {
            return Ok(cached.cloned());
        }
        // The cache has only a Secret's ciphertext, and may not yet have what a new pod needs.
        let seen = cached.map(|cached| cached.revision);
        let held = self.sources.objects.get(&key).filter(|(_, object)| optional || object.is_some()).cloned();
        let object = match held {
            Some((then, object)) if then == seen => object,
            _ => match self.ask(Action::new(key.clone(), Verb::Get)).await {
                Ok(found) => Some(Arc::new(Object::new(key.clone(), seen.unwrap_or_default(), Object::encode(&found)))),
                Err(status) if status.is_not_found() => None,
                Err(status) => return Err(status.into()),
            },
        };
        self.sources.objects.insert(key.clone(), (seen, object.clone()));
        if object.is_none() && !optional {
            let kind = key.resource.plural.trim_end_matches('s');
            return Err(Error::refused(format!("{kind} {:?} not found", key.name)));
        }
        Ok(object)
    }

    /// A token for the pod's service account. It is renewed at four fifths of its life, and when the key is rotated.
    pub async fn token(&mut self, audience: &str, seconds: i64) -> Result<String> {
        let desired = self.desired;
        let now = Timestamp::now();
        if let Some(PublicKeys { token_key, .. }) = PublicKeys::of(self.cluster)
            && self.sources.token_key.replace(token_key.clone()).is_some_and(|earlier| earlier != token_key)
        {
            self.sources.tokens.values_mut().for_each(|(_, renew_at)| *renew_at = now);
        }
        let which = (audience.to_owned(), seconds);
        let held = self.sources.tokens.get(&which).cloned();
        if let Some((token, _)) = held.as_ref().filter(|(_, renew_at)| now < *renew_at) {
            return Ok(token.clone());
        }
        let account = desired.spec.service_account_name.as_deref().unwrap_or("default");
        let account = Key::of::<ServiceAccount>(desired.namespace(), account);
        self.require_api(&account)?;
        let request = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": {
            "audiences": Vec::from_iter((!audience.is_empty()).then_some(audience)),
            "expirationSeconds": seconds,
            "boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": desired.object.key.name, "uid": desired.uid()},
        }});
        let (token, good_for) = match self.ask(Action::create(account, request).through(Subresource::Token)).await {
            Ok(answer) => {
                let granted = answer["spec"]["expirationSeconds"].as_i64().unwrap_or(seconds).min(seconds);
                (answer["status"]["token"].text().to_owned(), (granted / 5 * 4).clamp(BETWEEN_RENEWALS, MAX_TOKEN_USE))
            }
            Err(status) => {
                (held.ok_or_else(|| Error::refused(format!("failed to fetch token: {status}")))?.0, BETWEEN_RENEWALS)
            }
        };
        self.sources.tokens.insert(which, (token.clone(), time::after(now, good_for)));
        Ok(token)
    }

    fn require_api(&self, key: &Key) -> Result<()> {
        match static_pods::is_static(self.desired.object) {
            true => Err(Error::refused(format!("a static pod cannot refer to {key}"))),
            false => Ok(()),
        }
    }

    async fn ask(&self, action: Action) -> Result<Value, Status> {
        let answer = tokio::time::timeout(TIMEOUT, self.api.send(action, Some(self.desired.object.revision)));
        Ok(answer.await.map_err(|_| Status::unavailable("the control plane does not answer"))??.object)
    }
}

pub fn entries(object: &Object) -> Entries {
    let data = object.field(&["data"]);
    let binary = object.field(&["binaryData"]);
    let (plain, encoded) = if object.key.is::<Secret>() { (Value::Null, data) } else { (data, binary) };
    let plain = plain.entries().map(|(name, text)| (name.into(), text.text().into()));
    plain
        .chain(encoded.entries().filter_map(|(name, text)| Some((name.into(), STANDARD.decode(text.text()).ok()?))))
        .collect()
}
