//! What an api actor is started with.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use ipnet::Ipv4Net;

use crate::limits::Limits;
use crate::oidc::OidcSettings;

#[derive(Clone)]
pub struct Settings {
    pub listen: SocketAddr,
    /// The address at which other hosts reach this one.
    pub advertise: IpAddr,
    /// The address that the administrator's kubeconfig names.
    pub admin_address: IpAddr,
    pub host_name: String,
    pub key_files: Arc<dyn KeyFiles>,
    /// See [`troupe_pipeline::Settings::issuers`].
    pub issuers: Vec<String>,
    pub oidc: Option<OidcSettings>,
    pub pod_cidr: Ipv4Net,
    pub service_cidr: Ipv4Net,
    pub cluster_domain: String,
    /// Of a joined node's certificate.
    pub node_credential_lifetime: Duration,
    pub limits: Limits,
}

/// The files on this host that hold keys. A rotation changes them under a running actor.
pub trait KeyFiles: Send + Sync {
    /// See [`troupe_pki::root::RootKeys`]. Every api actor of a cluster needs the same.
    fn root_keys(&self) -> io::Result<Vec<[u8; 32]>>;
    fn write_admin_kubeconfig(&self, text: &str) -> io::Result<()>;
}
