//! The host's nftables chains, and the firewalls among them that are written in nftables itself.

use std::fmt;

use serde::Deserialize;
use serde_json::{Value, json};
use troupe_model::Json;

use super::{COMMENT, NEEDED, firewalld, iptables};
use crate::binary::NFT;
use crate::error::Error;

pub struct Chains(Vec<Chain>);

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Chain {
    family: String,
    table: String,
    name: String,
    hook: String,
    #[serde(rename = "type")]
    kind: String,
    policy: String,
}

pub struct FilterChain {
    chain: Chain,
    /// It drops what no rule accepts.
    pub denies: bool,
    /// The handles of Troupe's rules in it.
    pub own_rules: Vec<i64>,
}

/// The values of one `kind` in what `nft` lists.
async fn list(what: &[&str], kind: &str) -> Result<Vec<Value>, Error> {
    let mut listed: Value = NFT.query(&[&["--json", "--terse", "list"], what].concat()).await?;
    Ok(listed.items_mut("nftables").iter_mut().map(|item| item.remove(kind)).filter(Value::is_object).collect())
}

/// As JSON, in which the names of others' tables and chains stay text.
async fn command(command: Value) -> Result<(), Error> {
    NFT.output(&["--json", &json!({"nftables": [command]}).to_string()]).await.map(drop)
}

impl Chains {
    pub async fn read() -> Result<Self, Error> {
        let chains = list(&["chains"], "chain").await?.into_iter().filter_map(|chain| Chain::deserialize(chain).ok());
        Ok(Self(chains.filter(|chain| matches!(chain.family.as_str(), "ip" | "inet")).collect()))
    }

    /// firewalld's table is for both versions of IP, and the others that are asked for are for the fourth.
    fn of_table(&self, table: &str) -> impl Iterator<Item = &Chain> {
        let family = if table == firewalld::TABLE { "inet" } else { "ip" };
        self.0.iter().filter(move |chain| chain.table == table && chain.family == family)
    }

    pub fn has_table(&self, table: &str) -> bool {
        self.of_table(table).next().is_some()
    }

    pub fn has_chain(&self, table: &str, name: &str) -> bool {
        self.of_table(table).any(|chain| chain.name == name)
    }

    pub async fn filters(&self) -> Result<Vec<FilterChain>, Error> {
        let mut filters = Vec::new();
        for chain in self.0.iter().filter(|chain| chain.is_native_filter()) {
            let rules = list(&["chain", &chain.family, &chain.table, &chain.name], "rule").await?;
            let own_rules = rules.iter().filter(|rule| rule["comment"] == COMMENT).map(|rule| rule["handle"].integer());
            let denies = chain.policy == "drop" || rules.iter().any(denies_all);
            filters.push(FilterChain { chain: chain.clone(), denies, own_rules: own_rules.collect() });
        }
        Ok(filters)
    }
}

impl Chain {
    fn is_native_filter(&self) -> bool {
        let is_of_iptables =
            self.family == "ip" && self.table == iptables::TABLE && self.name == self.hook.to_uppercase();
        // To be listed, a name must be one word in the language of `nft`.
        let is_word = |name: &String| name.chars().all(|it| it.is_ascii_alphanumeric() || "_-./".contains(it));
        self.kind == "filter"
            && matches!(self.hook.as_str(), "input" | "forward")
            && !is_of_iptables
            && !["troupe", firewalld::TABLE].iter().any(|prefix| self.table.starts_with(prefix))
            && [&self.table, &self.name].into_iter().all(is_word)
    }
}

fn denies_all(rule: &Value) -> bool {
    let statements = rule["expr"].items().iter().flat_map(Json::entries).map(|(name, _)| name);
    matches!(Vec::from_iter(statements.filter(|name| !matches!(*name, "counter" | "log")))[..], ["drop" | "reject"])
}

impl FilterChain {
    fn rule(&self, field: &str, value: Value) -> Value {
        let Chain { family, table, name, .. } = &self.chain;
        json!({"rule": {"family": family, "table": table, "chain": name, "comment": COMMENT, field: value}})
    }

    pub async fn open(&self) -> Result<(), Error> {
        tracing::info!(firewall = %self, "letting the cluster's traffic through");
        let is_marked =
            json!({"match": {"op": "==", "left": {"&": [{"ct": {"key": "mark"}}, NEEDED]}, "right": NEEDED}});
        command(json!({"insert": self.rule("expr", json!([is_marked, {"accept": null}]))})).await
    }

    pub async fn close(&self) -> Result<(), Error> {
        for handle in &self.own_rules {
            command(json!({"delete": self.rule("handle", json!(handle))})).await?;
        }
        Ok(())
    }
}

impl fmt::Display for FilterChain {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "the chain {} of the nftables table {}", self.chain.name, self.chain.table)
    }
}
