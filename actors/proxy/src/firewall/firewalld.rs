//! firewalld lets nobody else into its table and cannot match a mark, so it gets the same openings as files of its own
//! configuration. It accepts translated connections by itself.

use std::fs;
use std::path::{Path, PathBuf};

use troupe_model::network::{LINKS, TUNNEL_PORT};

use super::Peers;
use super::chains::Chains;
use crate::Settings;
use crate::binary::FIREWALL_CMD;
use crate::error::{Error, cannot};

pub const TABLE: &str = "firewalld";
/// firewalld makes this for the zone `troupe`.
const ZONE_CHAIN: &str = "filter_IN_troupe";
const CONFIGURATION: &str = "/etc/firewalld";
const PEERS: &str = "ipsets/troupe-peers.xml";
const RULES: [&str; 3] = ["zones/troupe.xml", "policies/troupe-to-pods.xml", "policies/troupe-to-node.xml"];

fn path(name: &str) -> PathBuf {
    Path::new(CONFIGURATION).join(name)
}

pub fn is_closed(chains: &Chains) -> bool {
    chains.has_table(TABLE) && !chains.has_chain(TABLE, ZONE_CHAIN)
}

/// What the files of [`RULES`] hold.
fn rules(Settings { pod_cidr, kubelet_port, .. }: &Settings) -> [String; 3] {
    let links: String = LINKS.iter().map(|link| format!("<interface name='{link}'/>\n")).collect();
    let policy = |to: &str, matches: [String; 2]| {
        let rules: String = matches.iter().map(|it| format!("<rule family='ipv4'>{it}<accept/></rule>\n")).collect();
        format!(
            "<policy target='CONTINUE'>\n<ingress-zone name='ANY'/>\n<egress-zone name='{to}'/>\n{rules}</policy>\n"
        )
    };
    let from_peers = "<source ipset='troupe-peers'/>";
    let ports = [("udp", TUNNEL_PORT), ("tcp", *kubelet_port)];
    [
        format!("<zone target='ACCEPT'>\n{links}<forward/>\n</zone>\n"),
        policy("troupe", [from_peers.into(), format!("<source address='{}'/>", pod_cidr.trunc())]),
        policy(
            "HOST",
            ports.map(|(protocol, port)| format!("{from_peers}<port port='{port}' protocol='{protocol}'/>")),
        ),
    ]
}

fn listed_peers() -> Peers {
    let text = fs::read_to_string(path(PEERS)).unwrap_or_default();
    text.split(['<', '>']).filter_map(|entry| entry.parse().ok()).collect()
}

/// True if the file has changed. firewalld does not start with one that is cut short, so it is replaced whole.
fn write(name: &str, text: &str) -> Result<bool, Error> {
    let file = path(name);
    let draft = path("troupe.draft");
    if fs::read_to_string(&file).is_ok_and(|present| present == text) {
        return Ok(false);
    }
    let replace = || {
        file.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::write(&draft, text)?;
        fs::File::open(&draft)?.sync_all()?;
        fs::rename(&draft, &file)
    };
    replace().map(|()| true).map_err(cannot(format!("write {}", file.display())))
}

pub async fn open(chains: &Chains, settings: &Settings, peers: &Peers) -> Result<(), Error> {
    if !chains.has_table(TABLE) {
        return Ok(());
    }
    // A reload drops what the user has not made permanent, so a node that comes or goes is told without one.
    if chains.has_chain(TABLE, ZONE_CHAIN) && path(PEERS).exists() {
        let listed = listed_peers();
        for (verb, addresses) in [("add", peers - &listed), ("remove", &listed - peers)] {
            let entries = Vec::from_iter(addresses.iter().map(|address| format!("--{verb}-entry={address}")));
            if !entries.is_empty() {
                let entries = entries.iter().map(String::as_str);
                FIREWALL_CMD.output(&Vec::from_iter(["--ipset=troupe-peers"].into_iter().chain(entries))).await?;
            }
        }
    }
    let entries: String = peers.iter().map(|peer| format!("<entry>{peer}</entry>\n")).collect();
    write(PEERS, &format!("<ipset type='hash:ip'>\n{entries}</ipset>\n"))?;
    let mut is_outdated = is_closed(chains);
    for (name, text) in RULES.into_iter().zip(rules(settings)) {
        is_outdated |= write(name, &text)?;
    }
    if is_outdated { reload().await } else { Ok(()) }
}

pub async fn close(chains: &Chains) -> Result<(), Error> {
    // Each goes before those that it names. firewalld leaves a copy of a file that it has rewritten.
    let files = RULES.into_iter().rev().chain([PEERS]).flat_map(|name| [path(name), path(&format!("{name}.old"))]);
    for file in files.filter(|file| file.exists()) {
        fs::remove_file(&file).map_err(cannot(format!("remove {}", file.display())))?;
    }
    if chains.has_chain(TABLE, ZONE_CHAIN) { reload().await } else { Ok(()) }
}

async fn reload() -> Result<(), Error> {
    tracing::info!("reloading firewalld");
    FIREWALL_CMD.output(&["--reload"]).await.map(drop)
}
