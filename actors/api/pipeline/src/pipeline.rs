//! What decisions share: the cluster's settings, and what has been worked out from earlier snapshots.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use troupe_model::Snapshot;

use crate::auth::{Authorizer, NodeGraph};
use crate::configured::Configured;
use crate::registry::Registry;

#[derive(Clone, Debug)]
pub struct Settings {
    pub service_cidr: Ipv4Net,
    pub cluster_domain: String,
    /// Issuers of service account tokens beside the cluster's own name. New tokens name the first.
    pub issuers: Vec<String>,
}

/// It follows one cluster's snapshots. All that it keeps is derived from them, to save work.
pub struct Pipeline {
    pub settings: Settings,
    pub registry: Registry,
    pub node_graph: NodeGraph,
    pub(crate) configured: Configured,
}

impl Pipeline {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            registry: Registry::default(),
            node_graph: NodeGraph::default(),
            configured: Configured::default(),
        }
    }

    /// A pipeline for a copy of the cluster that goes its own way, from a snapshot no older than any this one has seen.
    pub fn fork(&self) -> Self {
        Self {
            settings: self.settings.clone(),
            registry: self.registry.clone(),
            node_graph: NodeGraph::default(),
            configured: self.configured.clone(),
        }
    }

    pub fn authorizer<'a>(&'a self, cluster: &'a Snapshot) -> Authorizer<'a> {
        Authorizer { cluster, graph: &self.node_graph }
    }

    /// The issuer of service account tokens, and their default audience.
    pub fn issuer(&self) -> String {
        self.audiences().swap_remove(0)
    }

    /// The audiences that mean this API. Tokens from before the issuer was set stay good.
    pub fn audiences(&self) -> Vec<String> {
        let own = format!("https://kubernetes.default.svc.{}", self.settings.cluster_domain);
        self.settings.issuers.iter().cloned().chain([own]).collect()
    }

    /// The ClusterIP of the `kubernetes` Service.
    pub fn service_address(&self) -> Ipv4Addr {
        Ipv4Addr::from_bits(self.settings.service_cidr.network().to_bits() + 1)
    }
}
