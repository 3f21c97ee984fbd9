//! Which Service gets a request, and which Secret a TLS name, according to the Ingresses of our class. No I/O.

use std::cmp::Reverse;
use std::collections::HashMap;

use k8s_openapi::api::core::v1::ServicePort;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde_json::Value;
use smol_str::SmolStr;
use troupe_model::ingress::{HostOwners, built_in};
use troupe_model::{Json, Object, Snapshot};

use super::options::{Options, Redirect};
use crate::catalog::{ServiceName, port_number};

const ACME_CHALLENGES: &str = "/.well-known/acme-challenge/";

/// The Secrets that hold an Ingress's certificates.
pub fn secrets(ingress: &Object) -> Vec<ServiceName> {
    ingress.field(&["spec", "tls"]).items().iter().filter_map(|entry| secret(ingress, entry)).collect()
}

fn secret(ingress: &Object, entry: &Value) -> Option<ServiceName> {
    Some((ingress.key.namespace.clone(), entry["secretName"].as_str().filter(|name| !name.is_empty())?.into()))
}

#[derive(Clone, Debug, PartialEq)]
pub struct IngressBackend {
    /// The name is empty for a backend that is no Service.
    pub service: ServiceName,
    port_name: SmolStr,
    port_number: i64,
    pub options: Options,
}

impl IngressBackend {
    fn new(ingress: &Object, written: &Value) -> Option<Self> {
        let port = &written["service"]["port"];
        let service = &written["service"];
        written.is_object().then(|| Self {
            service: (ingress.key.namespace.clone(), service["name"].text().into()),
            port_name: port["name"].text().into(),
            port_number: port["number"].integer(),
            options: Options::of(&ingress.field(&["metadata", "annotations"])),
        })
    }

    pub fn means(&self, port: &ServicePort) -> bool {
        match self.port_name.as_str() {
            "" => i64::from(port.port) == self.port_number,
            name => port.name.as_deref() == Some(name),
        }
    }

    /// An ExternalName need not list the port that an Ingress asks for by number.
    pub fn external_port(&self, listed: Option<&ServicePort>) -> Option<u16> {
        port_number(match listed {
            Some(ServicePort { target_port: Some(IntOrString::Int(number)), .. }) => *number,
            Some(port) => port.port,
            None => self.port_number.try_into().ok()?,
        })
    }
}

struct Path {
    /// A prefix has no final slash.
    text: String,
    exact: bool,
    backend: IngressBackend,
}

impl Path {
    /// A prefix matches whole segments only.
    fn matches(&self, path: &str) -> bool {
        path.strip_prefix(&self.text).is_some_and(|rest| rest.is_empty() || (!self.exact && rest.starts_with('/')))
    }
}

#[derive(Default)]
struct Site {
    /// The longest first, then exact ones, then those of older Ingresses.
    paths: Vec<Path>,
    fallback: Option<IngressBackend>,
}

/// Hosts are as written: a name, a wildcard, or empty for any.
#[derive(Default)]
pub struct Routing {
    sites: HashMap<String, Site>,
    certificates: HashMap<String, ServiceName>,
    owners: HostOwners,
}

impl Routing {
    /// Where Ingresses that may use a host disagree, the oldest wins.
    pub fn of(cluster: &Snapshot) -> Self {
        let ingresses = built_in(cluster);
        let mut routing = Self { owners: HostOwners::of(&ingresses), ..Self::default() };
        ingresses.into_iter().for_each(|ingress| routing.add(ingress));
        for site in routing.sites.values_mut() {
            site.paths.sort_by_key(|path| Reverse((path.text.len(), path.exact)));
        }
        routing
    }

    fn add(&mut self, ingress: &Object) {
        let spec = ingress.field(&["spec"]);
        let fallback = IngressBackend::new(ingress, &spec["defaultBackend"]);
        let any_host = fallback.is_some().then_some(&Value::Null);
        let may_use = |host: &str| self.owners.allows(&ingress.key.namespace, host);
        for rule in spec["rules"].items().iter().chain(any_host).filter(|rule| may_use(rule["host"].text())) {
            let site = self.sites.entry(rule["host"].text().into()).or_default();
            site.fallback = site.fallback.take().or_else(|| fallback.clone());
            site.paths.extend(rule["http"]["paths"].items().iter().filter_map(|path| {
                let exact = path["pathType"] == "Exact";
                let text = path["path"].text();
                let text = if exact { text } else { text.trim_end_matches('/') };
                Some(Path { text: text.into(), exact, backend: IngressBackend::new(ingress, &path["backend"])? })
            }));
        }
        for entry in spec["tls"].items() {
            let Some(secret) = secret(ingress, entry) else { continue };
            for host in entry["hosts"]
                .texts()
                .chain(entry["hosts"].items().is_empty().then_some(""))
                .filter(|host| may_use(host))
            {
                self.certificates.entry(host.into()).or_insert_with(|| secret.clone());
            }
        }
    }

    pub fn has_rules(&self) -> bool {
        !self.sites.is_empty()
    }

    pub fn has_certificates(&self) -> bool {
        !self.certificates.is_empty()
    }

    pub fn backend(&self, host: &str, path: &str) -> Option<&IngressBackend> {
        let site = for_host(&self.sites, host)?;
        let ruled = site.paths.iter().find(|rule| rule.matches(path)).map(|rule| &rule.backend);
        let may_take = |last: &&IngressBackend| self.owners.allows(&last.service.0, &normalized(host));
        ruled.or(site.fallback.as_ref()).or_else(|| self.sites.get("")?.fallback.as_ref().filter(may_take))
    }

    /// Whether a request in plain HTTP is sent to HTTPS. ACME's challenges come before there is a certificate.
    pub fn redirects(&self, backend: &IngressBackend, host: &str, path: &str) -> bool {
        let is_wanted = match backend.options.redirect {
            Redirect::Never => false,
            Redirect::WithCertificate => self.certificate(host).is_some(),
            Redirect::Always => true,
        };
        is_wanted && !path.starts_with(ACME_CHALLENGES)
    }

    pub fn certificate(&self, host: &str) -> Option<&ServiceName> {
        for_host(&self.certificates, host)
    }
}

fn normalized(host: &str) -> String {
    host.trim_end_matches('.').to_ascii_lowercase()
}

/// The entry for the host itself, or for a wildcard in place of its first label, or for any host.
fn for_host<'a, T>(entries: &'a HashMap<String, T>, host: &str) -> Option<&'a T> {
    let host = normalized(host);
    let wildcard = || entries.get(&format!("*.{}", host.split_once('.')?.1));
    entries.get(&host).or_else(wildcard).or_else(|| entries.get(""))
}
