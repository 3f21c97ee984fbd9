//! The fields of a pod spec that belong to the pod as a whole.

use std::collections::BTreeSet;

use troupe_model::Json;
use troupe_model::names::{Check, dns_label, dns_subdomain, qualified_name};

use super::{annotations, container, each_container, resources, scheduling, security, volumes};
use crate::check::formats::at_most;
use crate::check::{Field, labels, network};

/// A template's labels and annotations are reported without `metadata` in their path.
pub fn validate_template(template: Field) {
    let metadata = template.inline("metadata");
    let spec = template.at("spec");
    labels::labels_and_annotations(metadata);
    annotations::validate_annotations(metadata.at("annotations"), spec);
    validate_spec(spec);
    spec.filled("ephemeralContainers").forbidden("ephemeral containers not allowed in pod template");
}

pub fn validate_spec(spec: Field) {
    let volumes = volumes::validate(spec.at("volumes"));
    resource_claims(spec.at("resourceClaims"));
    container::validate_all(spec, &volumes);
    spec.optional("resources").then(|_| resources::validate_pod_level(spec));
    spec.required("restartPolicy").one_of(&["Always", "OnFailure", "Never"]);
    dns(spec);
    scheduling::validate(spec);
    security::validate_pod(spec);
    spec.at("readinessGates").each(|gate| {
        gate.at("conditionType").is(qualified_name);
    });
    for name in ["serviceAccountName", "nodeName", "priorityClassName", "runtimeClassName"] {
        spec.optional(name).is(dns_subdomain);
    }
    spec.optional("hostname").is(dns_label);
    spec.optional("subdomain").is(dns_label);
    spec.optional("activeDeadlineSeconds").between(1, i32::MAX.into());
    spec.at("hostAliases").each(|alias| {
        alias.at("ip").is(network::ip);
        alias.at("hostnames").all_are(dns_subdomain);
    });
    spec.optional("preemptionPolicy").then(scheduling::preemption_policy);
    spec.optional("overhead").then(crate::check::resources::overhead);
    if spec["hostNetwork"].flag() {
        host_network_ports(spec);
    }
}

fn resource_claims(claims: Field) {
    claims.distinct_by("name").each(|claim| {
        claim.required("name").is(dns_label);
        let sources = ["resourceClaimName", "resourceClaimTemplateName"];
        claim
            .invalid_if(
                claim.count(&sources) > 1,
                "at most one of `resourceClaimName` or `resourceClaimTemplateName` may be specified",
            )
            .invalid_if(
                claim.count(&sources) == 0,
                "must specify one of: `resourceClaimName`, `resourceClaimTemplateName`",
            );
        for source in sources {
            claim.optional(source).is(dns_subdomain);
        }
    });
}

fn dns(spec: Field) {
    spec.required("dnsPolicy").one_of(&["ClusterFirstWithHostNet", "ClusterFirst", "Default", "None"]);
    let config = spec.at("dnsConfig");
    let servers = config.at("nameservers");
    let searches = config.at("searches");
    if spec["dnsPolicy"] == "None" {
        config.or_missing("must provide `dnsConfig` when `dnsPolicy` is None");
        servers.when(config.is_set()).or_missing("must provide at least one DNS nameserver when `dnsPolicy` is None");
    }
    servers.all_are(network::ip).invalid_if(servers.size() > 3, "must not have more than 3 nameservers");
    searches.all_are(search_domain).invalid_if(searches.size() > 32, "must not have more than 32 search paths");
    let length: usize = searches.value.texts().map(|domain| domain.len() + 1).sum();
    searches.invalid_if(length > 2049, "must not have more than 2048 characters (including spaces) in the search list");
    config.at("options").each(|option| {
        option.missing_if(option["name"].is_null(), "must not be empty");
    });
}

/// A subdomain that may have underscores and a last dot, or the root alone.
fn search_domain(domain: &str) -> Check {
    let name = domain.strip_suffix('.').unwrap_or(domain);
    at_most(name, 253)?;
    let is_label = |label: &str| dns_subdomain(&label.strip_prefix('_').unwrap_or(label).replace('_', "-")).is_ok();
    crate::check::formats::require(
        domain == "." || name.split('.').all(is_label),
        "a lowercase RFC 1123 subdomain must consist of lower case alphanumeric characters, '_', '-' or '.', and must \
         start and end with an alphanumeric character (e.g. 'example.com', regex used for validation is \
         '_?[a-z0-9]([-_a-z0-9]*[a-z0-9])?(\\._?[a-z0-9]([-_a-z0-9]*[a-z0-9])?)*')",
    )
}

fn host_network_ports(spec: Field) {
    spec.at("containers").each(|container| {
        container.at("ports").each(|port| {
            let differs = port["hostPort"] != port["containerPort"];
            port.filled("hostPort").invalid_if(differs, "must match `containerPort` when `hostNetwork` is true");
        });
    });
}

/// The names of a pod's containers.
pub(super) fn container_names<'v>(spec: Field<'v, '_>) -> BTreeSet<&'v str> {
    let mut names = BTreeSet::new();
    each_container(spec, |container| {
        names.insert(container.value["name"].text());
    });
    names
}
