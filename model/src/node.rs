//! What a joined node says to the api actor: to join, to stay joined, and to follow its part of the cluster.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use crate::meta::Uid;
use crate::object::Body;
use crate::request::Request;
use crate::{Key, Revision, Status, Timestamp};

/// Where each kubelet renews the Lease that has its node's name.
pub const NODE_LEASE_NAMESPACE: &str = "kube-node-lease";
/// On a joined Node: the pin of the CA that signed its latest certificate.
pub const CERTIFIED_BY: &str = "troupe.io/certified-by";
/// Where a [`JoinRequest`] is posted, as JSON.
pub const JOIN_PATH: &str = "/troupe/v1/join";

/// One life of a Node. Credentials name the UID, so they end when the Node is deleted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeId {
    pub name: SmolStr,
    pub uid: Uid,
}

/// Asks for a [`JoinToken`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MintJoinToken {
    pub lifetime: Duration,
}

impl Request for MintJoinToken {
    const SUBJECT: &'static str = "troupe.api.join-token";
    type Reply = Result<JoinToken, Status>;
}

/// All that a new host needs. Its text is one word that needs no quoting in a shell.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JoinToken {
    pub server: std::net::SocketAddr,
    /// The hash of the CA's certificate, by which the host knows the server.
    pub pin: String,
    /// By which the server knows the host.
    pub secret: String,
}

impl std::fmt::Display for JoinToken {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{},{},{}", self.server, self.pin, self.secret)
    }
}

impl JoinToken {
    pub fn parse(text: &str) -> Option<Self> {
        let [server, pin, secret] = text.trim().split(',').collect::<Vec<_>>()[..] else { return None };
        Some(Self { server: server.parse().ok()?, pin: pin.into(), secret: secret.into() })
    }
}

/// Asks for credentials: with a token's secret to join, or with the node's certificate to renew.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct JoinRequest {
    pub name: String,
    pub secret: Option<String>,
    /// A PEM signing request, of which only the public key counts.
    pub request: String,
    /// A public NATS user key. Like the certificate's, its private half stays on the node.
    pub bus_key: String,
}

/// The answer to a [`JoinRequest`]. Certificates are PEM.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct JoinResponse {
    pub node: NodeId,
    /// As [`crate::pki::PublicKeys::ca`].
    #[serde(rename = "authority")]
    pub ca: String,
    pub certificate: String,
    pub bus_url: String,
    #[serde(rename = "busAuthority")]
    pub bus_ca: String,
    pub bus_jwt: String,
    /// When the first of the two credentials runs out.
    pub expires: Timestamp,
    #[serde(rename = "podRange")]
    pub pod_cidr: String,
    #[serde(rename = "serviceRange")]
    pub service_cidr: String,
    pub cluster_domain: String,
}

/// Asks what has changed among the objects that the node may see. With nothing to say, the answer waits.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadView {
    /// That of the last page which the node took in. Without one that the server knows, it starts anew.
    pub ticket: Option<u64>,
    /// The view must reach this revision, and does not wait for more if it had not.
    pub until: Revision,
}

impl Request for ReadView {
    const SUBJECT: &'static str = "troupe.api.view";
    type Reply = Result<ViewPage, Status>;
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ViewPage {
    /// The api actor that knows the ticket.
    pub server: SmolStr,
    pub ticket: u64,
    /// The node must forget all that it was told before.
    pub anew: bool,
    /// No body: the object is gone, or no longer the node's to see.
    pub changes: Vec<(Key, Revision, Option<Body>)>,
    /// The revision that the view now shows, unless more pages are needed to make it whole.
    pub whole_at: Option<Revision>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_survives_being_pasted() {
        let token = JoinToken { server: ([192, 0, 2, 1], 6443).into(), pin: "a-b".into(), secret: "k:c+/=".into() };
        assert_eq!(JoinToken::parse(&format!(" {token}\r\n")), Some(token));
        for text in ["", "192.0.2.1:6443", "192.0.2.1,a,b", "192.0.2.1:6443,a,b,c"] {
            assert_eq!(JoinToken::parse(text), None, "{text}");
        }
    }
}
