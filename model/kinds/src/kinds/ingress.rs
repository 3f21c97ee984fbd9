//! Ingresses and their classes.

use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::api::networking::v1::{Ingress, IngressClass};
use serde_json::{Value, json};
use troupe_model::Json;
use troupe_model::kinds::Subresource;
use troupe_model::names::{Check, dns_1035_label, dns_label, dns_subdomain, path_segment};
use troupe_model::{Key, Object, ingress};

use super::service::{balancer_addresses, validate_ingress_points};
use crate::check::Field;
use crate::check::formats::{domain_prefixed_path, port_name, require};
use crate::check::network::{host_name, warn_of_ip};
use crate::declaration::WITH_SPEC;
use crate::edit::fill;
use crate::nodes::{Edge, NodeAccess, Vertex};
use crate::table::{AGE, Column, NAME, NONE, join, with_group};
use crate::{Declaration, Ignored, Names, WriteContext};

const CLASS_ANNOTATION: &str = "kubernetes.io/ingress.class";

pub static INGRESS: Declaration = Declaration {
    names: Names::of::<Ingress>().short(&["ing"]).with(&[Subresource::Status]),
    nodes: NodeAccess::ALL.leading_to(certificates),
    ignored: Ignored::Fields(&["spec.defaultBackend.resource", "spec.rules.*.http.paths.*.backend.resource"]),
    initial_status: Some(|| json!({"loadBalancer": {}})),
    generation: WITH_SPEC,
    validate,
    validate_status: |ingress| validate_ingress_points(ingress.at("status.loadBalancer.ingress")),
    warn,
    columns: &[
        NAME,
        Column::text("Class", "The class of its controller.", "spec.ingressClassName", NONE),
        Column::new("Hosts", "The first hosts that it routes.", hosts),
        Column::new("Address", "Where it takes traffic.", |ingress| join(balancer_addresses(ingress), "")),
        Column::new("Ports", "The ports that it listens on.", |ingress| {
            if ingress["spec"]["tls"].is_null() { "80" } else { "80, 443" }.into()
        }),
        AGE,
    ],
    ..Declaration::PLAIN
};

pub static INGRESS_CLASS: Declaration = Declaration {
    names: Names::of::<IngressClass>(),
    nodes: NodeAccess::ALL.leading_to(served_classes),
    defaults: |class| fill(class, "spec.parameters.scope", "Cluster"),
    generation: WITH_SPEC,
    validate: validate_class,
    columns: &[
        NAME,
        Column::text("Controller", "The controller that serves it.", "spec.controller", ""),
        Column::new("Parameters", "The object that configures it.", parameters),
        AGE,
    ],
    ..Declaration::PLAIN
};

fn validate(write: &WriteContext, ingress: Field) {
    let spec = ingress.at("spec");
    spec.invalid_if(
        spec.count(&["rules", "defaultBackend"]) == 0,
        "either `defaultBackend` or `rules` must be specified",
    );
    spec.optional("defaultBackend").then(backend);
    spec.at("rules").each(|rule| {
        rule.filled("host").is(|host| wildcard_or(host, host_name));
        rule.optional("http").required("paths").each(path);
    });
    spec.at("tls").each(|tls| {
        tls.at("hosts").all_are(|host| wildcard_or(host, dns_subdomain));
        tls.filled("secretName").is(dns_subdomain);
    });
    let class = spec.optional("ingressClassName").is(dns_subdomain);
    let annotations = ingress.shown_as("metadata.annotations", "annotations");
    let annotation = annotations.at(CLASS_ANNOTATION).holding(&annotations.value[CLASS_ANNOTATION]).if_set();
    let differs = write.old.is_none() && class.is_set() && class.value != annotation.value;
    annotation.invalid_if(differs, "must match `ingressClassName` when both are specified");
}

fn wildcard_or(host: &str, otherwise: fn(&str) -> Check) -> Check {
    if !host.contains('*') {
        return otherwise(host);
    }
    require(
        host.len() <= 253 && host.strip_prefix("*.").is_some_and(|domain| dns_subdomain(domain).is_ok()),
        "a wildcard DNS-1123 subdomain must start with '*.', followed by a valid DNS subdomain, which must consist of \
         lower case alphanumeric characters, '-' or '.' and end with an alphanumeric character (e.g. '*.example.com', \
         regex used for validation is '\\*\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*')",
    )
}

fn path(route: Field) {
    let sort = route.at("pathType");
    let path = route.at("path");
    if !sort.is_set() {
        return sort.missing("pathType must be specified");
    }
    let absolute = |path: &str| require(path.starts_with('/'), "must be an absolute path");
    match sort.one_of(&["Exact", "ImplementationSpecific", "Prefix"]).text() {
        "Exact" | "Prefix" => {
            path.is(absolute);
            for part in ["//", "/./", "/../", "%2f", "%2F"] {
                path.invalid_if(path.text().contains(part), format_args!("must not contain '{part}'"));
            }
            for end in ["/..", "/."] {
                path.invalid_if(path.text().ends_with(end), format_args!("cannot end with '{end}'"));
            }
        }
        "ImplementationSpecific" => _ = path.if_set().is(absolute),
        _ => {}
    }
    backend(route.at("backend"));
}

fn backend(backend: Field) {
    let given = backend.count(&["resource", "service"]);
    let backend = backend
        .invalid_if(given == 2, "cannot set both resource and service backends")
        .invalid_if(given == 0, "resource or service backend is required");
    backend.optional("resource").then(reference);
    backend.optional("service").then(|service| {
        service.required("name").is(dns_1035_label);
        let given = service.count(&["port.name", "port.number"]);
        backend
            .missing_if(given == 0, "port name or number is required")
            .invalid_if(given == 2, "cannot set both port name & port number");
        service.filled("port.name").when(given == 1).is(port_name);
        service.filled("port.number").when(given == 1).port();
    });
}

fn reference(object: Field) {
    object.optional("apiGroup").is(dns_subdomain);
    object.required("kind").is(path_segment);
    object.required("name").is(path_segment);
}

fn warn(write: &WriteContext, ingress: Field) {
    let only_annotated =
        !ingress["metadata.annotations"][CLASS_ANNOTATION].is_null() && !ingress.has("spec.ingressClassName");
    let advice =
        format_args!("annotation {CLASS_ANNOTATION:?} is deprecated, please use 'spec.ingressClassName' instead");
    ingress.when(only_annotated && write.old.is_none()).say(advice);
    ingress.at("status.loadBalancer.ingress").if_changed().each(|point| warn_of_ip(point.inline("ip")));
}

fn validate_class(_: &WriteContext, class: Field) {
    let controller = class.at("spec.controller");
    controller.or_missing("").is(domain_prefixed_path).most_bytes(250);
    controller.immutable();
    class.optional("spec.parameters").then(|parameters| {
        reference(parameters);
        let namespace = parameters.at("namespace");
        match parameters.at("scope").one_of(&["Cluster", "Namespace"]).text() {
            "Namespace" => {
                _ = namespace.missing_if(!namespace.is_set(), "`parameters.scope` is set to 'Namespace'").is(dns_label)
            }
            "Cluster" => namespace.if_set().forbidden("`parameters.scope` is set to 'Cluster'"),
            _ => {}
        }
    });
}

fn hosts(ingress: &Value) -> Value {
    let rules = ingress["spec"]["rules"].items();
    let named: Vec<(usize, &str)> =
        rules.iter().enumerate().filter_map(|(index, rule)| Some((index, rule["host"].as_str()?))).take(3).collect();
    let shown = join(named.iter().map(|(_, host)| *host), "*");
    match named[..] {
        [_, _, (third, _)] if third + 1 < rules.len() => {
            format!("{} + {} more...", shown.text(), rules.len() - 3).into()
        }
        _ => shown,
    }
}

fn parameters(class: &Value) -> Value {
    class["spec"].get("parameters").map_or(NONE.into(), |object| {
        format!("{}/{}", with_group(object["kind"].text(), object["apiGroup"].text()), object["name"].text()).into()
    })
}

/// Every node serves the Ingresses of the built-in classes. The class with no name stands for the default one.
fn served_classes(class: &Object) -> Vec<Edge> {
    ingress::served_as(class).map(|name| Edge::new(Vertex::EVERY_NODE, Key::of::<IngressClass>("", name))).collect()
}

fn certificates(object: &Object) -> Vec<Edge> {
    let class = Key::of::<IngressClass>("", &ingress::class_of(object));
    let tls = object.field(&["spec", "tls"]);
    let names = tls.items().iter().filter_map(|entry| entry["secretName"].as_str());
    names.map(|name| Edge::new(class.clone(), Key::of::<Secret>(&object.key.namespace, name))).collect()
}
