//! The machines' network: a bridge on this host, which is their gateway, and a cable from it to each.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use ipnet::Ipv4Net;
use k8s_openapi::api::core::v1::Node;
use troupe_model::network::MACHINES_BRIDGE as BRIDGE;
use troupe_model::{Json, Snapshot};

use super::LocalMachine;
use crate::error::{Error, Result};
use crate::settings::Settings;
use crate::{directory, host};

const FORWARDING: &str = "/proc/sys/net/ipv4/ip_forward";
/// Both lines, because only an old `nft` lacks `destroy`.
const NO_TABLE: &str = "add table ip troupe-nodes\ndelete table ip troupe-nodes\n";

/// The host has the first address, as if it were machine 0.
pub fn address(settings: &Settings, number: u8) -> Ipv4Addr {
    Ipv4Addr::from_bits(settings.machine_cidr.network().to_bits() + 1 + u32::from(number))
}

/// The name of a machine's network namespace, and of its cable on the host.
fn label(machine: &LocalMachine) -> String {
    format!("troupe-node-{}", machine.number)
}

pub fn namespace(machine: &LocalMachine) -> PathBuf {
    Path::new("/run/netns").join(label(machine))
}

fn ip(namespace: &[&str], script: &str) -> Result<()> {
    host::run("ip", "iproute2", &[namespace, &["-batch", "-"]].concat(), script).map(drop)
}

fn has_link(name: &str) -> bool {
    nix::net::if_::if_nametoindex(name).is_ok()
}

/// Makes whatever is missing of it.
pub fn connect(settings: &Settings, machines: &[LocalMachine]) -> Result<()> {
    let cidr = settings.machine_cidr;
    let gateway = address(settings, 0);
    let length = cidr.prefix_len();
    let mut script = String::new();
    if !has_link(BRIDGE) {
        // Without an address of its own, a bridge takes one of its ports', and changes it as they come and go.
        script += &format!("link add {BRIDGE} address 02:74:72:6f:75:70 up type bridge\n");
    }
    script += &format!("address replace {gateway}/{length} dev {BRIDGE}\n");
    for machine in machines {
        directory::make_private_directory(&machine.home)?;
        let label = label(machine);
        if !namespace(machine).exists() {
            script += &format!("netns add {label}\n");
        }
        if !has_link(&label) {
            script += &format!("link add {label} master {BRIDGE} up type veth peer name eth0 netns {label}\n");
        }
    }
    ip(&[], &script)?;
    for machine in machines {
        let address = address(settings, machine.number);
        let script = format!(
            "link set lo up\nlink set eth0 up\naddress replace {address}/{length} dev eth0
             route replace default via {gateway}\n"
        );
        ip(&["-netns", &label(machine)], &script)?;
    }
    std::fs::write(FORWARDING, "1").map_err(Error::file("write", Path::new(FORWARDING)))?;
    let pods = settings.pod_cidr;
    let masquerade = format!(
        "{NO_TABLE}table ip troupe-nodes {{
           chain outbound {{
             type nat hook postrouting priority srcnat;
             ip saddr {cidr} ip daddr != {{ {cidr}, {pods} }} oifname != \"{BRIDGE}\" masquerade
           }}
         }}\n"
    );
    host::run("nft", "nftables", &["-f", "-"], &masquerade).map(drop)
}

/// Lets this host reach the machines' pods, and Services by way of the first machine.
pub fn route(settings: &Settings, machines: &[LocalMachine], cluster: &Snapshot) -> Result<()> {
    let pods = machines.iter().filter_map(|machine| {
        let cidr = cluster.find::<Node>("", &machine.name())?.field(&["spec", "podCIDR"]);
        Some((cidr.text().parse::<Ipv4Net>().ok()?, machine))
    });
    let routes = pods.chain(machines.first().map(|first| (settings.service_cidr, first)));
    let line = |(cidr, machine): (_, &LocalMachine)| {
        format!("route replace {cidr} via {}\n", address(settings, machine.number))
    };
    ip(&[], &routes.map(line).collect::<String>())
}

pub fn disconnect(machines: &[LocalMachine]) -> Result<()> {
    let cables = machines.iter().map(label).map(|label| format!("link delete {label}\nnetns delete {label}\n"));
    ip(&[], &format!("{}link delete {BRIDGE}\n", cables.collect::<String>()))?;
    host::run("nft", "nftables", &["-f", "-"], NO_TABLE).map(drop)
}
