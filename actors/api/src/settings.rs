//! What an api actor is started with.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use ipnet::Ipv4Net;

use crate::limits::Limits;

#[derive(Clone)]
pub struct Settings {
    pub listen: SocketAddr,
    /// The address at which other hosts reach this one.
    pub advertise: IpAddr,
    /// The address that the administrator's kubeconfig names.
    pub admin_address: IpAddr,
    pub host_name: String,
    /// See [`troupe_pki::root::RootKeys`]. Every api actor of a cluster needs the same.
    pub root_keys: Vec<[u8; 32]>,
    pub pod_cidr: Ipv4Net,
    pub service_cidr: Ipv4Net,
    pub cluster_domain: String,
    /// Of a joined node's certificate.
    pub node_credential_lifetime: Duration,
    pub limits: Limits,
}
