//! What an api actor is started with.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use ipnet::Ipv4Net;

use crate::keyring::KeyFiles;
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
