//! The cluster's names, read straight from the catalog. No I/O and no wire format.

use std::net::Ipv4Addr;

use k8s_openapi::api::core::v1::ServicePort;

use crate::Settings;
use crate::catalog::{Catalog, CatalogEntry, Endpoint, port_number, protocol_of};

/// Names are in lower case, with no final dot.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ZoneRecord {
    Address(Ipv4Addr),
    Alias(String),
    Pointer(String),
    /// With the address of its target.
    Service {
        target: String,
        port: u16,
        address: Ipv4Addr,
    },
}

#[derive(Debug, PartialEq)]
pub enum Lookup {
    /// The name exists, and these are its records of all types.
    Found(Vec<ZoneRecord>),
    NoSuchName,
    /// The name is not the cluster's to answer for.
    Elsewhere,
}

pub struct Zone<'a> {
    pub catalog: &'a Catalog,
    pub settings: &'a Settings,
}

impl Zone<'_> {
    pub fn domain(&self) -> &str {
        self.settings.cluster_domain.trim_matches('.')
    }

    pub fn look_up(&self, name: &str) -> Lookup {
        if let Some(reversed) = name.strip_suffix(".in-addr.arpa").and_then(|text| text.parse::<Ipv4Addr>().ok()) {
            return self.reverse(Ipv4Addr::from_bits(reversed.to_bits().swap_bytes()));
        }
        let Some(inner) = name.strip_suffix(self.domain()).filter(|it| it.is_empty() || it.ends_with('.')) else {
            return Lookup::Elsewhere;
        };
        let labels: Vec<_> = inner.split_terminator('.').collect();
        match labels[..] {
            [] | ["svc" | "pod"] => Lookup::Found(Vec::new()),
            [namespace, "svc" | "pod"] if self.catalog.has_namespace(namespace) => Lookup::Found(Vec::new()),
            [dashed, _, "pod"] => found(dashed.replace('-', ".").parse().into_iter().map(ZoneRecord::Address)),
            [ref leading @ .., service, namespace, "svc"] => match self.catalog.get(namespace, service) {
                Some(entry) => within_service(entry, &self.service_name(namespace, service), leading),
                None => Lookup::NoSuchName,
            },
            _ => Lookup::NoSuchName,
        }
    }

    fn service_name(&self, namespace: &str, service: &str) -> String {
        format!("{service}.{namespace}.svc.{}", self.domain())
    }

    fn reverse(&self, address: Ipv4Addr) -> Lookup {
        let mut names = Vec::new();
        for (namespace, service) in self.catalog.at(address) {
            let Some(entry) = self.catalog.get(namespace, service) else { continue };
            let name = self.service_name(namespace, service);
            match entry.cluster_ip() {
                Some(_) => names.push(name),
                None => names.extend(ready(entry).filter(|it| it.address == address).map(|it| member_name(&it, &name))),
            }
        }
        let is_ours = self.settings.pod_cidr.contains(&address) || self.settings.service_cidr.contains(&address);
        if names.is_empty() && !is_ours { Lookup::Elsewhere } else { found(names.into_iter().map(ZoneRecord::Pointer)) }
    }
}

fn found(records: impl Iterator<Item = ZoneRecord>) -> Lookup {
    let mut records: Vec<_> = records.collect();
    records.sort();
    records.dedup();
    if records.is_empty() { Lookup::NoSuchName } else { Lookup::Found(records) }
}

fn ready(entry: &CatalogEntry) -> impl Iterator<Item = Endpoint<'_>> {
    entry.endpoints().filter(Endpoint::is_ready)
}

fn dashed(address: Ipv4Addr) -> String {
    address.to_string().replace('.', "-")
}

fn member_name(endpoint: &Endpoint, service: &str) -> String {
    format!("{}.{service}", endpoint.written.hostname.clone().unwrap_or_else(|| dashed(endpoint.address)))
}

/// The records of the Service that is called `name`, or of the name that has `leading` labels before that.
fn within_service(entry: &CatalogEntry, name: &str, leading: &[&str]) -> Lookup {
    match (leading, entry.external_name()) {
        ([], Some(target)) => Lookup::Found(vec![ZoneRecord::Alias(target)]),
        ([], None) => {
            let addresses = match entry.cluster_ip() {
                Some(address) => vec![address],
                None => ready(entry).map(|endpoint| endpoint.address).collect(),
            };
            let ports = entry.ports().flat_map(|port| locations(entry, name, port));
            found(addresses.into_iter().map(ZoneRecord::Address).chain(ports))
        }
        ([host], None) => {
            let named = |it: &Endpoint| it.written.hostname.as_deref() == Some(host) || dashed(it.address) == *host;
            found(ready(entry).filter(named).map(|endpoint| ZoneRecord::Address(endpoint.address)))
        }
        ([port_label, protocol_label], None) => {
            let named = |port: &&ServicePort| {
                port.name.is_some()
                    && port_label.strip_prefix('_') == port.name.as_deref()
                    && protocol_label.strip_prefix('_').is_some_and(|it| it.eq_ignore_ascii_case(protocol_of(port)))
            };
            found(entry.ports().filter(named).flat_map(|port| locations(entry, name, port)))
        }
        _ => Lookup::NoSuchName,
    }
}

/// Where a port is served: at the Service's own name or, if it is headless, at each member's.
fn locations(entry: &CatalogEntry, name: &str, port: &ServicePort) -> Vec<ZoneRecord> {
    if let Some(address) = entry.cluster_ip() {
        return port_number(port.port)
            .map(|port| ZoneRecord::Service { target: name.into(), port, address })
            .into_iter()
            .collect();
    }
    let location = |it: Endpoint| {
        Some(ZoneRecord::Service { port: it.target(port)?.port(), target: member_name(&it, name), address: it.address })
    };
    ready(entry).filter_map(location).collect()
}
