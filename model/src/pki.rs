//! The cluster's keys, which only api actors have: what is published of them, and what is asked of them.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::ConfigMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::request::Request;
use crate::{Key, Snapshot, Status};

/// The group of administrators. The api actor's own client certificate is in it.
pub const MASTERS: &str = "system:masters";

/// In a certificate, an organizational unit of one of these and then a UID. The certificate ends with that object, so
/// it counts only where that can be checked.
pub const NODE_UID: &str = "node-uid:";
pub const USER_UID: &str = "user-uid:";

pub const CLIENT_SIGNER: &str = "kubernetes.io/kube-apiserver-client";
pub const NODE_CLIENT_SIGNER: &str = "kubernetes.io/kube-apiserver-client-kubelet";
pub const NODE_SERVING_SIGNER: &str = "kubernetes.io/kubelet-serving";

/// Asks one of those three signers for the certificate of an approved CertificateSigningRequest.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SignCsr {
    pub spec: Value,
}

/// The certificate as PEM, or which of its signer's rules the request breaks.
pub type Signed = Result<String, String>;

impl Request for SignCsr {
    const SUBJECT: &'static str = "troupe.api.sign-csr";
    type Reply = Result<Signed, Status>;
}

/// Asks for [`PublicKeys::ca`].
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ReadCa;

impl Request for ReadCa {
    const SUBJECT: &'static str = "troupe.api.authority";
    type Reply = Result<String, Status>;
}

/// Asks for the certificate that a kubelet serves with. The private key stays on the node.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SignNodeCertificate {
    pub node: String,
    pub addresses: Vec<IpAddr>,
    /// A PEM signing request, of which only the public key counts.
    pub request: String,
}

impl Request for SignNodeCertificate {
    const SUBJECT: &'static str = "troupe.api.node-certificate";
    /// The certificate, as PEM.
    type Reply = Result<String, Status>;
}

/// Broadcast to have every api actor replace the certificate that it serves with.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct RenewCertificates;

impl Request for RenewCertificates {
    const SUBJECT: &'static str = "troupe.api.renew-certificates";
    type Reply = ();
}

/// The `data` of the ConfigMap by which every actor and every node learns of a rotation. Api actors keep it true.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct PublicKeys {
    /// Every CA that is trusted, as PEM. The one that signs comes first.
    #[serde(rename = "ca.crt")]
    pub ca: String,
    /// The ID of the key that signs tokens.
    pub token_key: String,
    /// That of the key before it, while its tokens are still accepted.
    pub previous_token_key: String,
    /// The fingerprint of the key that seals Secrets.
    pub secrets_key: String,
}

impl PublicKeys {
    const NAMESPACE: &str = "kube-system";
    const NAME: &str = "troupe-keys";

    pub fn key() -> Key {
        Key::of::<ConfigMap>(Self::NAMESPACE, Self::NAME)
    }

    pub fn is_at(key: &Key) -> bool {
        key.name == Self::NAME && key.namespace == Self::NAMESPACE && key.is::<ConfigMap>()
    }

    /// `None` until an api actor has started.
    pub fn of(cluster: &Snapshot) -> Option<Self> {
        Self::deserialize(cluster.get(&Self::key())?.field(&["data"])).ok()
    }

    /// Whether `cluster` trusts other CAs than those of `bundle`.
    pub fn differ(cluster: &Snapshot, bundle: &str) -> bool {
        Self::of(cluster).is_some_and(|keys| keys.ca != bundle)
    }
}

/// Asks for one step of a rotation. It is answered once the answering actor works with the result.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Rotate {
    /// Makes a new key, which signs from now on. The one before it is still accepted.
    Begin(SigningKey),
    /// Stops accepting the earlier key. With `force`, even if that locks nodes out.
    Finish { key: SigningKey, force: bool },
    /// Makes a new key for Secrets, and seals every one with it.
    SecretsKey,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum SigningKey {
    Ca,
    Tokens,
}

impl Request for Rotate {
    const SUBJECT: &'static str = "troupe.api.rotate";
    type Reply = Result<(), Status>;
}
