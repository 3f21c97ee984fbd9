//! Firewalls that are written with iptables, as Docker's and ufw's are. It would not read a rule that `nft` had added.

use std::fmt;

use super::chains::Chains;
use super::{COMMENT, NEEDED};
use crate::binary::{Binary, IPTABLES, IPTABLES_LEGACY};
use crate::error::Error;

pub const TABLE: &str = "filter";

pub struct IptablesChain {
    binary: Binary,
    chain: &'static str,
    /// It drops what no rule accepts.
    pub denies: bool,
    pub has_rule: bool,
}

pub fn has_legacy_filter() -> bool {
    let tables = std::fs::read_to_string("/proc/thread-self/net/ip_tables_names").unwrap_or_default();
    tables.lines().any(|table| table == TABLE)
}

/// Only tables that exist are asked about, since asking would make them.
pub async fn filters(chains: &Chains) -> Result<Vec<IptablesChain>, Error> {
    let binaries = [chains.has_table(TABLE).then_some(IPTABLES), has_legacy_filter().then_some(IPTABLES_LEGACY)];
    let mut filters = Vec::new();
    for binary in binaries.into_iter().flatten().filter(|binary| binary.locate().is_ok()) {
        for chain in ["INPUT", "FORWARD"] {
            let rules = binary.output(&["--wait", "--list-rules", chain]).await?;
            let has_rule = rules.lines().any(|line| line == format!("-A {chain} {}", rule()));
            filters.push(IptablesChain { binary, chain, denies: denies(&rules), has_rule });
        }
    }
    Ok(filters)
}

fn rule() -> String {
    format!("-m connmark --mark {NEEDED:#x}/{NEEDED:#x} -m comment --comment {COMMENT} -j ACCEPT")
}

fn denies(rules: &str) -> bool {
    let is_default = |line: &str| {
        matches!(Vec::from_iter(line.split(' '))[..], ["-P", _, "DROP"] | ["-A", _, "-j", "DROP" | "REJECT", ..])
    };
    rules.lines().any(is_default)
}

impl IptablesChain {
    pub async fn open(&self) -> Result<(), Error> {
        tracing::info!(firewall = %self, "letting the cluster's traffic through");
        self.change("--insert").await
    }

    pub async fn close(&self) -> Result<(), Error> {
        self.change("--delete").await
    }

    async fn change(&self, verb: &str) -> Result<(), Error> {
        let rule = rule();
        self.binary
            .output(&Vec::from_iter(["--wait", verb, self.chain].into_iter().chain(rule.split(' '))))
            .await
            .map(drop)
    }
}

impl fmt::Display for IptablesChain {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "the chain {} of {}", self.chain, self.binary.name)
    }
}
