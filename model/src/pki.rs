//! Certificates that actors ask of the api actor, which alone has the cluster's CA.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Status;
use crate::request::Request;

/// The group of administrators. The api actor's own client certificate is in it.
pub const MASTERS: &str = "system:masters";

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

/// Asks for the CA's certificate, as PEM.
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
