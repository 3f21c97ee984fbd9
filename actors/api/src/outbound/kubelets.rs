//! Reaches kubelets. Whoever writes a Node's status chooses its address, so the answer must come from that very node.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use http::Method;
use http_body_util::{BodyExt, Limited};
use k8s_openapi::api::core::v1::Node;
use parking_lot::Mutex;
use smol_str::SmolStr;
use troupe_bus::tls::{self, Trust};
use troupe_history::KubeletCaller;
use troupe_model::pki::MASTERS;
use troupe_model::user::NODE_PREFIX;
use troupe_model::{Json, Key, Snapshot, Status, Typed};
use troupe_pki::ca::{CertificateProfile, KeyPairPem};
use troupe_pki::{KeyError, Keys};

use super::dialer::Dialer;
use super::{HttpClient, client};
use crate::body;
use crate::keyring::{FromKeys, Keyring};

/// The name under which the API calls kubelets. The API itself does not accept it.
pub const KUBELET_CLIENT: &str = "kube-apiserver-kubelet-client";
const DEFAULT_PORT: u16 = 10250;
const CALL_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_ANSWER_BYTES: usize = 8 << 20;

pub struct Kubelets {
    keyring: Arc<Keyring>,
    clients: FromKeys<Arc<Clients>>,
}

struct Clients {
    ca: String,
    identity: KeyPairPem,
    /// A shared pool would hand one node's connection to a Node that names the same address.
    by_node: Mutex<HashMap<SmolStr, HttpClient>>,
}

impl Kubelets {
    pub fn new(keyring: Arc<Keyring>) -> Self {
        Self { keyring, clients: FromKeys::default() }
    }

    /// Where the kubelet of `node` is, and a client that will speak to no other.
    pub fn of(&self, cluster: &Snapshot, node: &str) -> Result<(HttpClient, SocketAddr), Status> {
        let address = address(cluster, node)?;
        let clients = self.clients.get(&self.keyring, Clients::new).map_err(Status::internal)?;
        let mut by_node = clients.by_node.lock();
        if let Some(client) = by_node.get(node) {
            return Ok((client.clone(), address));
        } else if by_node.len() > 2 * cluster.count(&Node::RESOURCE) {
            by_node.retain(|node, _| cluster.find::<Node>("", node).is_some());
        }
        let client = clients.client_for(node).map_err(Status::internal)?;
        Ok((by_node.entry(node.into()).or_insert(client).clone(), address))
    }
}

impl Clients {
    fn new(Keys { ca, .. }: &Keys) -> Result<Arc<Self>, KeyError> {
        let identity = ca.issue(CertificateProfile::client(KUBELET_CLIENT, MASTERS).for_this_process())?;
        Ok(Arc::new(Self { ca: ca.bundle().into(), identity, by_node: Mutex::default() }))
    }

    fn client_for(&self, node: &str) -> Result<HttpClient, KeyError> {
        let (chain, key) = tls::identity(self.identity.certificate.as_bytes(), self.identity.key.as_bytes())?;
        let trust = Trust::Named(Trust::bundle(self.ca.as_bytes())?.into(), format!("{NODE_PREFIX}{node}"));
        Ok(client(Dialer::default(), trust.client()?.with_client_auth_cert(chain, key)?, None))
    }
}

impl KubeletCaller for Kubelets {
    fn call<'a>(
        &'a self,
        cluster: &'a Snapshot,
        node: &'a str,
        method: Method,
        path: String,
    ) -> BoxFuture<'a, Option<Vec<u8>>> {
        let fetch = async move {
            let (client, kubelet) = self.of(cluster, node).ok()?;
            let request = http::Request::builder().method(method).uri(format!("https://{kubelet}/{path}"));
            let response = client.request(request.body(body::whole("")).ok()?).await.ok();
            let body = response.filter(|it| it.status().is_success())?.into_body();
            Some(Limited::new(body, MAX_ANSWER_BYTES).collect().await.ok()?.to_bytes().into())
        };
        tokio::time::timeout(CALL_TIMEOUT, fetch).map(|answer| answer.ok().flatten()).boxed()
    }
}

fn address(cluster: &Snapshot, node: &str) -> Result<SocketAddr, Status> {
    let key = Key::of::<Node>("", node);
    let status = cluster.get(&key).ok_or_else(|| Status::not_found(&key))?.field(&["status"]);
    let of_type = |wanted| status["addresses"].items().iter().filter(move |found| found["type"] == wanted);
    let address =
        of_type("InternalIP").chain(of_type("ExternalIP")).find_map(|found| found["address"].text().parse().ok());
    let port =
        u16::try_from(status["daemonEndpoints"]["kubeletEndpoint"]["Port"].integer()).ok().filter(|port| *port > 0);
    let address = address.ok_or_else(|| Status::unavailable(format_args!("node {node} has no IP address")))?;
    Ok(SocketAddr::new(address, port.unwrap_or(DEFAULT_PORT)))
}
