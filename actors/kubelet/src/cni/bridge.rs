//! Plugs a sandbox into the node's bridge, and unplugs it.

use std::fs::{self, File};
use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;

use ipnet::IpNet;
use nix::errno::Errno;
use serde::Deserialize;
use serde_json::{Value, json};
use troupe_model::network::{mac_of, port_of};

use super::leases::{AddressLeases, Lease};
use super::links::{Links, Mac};
use super::{Attachment, VERSION};
use crate::error::{At, Error, Result};
use crate::host::unless_absent;

#[derive(Deserialize)]
pub struct Network {
    name: String,
    bridge: String,
    mtu: u32,
    ipam: Addressing,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Addressing {
    ranges: Vec<[Range; 1]>,
    data_dir: PathBuf,
}

#[derive(Deserialize)]
struct Range {
    subnet: IpNet,
}

impl Network {
    /// After a failure the runtime calls [`Self::unplug`], which takes away whatever was made.
    pub fn plug(&self, attachment: &Attachment) -> Result<Value> {
        let Attachment { namespace: path, link, .. } = attachment;
        let namespace = File::open(path).at(path)?;
        let node = Links::here().at("netlink")?;
        let pod = Links::within(&namespace).at(path)?;
        let leases = self.leases().take(self.ipam.ranges.iter().map(|[cidr]| cidr.subnet), attachment)?;
        let first = leases.first().ok_or_else(|| Error::refused("the node has no range for pods"))?;

        let bridge = self.provide_bridge(&node, mac_of(low_bits(first.gateway)), &leases).at(&self.bridge)?;
        let port = port_of(low_bits(first.address));
        // The kernel may not yet have cleared away the port of the last pod that had this address.
        unless(node.remove(&port), &[Errno::ENODEV]).at(&port)?;
        node.add_cable(&port, bridge, (link, &namespace, mac_of(low_bits(first.address))), self.mtu).at(&port)?;
        // A pod that calls its own Service may get itself.
        node.set_hairpin(&port).at(&port)?;
        let inside = pod.raise(link).and_then(|()| pod.index_of(link)).at(link)?;
        for lease in &leases {
            pod.add_address(inside, lease.address).at(link)?;
            pod.add_default_route(inside, lease.gateway.addr()).at(link)?;
        }

        let describe = |it: &Lease| json!({"interface": 1, "address": it.address, "gateway": it.gateway.addr()});
        Ok(json!({
            "cniVersion": VERSION,
            "interfaces": [{"name": port}, {"name": link, "sandbox": path}],
            "ips": Vec::from_iter(leases.iter().map(describe)),
        }))
    }

    /// The runtime may ask twice, or after the namespace has gone and taken the link with it.
    pub fn unplug(&self, attachment: &Attachment) -> Result<()> {
        let pod = File::open(&attachment.namespace).and_then(|namespace| Links::within(&namespace));
        let removal = pod.and_then(|pod| pod.remove(&attachment.link));
        // No file, a file that is no longer a namespace, and no link.
        unless(removal, &[Errno::ENOENT, Errno::EINVAL, Errno::ENODEV]).at(&attachment.namespace)?;
        self.leases().release(attachment)
    }

    fn leases(&self) -> AddressLeases {
        AddressLeases(self.ipam.data_dir.join(&self.name))
    }

    /// Every step can be repeated, since pods start side by side and any of them may be cut short.
    fn provide_bridge(&self, node: &Links, mac: Mac, leases: &[Lease]) -> io::Result<u32> {
        unless(node.add_bridge(&self.bridge, mac, self.mtu), &[Errno::EEXIST])?;
        // Or a pod could make itself the node's router.
        unless_absent(set(&format!("ipv6/conf/{}/accept_ra", self.bridge), "0"))?;
        node.raise(&self.bridge)?;
        let bridge = node.index_of(&self.bridge)?;
        for Lease { gateway, .. } in leases {
            if unless(node.add_address(bridge, *gateway), &[Errno::EEXIST])? {
                // The Node was made anew, and its old CIDR may be another's by now.
                let is_old = |held: &IpNet| leases.iter().all(|lease| lease.gateway != *held);
                for old in node.addresses(bridge)?.into_iter().filter(is_old) {
                    unless(node.remove_address(bridge, old), &[Errno::EADDRNOTAVAIL])?;
                }
            }
            set(if gateway.addr().is_ipv4() { "ipv4/ip_forward" } else { "ipv6/conf/all/forwarding" }, "1")?;
        }
        Ok(bridge)
    }
}

/// Pods have IPv4 only, though the plugin takes any CIDR.
fn low_bits(address: IpNet) -> Ipv4Addr {
    match address.addr() {
        IpAddr::V4(address) => address,
        IpAddr::V6(address) => Ipv4Addr::from_bits(address.to_bits() as u32),
    }
}

/// Whether it succeeded, if it did not fail in a way that matters.
fn unless(outcome: io::Result<()>, harmless: &[Errno]) -> io::Result<bool> {
    match outcome {
        Err(error) if error.raw_os_error().is_some_and(|code| harmless.contains(&Errno::from_raw(code))) => Ok(false),
        outcome => outcome.map(|()| true),
    }
}

/// Reads first, because /proc/sys is read-only in most containers.
fn set(setting: &str, value: &str) -> io::Result<()> {
    let file = format!("/proc/sys/net/{setting}");
    if fs::read_to_string(&file)?.trim() == value {
        return Ok(());
    }
    fs::write(&file, value).map_err(|error| io::Error::new(error.kind(), format!("{file}: {error}")))
}
