//! What is allowed in a pod but is deprecated, or is unlikely to be what its author meant.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use troupe_model::Json;

use super::annotations::{POD_SECCOMP, SECCOMP_PREFIX};
use super::scheduling::{POD_AFFINITIES, PREFERRED, REQUIRED};
use super::{APP_ARMOR_PREFIX, app_armor_profile, each_container};
use crate::check::Field;
use crate::check::labels::{warn_of_node_label, warn_of_node_labels, warn_of_node_term};
use crate::check::network::warn_of_ip;
use crate::check::resources::warn_of_fractional_bytes;
use crate::kinds::pvc;

const NO_SELECTOR: &str = "a null labelSelector results in matching no pod";
const DEAD_ANNOTATIONS: [(&str, &str); 3] = [
    (
        "scheduler.alpha.kubernetes.io/critical-pod",
        r#"non-functional in v1.16+; use the "priorityClassName" field instead"#,
    ),
    ("security.alpha.kubernetes.io/sysctls", r#"non-functional in v1.11+; use the "sysctls" field instead"#),
    ("security.alpha.kubernetes.io/unsafe-sysctls", r#"non-functional in v1.11+; use the "sysctls" field instead"#),
];
const DEAD_SOURCES: [(&str, &str); 9] = [
    ("photonPersistentDisk", "deprecated in v1.11, non-functional in v1.16+"),
    ("gitRepo", "deprecated in v1.11, and disabled by default in v1.33+"),
    ("scaleIO", "deprecated in v1.16, non-functional in v1.22+"),
    ("flocker", "deprecated in v1.22, non-functional in v1.25+"),
    ("storageos", "deprecated in v1.22, non-functional in v1.25+"),
    ("quobyte", "deprecated in v1.22, non-functional in v1.25+"),
    ("glusterfs", "deprecated in v1.25, non-functional in v1.26+"),
    ("cephfs", "deprecated in v1.28, non-functional in v1.31+"),
    ("rbd", "deprecated in v1.28, non-functional in v1.31+"),
];

/// Warns of anything that has a pod's `metadata` and `spec`.
pub fn warn_of_pod(pod: Field) {
    let annotations = pod.at("metadata.annotations");
    let spec = pod.at("spec");
    scheduling(spec);
    for (key, advice) in DEAD_ANNOTATIONS {
        annotations.key(key).if_set().warn(advice);
    }
    spec.at("volumes").each(|volume| {
        warn_of_dead_source(volume);
        volume.optional("ephemeral.volumeClaimTemplate.spec").then(pvc::warn_of_spec);
        overlapping_files(volume);
    });
    repeated(spec.at("hostAliases"), "ip", "duplicate ip");
    repeated(spec.at("imagePullSecrets"), "name", "duplicate name");
    spec.at("imagePullSecrets")
        .each(|secret| secret.at("name").when(!secret.has("name")).warn(r#"invalid empty name """#));
    warn_of_fractional_bytes(spec.at("overhead").key("memory"));
    let old_seccomp = |owner: Field, key: &str| {
        let annotation = annotations.key(key).if_set().when(!owner.has("securityContext.seccompProfile"));
        annotation.warn(r#"non-functional in v1.27+; use the "seccompProfile" field instead"#);
    };
    old_seccomp(spec, POD_SECCOMP);
    each_container(spec, |container| {
        annotations.if_set().then(|_| old_seccomp(container, &format!("{SECCOMP_PREFIX}{}", container["name"].text())));
        for (side, name) in ["resources.limits", "resources.requests"]
            .into_iter()
            .flat_map(|side| [(side, "memory"), (side, "ephemeral-storage")])
        {
            warn_of_fractional_bytes(container.at(side).key(name));
        }
        hidden_variables(container.at("env"));
    });
    old_app_armor(pod);
    ports(spec);
    let grace = spec.at("terminationGracePeriodSeconds");
    grace.when(grace.integer() < 0).warn("must be >= 0; negative values are invalid and will be treated as 1");
    spec.at("dnsConfig.nameservers").each(warn_of_ip);
    spec.at("hostAliases").each(|alias| warn_of_ip(alias.at("ip")));
}

pub fn warn_of_dead_source(volume: Field) {
    for (source, advice) in DEAD_SOURCES {
        volume.shown_as(source, if source == "storageos" { "storageOS" } else { source }).if_set().warn(advice);
    }
}

fn scheduling(spec: Field) {
    warn_of_node_labels(spec.at("nodeSelector"));
    spec.optional("affinity.nodeAffinity").then(|affinity| {
        affinity.at(REQUIRED).at("nodeSelectorTerms").each(warn_of_node_term);
        affinity.at(PREFERRED).each(|term| warn_of_node_term(term.at("preference")));
    });
    let selects_nothing = |term: Field| term.at("labelSelector").when(!term.has("labelSelector")).warn(NO_SELECTOR);
    spec.at("topologySpreadConstraints").each(|constraint| {
        warn_of_node_label(constraint.at("topologyKey"));
        selects_nothing(constraint);
    });
    for path in POD_AFFINITIES {
        spec.optional(path).at(REQUIRED).each(selects_nothing);
        spec.optional(path).at(PREFERRED).each(|term| selects_nothing(term.at("podAffinityTerm")));
    }
}

fn repeated(list: Field, name: &str, what: &str) {
    let mut seen = BTreeSet::new();
    list.when(list.size() > 1).each(|item| {
        let field = item.at(name);
        field.when(!seen.insert(field.text())).warn(format_args!("{what} {:?}", field.text()));
    });
}

fn hidden_variables(variables: Field) {
    let mut seen = BTreeSet::new();
    variables.when(variables.size() > 1).each(|variable| {
        let name = variable.value["name"].text();
        // A variable may be defined again in terms of itself.
        if !seen.insert(name) && !variable["value"].text().contains(&format!("$({name})")) {
            variable.warn(format_args!("hides previous definition of {name:?}, which may be dropped when using apply"));
        }
    });
}

fn old_app_armor(template: Field) {
    let annotations = template.optional("metadata.annotations");
    let spec = template.at("spec");
    each_container(spec.when(annotations.is_set()), |container| {
        let key = format!("{APP_ARMOR_PREFIX}{}", container["name"].text());
        let annotation = annotations.key(&key).if_set();
        let is_pods_own =
            app_armor_profile(annotation.text()).as_ref() == Some(&spec["securityContext.appArmorProfile"]);
        annotation
            .when(!is_pods_own && !container.has("securityContext.appArmorProfile"))
            .warn(r#"deprecated since v1.30; use the "appArmorProfile" field instead"#);
    });
}

fn ports(spec: Field) {
    /// Enough to show the mistake, without comparing every pair of a long list.
    const MAX_COMPARED: usize = 16;
    let several = super::containers(spec.value).flat_map(|container| container["ports"].items()).nth(1).is_some();
    let mut numbers: BTreeMap<(i64, &str), Vec<(String, &Value)>> = BTreeMap::new();
    let mut names: BTreeMap<&str, String> = BTreeMap::new();
    each_container(spec, |container| {
        container.at("ports").each(|port| {
            let this = port.value;
            let host = |port: &Value| (port["hostIP"].text().to_owned(), port["hostPort"].integer());
            if port.has("hostIP") && !port.has("hostPort") {
                port.warn(format_args!("hostIP set without hostPort: {}", describe_port(this)));
            }
            if !several { return; }
let others = numbers.entry((this["containerPort"].integer(), this["protocol"].text())).or_default();
            for (path, other) in others.iter().take(MAX_COMPARED) {
                let (ip, number) = host(this);
                let (other_ip, other_number) = host(other);
                if number == other_number && ip == other_ip {
                    port.warn(format_args!("duplicate port definition with {path}"));
                } else if number == 0 || other_number == 0 {
                    port.warn(format_args!("overlapping port definition with {path}"));
                } else if number == other_number && ip.is_empty() != other_ip.is_empty() {
                    port.warn(format_args!("dangerously ambiguous port definition with {path}"));
                }
            }
            others.push((port.path.to_string(), this));
            if let Some(name) = this["name"].as_str() {
                if let Some(path) = names.get(name) {
                    port.warn(format_args!("duplicate port name {name:?} with {path}, services and probes that select ports by name will use {path}"));
                } else {
                    names.insert(name, port.path.to_string());
                }
            }
        });
    });
}

fn describe_port(port: &Value) -> String {
    let [name, protocol, ip] = ["name", "protocol", "hostIP"].map(|field| port[field].text());
    format!(
        "{{Name:{name} HostPort:0 ContainerPort:{} Protocol:{protocol} HostIP:{ip}}}",
        port["containerPort"].integer()
    )
}

/// Warns of a file whose path is another's, or is below another's.
fn overlapping_files(volume: Field) {
    let name = volume["name"].text();
    for (kind, label, object) in
        [("configMap", "ConfigMap", "name"), ("secret", "Secret", "secretName"), ("downwardAPI", "DownwardAPI", "")]
    {
        let source = &volume.value[kind];
        if source["items"].items().len() > 1 {
            let subject = if object.is_empty() { label.into() } else { format!("{label} {}", source[object]) };
            let files = source["items"].items().iter().map(|item| (item["path"].text(), String::new()));
            overlaps(files, |text| volume.say(format_args!("volume {name:?} ({subject}): overlapping paths: {text}")));
        }
    }
    let sources = volume.value["projected"]["sources"].items();
    for _ in sources.iter().filter(|source| source.entries().next().is_none()) {
        volume.say(format_args!("volume {name:?} (Projected) has no sources provided"));
    }
    let files = sources.iter().flat_map(Json::entries).flat_map(|(kind, source)| {
        let origin = match kind {
            "configMap" => format!(" (ConfigMap {})", source["name"]),
            "secret" => format!(" (Secret {})", source["name"]),
            "downwardAPI" => " (DownwardAPI)".into(),
            _ => " (ServiceAccountToken)".into(),
        };
        source["items"]
            .items()
            .iter()
            .chain([source])
            .filter_map(move |file| Some((file["path"].as_str()?, origin.clone())))
    });
    overlaps(files, |text| volume.say(format_args!("volume {name:?} (Projected): overlapping paths: {text}")));
}

fn overlaps<'a>(files: impl Iterator<Item = (&'a str, String)>, say: impl Fn(String)) {
    let mut seen: BTreeMap<&str, String> = BTreeMap::new();
    for (path, origin) in files {
        let path = path.trim_end_matches('/');
        let directories = path.match_indices('/').map(|(end, _)| &path[..end]).chain([path]);
        let directory = format!("{path}/");
        let below = seen.range(directory.as_str()..).next().filter(|(other, _)| other.starts_with(&directory));
        for (other, other_origin) in directories.filter_map(|directory| seen.get_key_value(directory)).chain(below) {
            let mut pair = [format!("{other:?}{other_origin}"), format!("{path:?}{origin}")];
            if path.len() > other.len() {
                pair.reverse();
            }
            say(pair.join(" with "));
        }
        seen.insert(path, origin);
    }
}
