//! Which Ingresses Troupe serves itself. The proxy routes them, a controller publishes their addresses, and the API
//! lets nodes read their certificates.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use k8s_openapi::api::networking::v1::{Ingress, IngressClass};
use serde_json::Value;
use smol_str::SmolStr;

use crate::{Json, Object, Snapshot};

/// The `spec.controller` of the built-in class.
pub const CONTROLLER: &str = "troupe.io/ingress";
pub const HTTP_PORT: u16 = 80;
pub const HTTPS_PORT: u16 = 443;
/// On an Ingress: the other namespaces that may use its hosts, with commas between them, or `*`.
pub const SHARE_HOSTS: &str = "troupe.io/share-hosts";
/// In the name of another controller's annotation, these ask for a login, an allow-list, code that may do either, or a
/// check of the backend's certificate.
const GUARD_WORDS: [&str; 19] = [
    "allow-list",
    "allowlist",
    "auth",
    "authentication",
    "blacklist",
    "deny-list",
    "denylist",
    "inbound-cidrs",
    "jwt",
    "middlewares",
    "modsecurity",
    "oauth",
    "oauth2",
    "oidc",
    "plugins",
    "snippet",
    "ssl-verify",
    "waf",
    "whitelist",
];
const CLASS_ANNOTATION: [&str; 3] = ["metadata", "annotations", "kubernetes.io/ingress.class"];
const DEFAULT_CLASS_ANNOTATION: [&str; 3] = ["metadata", "annotations", "ingressclass.kubernetes.io/is-default-class"];

/// The name of an Ingress's class, or `""` if it takes the default one.
pub fn class_of(ingress: &Object) -> String {
    let named = [ingress.field(&["spec", "ingressClassName"]), ingress.field(&CLASS_ANNOTATION)];
    named.iter().find_map(Value::as_str).unwrap_or_default().into()
}

/// The values of [`class_of`] that Troupe serves because of this IngressClass.
pub fn served_as(class: &Object) -> impl Iterator<Item = &str> {
    let is_ours = class.field(&["spec", "controller"]) == CONTROLLER;
    let default = (class.field(&DEFAULT_CLASS_ANNOTATION) == "true").then_some("");
    default.into_iter().chain([class.key.name.as_str()]).filter(move |_| is_ours)
}

/// Whether the Ingress names a class of ours, or names none while one of ours is the default.
pub fn is_built_in(ingress: &Object, cluster: &Snapshot) -> bool {
    let wanted = class_of(ingress);
    cluster.all::<IngressClass>(None).flat_map(|class| served_as(class)).any(|served| served == wanted)
}

/// The Ingresses that Troupe serves, the oldest first.
pub fn built_in(cluster: &Snapshot) -> Vec<&Arc<Object>> {
    let mut ingresses: Vec<_> = cluster.all::<Ingress>(None).filter(|it| is_built_in(it, cluster)).collect();
    ingresses.sort_by_key(|ingress| ingress.meta.created);
    ingresses
}

/// An annotation that asks for protection which Troupe's Ingress cannot give.
pub fn unmet_guard(annotations: &Value) -> Option<&str> {
    let asks = |(name, value): &(&str, &Value)| {
        let words = format!("-{}-", name.split_once('/').map_or("", |(_, name)| name).replace(['.', '_'], "-"));
        let admits_all = words.contains("-whitelist-") || words.contains("-allowlist-");
        let is_off = ["", "false", "off", "none"].contains(&value.text().trim())
            || (admits_all && value.text().split(',').any(|cidr| cidr.trim() == "0.0.0.0/0"));
        !is_off && GUARD_WORDS.iter().any(|word| words.contains(&format!("-{word}-")))
    };
    annotations.entries().find(asks).map(|(name, _)| name)
}

/// The hosts that an Ingress's spec asks for. The empty one stands for requests that no named host takes.
pub fn hosts(spec: &Value) -> BTreeSet<&str> {
    let is_bare = spec["rules"].items().is_empty() && spec["defaultBackend"].is_object();
    let certified = spec["tls"].items().iter().flat_map(|entry| entry["hosts"].texts());
    spec["rules"].items().iter().map(|rule| rule["host"].text()).chain(certified).chain(is_bare.then_some("")).collect()
}

struct HostOwner {
    namespace: SmolStr,
    guests: BTreeSet<String>,
}

/// A host belongs to the namespace that was served on it first.
#[derive(Default)]
pub struct HostOwners(HashMap<String, HostOwner>);

impl HostOwners {
    /// From Ingresses in the order of their age.
    pub fn of(ingresses: &[&Arc<Object>]) -> Self {
        let mut owners = Self::default();
        let specs: Vec<_> = ingresses.iter().map(|ingress| ingress.field(&["spec"])).collect();
        for (ingress, spec) in ingresses.iter().zip(&specs) {
            let namespace = &ingress.key.namespace;
            let shared = ingress.field(&["metadata", "annotations", SHARE_HOSTS]);
            for host in hosts(spec).into_iter().filter(|host| owners.allows(namespace, host)).collect::<Vec<_>>() {
                let first = || HostOwner { namespace: namespace.clone(), guests: BTreeSet::new() };
                let owner = owners.0.entry(host.into()).or_insert_with(first);
                let guests = shared.text().split(',').map(|guest| guest.trim().to_owned());
                owner.guests.extend(guests.filter(|_| owner.namespace == *namespace));
            }
        }
        owners
    }

    /// Whether `namespace` may have the requests for `host`, which a wildcard may be getting now.
    pub fn allows(&self, namespace: &str, host: &str) -> bool {
        let wildcard = || self.0.get(&format!("*.{}", host.split_once('.')?.1));
        self.0.get(host).or_else(wildcard).is_none_or(|owner| {
            owner.namespace == namespace || owner.guests.contains(namespace) || owner.guests.contains("*")
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_an_annotation_that_would_keep_someone_out_is_a_guard() {
        for (name, value, is_guard) in [
            ("nginx.ingress.kubernetes.io/auth-url", "https://sso.example", true),
            ("nginx.ingress.kubernetes.io/whitelist-source-range", "10.0.0.0/8", true),
            ("nginx.ingress.kubernetes.io/whitelist-source-range", "0.0.0.0/0,::/0", false),
            ("nginx.ingress.kubernetes.io/denylist-source-range", "0.0.0.0/0", true),
            ("nginx.ingress.kubernetes.io/enable-global-auth", "false", false),
            ("traefik.ingress.kubernetes.io/router.middlewares", "sso@file", true),
            ("haproxy.org/allow-list", "10.0.0.0/8", true),
            ("nginx.ingress.kubernetes.io/proxy-ssl-verify", "on", true),
            ("example.org/author", "someone", false),
            ("cert-manager.io/cluster-issuer", "auth", false),
        ] {
            assert_eq!(unmet_guard(&json!({name: value})), is_guard.then_some(name), "{name}: {value}");
        }
    }
}
