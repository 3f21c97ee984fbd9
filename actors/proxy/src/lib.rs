//! A node's network: Services as nftables rules.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::Ipv4Net;
use troupe_bus::Stage;

#[derive(Clone, Debug)]
pub struct Settings {
    pub node_name: String,
    pub address: IpAddr,
    pub pod_range: Ipv4Net,
    pub service_range: Ipv4Net,
    pub cluster_dns: Ipv4Addr,
    pub cluster_domain: String,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {}

pub fn start(_stage: &Stage, _settings: Settings) -> Result<(), Error> {
    Ok(())
}

pub async fn reset() -> Result<(), Error> {
    Ok(())
}
