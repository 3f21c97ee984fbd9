//! Which Ingresses Troupe serves itself. The proxy routes them, a controller publishes their addresses, and the API
//! lets nodes read their certificates.

use k8s_openapi::api::networking::v1::IngressClass;
use serde_json::Value;

use crate::{Object, Snapshot};

/// The `spec.controller` of the built-in class.
pub const CONTROLLER: &str = "troupe.io/ingress";
const CLASS_ANNOTATION: [&str; 3] = ["metadata", "annotations", "kubernetes.io/ingress.class"];
const DEFAULT_CLASS_ANNOTATION: [&str; 3] = ["metadata", "annotations", "ingressclass.kubernetes.io/is-default-class"];

/// Whether the Ingress names a class of ours, or names none while one of ours is the default.
pub fn is_built_in(ingress: &Object, cluster: &Snapshot) -> bool {
    let named = [ingress.field(&["spec", "ingressClassName"]), ingress.field(&CLASS_ANNOTATION)];
    let mut ours = cluster.all::<IngressClass>(None).filter(|class| class.field(&["spec", "controller"]) == CONTROLLER);
    match named.iter().find_map(Value::as_str) {
        Some(name) => ours.any(|class| class.key.name == name),
        None => ours.any(|class| class.field(&DEFAULT_CLASS_ANNOTATION) == "true"),
    }
}
