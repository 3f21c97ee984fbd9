//! Reads the TLS Secrets of the Ingresses that Troupe serves. The cache has only their ciphertext, so the API is asked.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::api::networking::v1::{Ingress, IngressClass};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use troupe_bus::{Client, Deltas, tls};
use troupe_model::ingress::is_built_in;
use troupe_model::{Action, Event, Json, Key, Snapshot, Verb};

use super::routing;
use crate::catalog::ServiceName;

const READS_AT_ONCE: usize = 16;
const READ_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum BadKeyPair {
    #[error("tls.crt holds no PEM certificate")]
    NoCertificate,
    #[error("tls.key holds no PEM private key")]
    NoKey,
    #[error("tls.key is of a kind or a size that is not supported")]
    UnsupportedKey,
    #[error("tls.key is not the key of the first certificate in tls.crt")]
    Mismatch,
}

/// As PEM. It has no `Debug`, because the key is secret.
#[derive(Serialize, Deserialize)]
pub struct KeyPair {
    chain: Vec<u8>,
    key: Vec<u8>,
}

impl KeyPair {
    pub fn of(secret: &Value) -> Self {
        let bytes = |name: &str| BASE64_STANDARD.decode(secret["data"][name].text()).unwrap_or_default();
        Self { chain: bytes("tls.crt"), key: bytes("tls.key") }
    }

    /// The certificate is the client's to judge. rustls's own check of the pair would refuse X.509 v1, among others.
    pub fn certified(&self) -> Result<CertifiedKey, BadKeyPair> {
        let chain = CertificateDer::pem_slice_iter(&self.chain).collect::<Result<Vec<_>, _>>();
        let chain = chain.or(Err(BadKeyPair::NoCertificate))?;
        let leaf = chain.first().and_then(|leaf| x509_parser::parse_x509_certificate(leaf).ok());
        let (_, leaf) = leaf.ok_or(BadKeyPair::NoCertificate)?;
        let key = PrivateKeyDer::from_pem_slice(&self.key).or(Err(BadKeyPair::NoKey))?;
        let key = tls::provider().key_provider.load_private_key(key).or(Err(BadKeyPair::UnsupportedKey))?;
        if key.public_key().is_some_and(|public| *public != *leaf.public_key().raw) {
            return Err(BadKeyPair::Mismatch);
        }
        Ok(CertifiedKey::new(chain, key))
    }
}

pub fn named(cluster: &Snapshot) -> BTreeSet<ServiceName> {
    let served = cluster.all::<Ingress>(None).filter(|ingress| is_built_in(ingress, cluster));
    served.flat_map(|ingress| routing::secrets(ingress)).collect()
}

pub struct Certificates {
    client: Client,
    /// Whether each Secret that is named has been read since it last changed.
    is_read: HashMap<ServiceName, bool>,
}

impl Certificates {
    pub fn new(client: Client) -> Self {
        Self { client, is_read: HashMap::new() }
    }

    pub fn note(&mut self, Deltas { deltas, cluster }: &Deltas) {
        if deltas.iter().any(|delta| delta.key.is::<Ingress>() || delta.key.is::<IngressClass>()) {
            let is_read = |secret: ServiceName| (secret.clone(), self.is_read.get(&secret) == Some(&true));
            self.is_read = named(cluster).into_iter().map(is_read).collect();
        }
        for delta in deltas.iter().filter(|delta| delta.key.is::<Secret>()) {
            self.is_read.entry((delta.key.namespace.clone(), delta.key.name.clone())).and_modify(|it| *it = false);
        }
    }

    pub fn has_unread(&self) -> bool {
        self.is_read.values().any(|is_read| !is_read)
    }

    /// What has changed, with `None` for a Secret that is gone. While the API is away, or a Secret is damaged, the last
    /// good certificate stays in use.
    pub async fn read(&mut self, cluster: &Snapshot) -> Vec<(ServiceName, Option<KeyPair>)> {
        let unread = self.is_read.iter().filter(|(_, is_read)| !**is_read).map(|(secret, _)| secret.clone());
        let ask = |secret: ServiceName| {
            let answer = self.client.send(Action::new(Key::of::<Secret>(&secret.0, &secret.1), Verb::Get), None);
            async { (secret, tokio::time::timeout(READ_TIMEOUT, answer).await) }
        };
        let answers: Vec<_> =
            stream::iter(Vec::from_iter(unread.map(ask))).buffer_unordered(READS_AT_ONCE).collect().await;
        let mut changed = Vec::new();
        for (secret, answer) in answers {
            match answer {
                Ok(Ok(answer)) => {
                    let pair = KeyPair::of(&answer.object);
                    match pair.certified() {
                        Ok(_) => changed.push((secret.clone(), Some(pair))),
                        Err(why) => self.warn(cluster, &secret, &why.to_string()),
                    }
                }
                Ok(Err(status)) if status.is_not_found() => {
                    self.warn(cluster, &secret, "it does not exist");
                    changed.push((secret.clone(), None));
                }
                _ => continue,
            }
            self.is_read.insert(secret, true);
        }
        changed
    }

    fn warn(&self, cluster: &Snapshot, secret: &ServiceName, why: &str) {
        let message = format!("The Secret {:?} cannot be used for TLS: {why}", secret.1);
        for ingress in cluster.all::<Ingress>(Some(&secret.0)) {
            if routing::secrets(ingress).contains(secret) && is_built_in(ingress, cluster) {
                self.client.notify(Event::warning(ingress, "BadCertificate", &message), None);
            }
        }
    }
}
