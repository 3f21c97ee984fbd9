//! How a pod finds names: its resolver's settings, its own host name, and its `/etc/hosts`.

use std::fmt::Write;
use std::fs;
use std::path::Path;

use k8s_openapi::api::core::v1::PodSpec;

use crate::Settings;
use crate::desired::DesiredPod;
use crate::runtime::cri;

const MAX_SERVERS: usize = 3;
const MAX_SEARCHES: usize = 32;
const MAX_LABEL_LENGTH: usize = 63;
/// The servers behind systemd's local resolver, which a pod's own network cannot reach.
const BEHIND_THE_STUB: &str = "/run/systemd/resolve/resolv.conf";
const STANDARD_HOSTS: &str = "127.0.0.1\tlocalhost
::1\tlocalhost ip6-localhost ip6-loopback
fe00::0\tip6-localnet
fe00::0\tip6-mcastprefix
fe00::1\tip6-allnodes
fe00::2\tip6-allrouters
";

pub fn resolver(settings: &Settings, desired: &DesiredPod) -> cri::DnsConfig {
    let read = |file: &Path| parse(&fs::read_to_string(file).unwrap_or_default());
    let mut host = read(settings.tuning.resolv_conf.as_deref().unwrap_or(Path::new("/etc/resolv.conf")));
    if host.servers == ["127.0.0.53"] && !desired.on_host_network() {
        host = read(Path::new(BEHIND_THE_STUB));
    }
    combine(settings, desired.spec, desired.namespace(), host)
}

fn parse(file: &str) -> cri::DnsConfig {
    let mut resolver = cri::DnsConfig::default();
    for line in file.lines() {
        let mut words = line.split(['#', ';']).next().unwrap_or_default().split_whitespace().map(str::to_owned);
        match words.next().as_deref() {
            Some("nameserver") => resolver.servers.extend(words.next()),
            Some("search") => resolver.searches = words.filter(|domain| domain != ".").collect(),
            Some("options") => resolver.options.extend(words),
            _ => {}
        }
    }
    resolver
}

fn combine(settings: &Settings, spec: &PodSpec, namespace: &str, host: cri::DnsConfig) -> cri::DnsConfig {
    let policy = spec.dns_policy.as_deref().unwrap_or("ClusterFirst");
    let domain = &settings.cluster_domain;
    let in_cluster = policy == "ClusterFirstWithHostNet" || policy == "ClusterFirst" && spec.host_network != Some(true);
    let mut resolver = match settings.cluster_dns {
        _ if policy == "None" => cri::DnsConfig::default(),
        Some(server) if in_cluster => {
            let own = [format!("{namespace}.svc.{domain}"), format!("svc.{domain}"), domain.clone()];
            let searches = own.into_iter().chain(host.searches).collect();
            cri::DnsConfig { servers: vec![server.to_string()], searches, options: vec!["ndots:5".into()] }
        }
        _ => host,
    };
    if let Some(extra) = spec.dns_config.clone() {
        resolver.servers.extend(extra.nameservers.into_iter().flatten());
        resolver.searches.extend(extra.searches.into_iter().flatten());
        for option in extra.options.into_iter().flatten() {
            let name = option.name.unwrap_or_default();
            resolver.options.retain(|given| given.split(':').next() != Some(&name));
            let value = option.value.filter(|value| !value.is_empty());
            resolver.options.push(value.map(|value| format!("{name}:{value}")).unwrap_or(name));
        }
    }
    for (list, most) in [(&mut resolver.servers, MAX_SERVERS), (&mut resolver.searches, MAX_SEARCHES)] {
        let mut seen = std::collections::HashSet::new();
        list.retain(|entry| seen.insert(entry.clone()) && seen.len() <= most);
    }
    resolver
}

/// The short name, and the full one if the pod has a subdomain.
pub fn host_names(settings: &Settings, desired: &DesiredPod) -> (String, Option<String>) {
    let given = |field: &Option<String>| field.clone().filter(|text| !text.is_empty());
    let name = given(&desired.spec.hostname).unwrap_or_else(|| desired.object.key.name.to_string());
    let short = name[..name.floor_char_boundary(MAX_LABEL_LENGTH)].trim_end_matches(['-', '.']).to_owned();
    let namespace = desired.namespace();
    let domain = &settings.cluster_domain;
    let full = given(&desired.spec.subdomain).map(|subdomain| format!("{short}.{subdomain}.{namespace}.svc.{domain}"));
    (short, full)
}

pub fn hosts_file(settings: &Settings, desired: &DesiredPod, addresses: &[String]) -> String {
    // Writing to a String cannot fail.
    let mut file = String::new();
    if desired.on_host_network() {
        let hosts = fs::read_to_string("/etc/hosts").unwrap_or_default();
        let _ = write!(file, "# Kubernetes-managed hosts file (host network).\n{hosts}");
    } else {
        let (short, full) = host_names(settings, desired);
        let names = full.map(|full| format!("{full}\t{short}")).unwrap_or(short);
        let _ = write!(file, "# Kubernetes-managed hosts file.\n{STANDARD_HOSTS}");
        file.extend(addresses.iter().map(|address| format!("{address}\t{names}\n")));
    }
    if let Some(aliases) = desired.spec.host_aliases.as_ref().filter(|aliases| !aliases.is_empty()) {
        file.push_str("\n# Entries added by HostAliases.\n");
        file.extend(
            aliases.iter().map(|it| format!("{}\t{}\n", it.ip, it.hostnames.as_deref().unwrap_or_default().join("\t"))),
        );
    }
    file
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_policy_gives_its_resolver() {
        let cluster = "10.96.0.10 | shop.svc.cluster.local svc.cluster.local cluster.local lan";
        let extra = json!({"nameservers": ["10.96.0.10", "192.0.2.9"], "options": [{"name": "ndots", "value": "2"}]});
        let cases = [
            (json!({}), format!("{cluster} | ndots:5")),
            (json!({"hostNetwork": true}), "192.0.2.1 | lan | edns0".into()),
            (json!({"hostNetwork": true, "dnsPolicy": "ClusterFirstWithHostNet"}), format!("{cluster} | ndots:5")),
            (json!({"dnsConfig": extra}), format!("{} | ndots:2", cluster.replace(".10 ", ".10 192.0.2.9 "))),
            (json!({"dnsPolicy": "None", "dnsConfig": extra}), "10.96.0.10 192.0.2.9 |  | ndots:2".into()),
        ];
        let settings = crate::rig::settings(Path::new("/"));
        for (spec, expected) in cases {
            let host = parse("nameserver 192.0.2.1 # ours\nsearch old\nsearch lan\noptions edns0\n");
            let made = combine(&settings, &serde_json::from_value(spec).unwrap(), "shop", host);
            assert_eq!([made.servers, made.searches, made.options].map(|list| list.join(" ")).join(" | "), expected);
        }
    }
}
