//! Which Ingresses Troupe serves itself. The proxy routes them, a controller publishes their addresses, and the API
//! lets nodes read their certificates.

use k8s_openapi::api::networking::v1::IngressClass;
use serde_json::Value;

use crate::{Object, Snapshot};

/// The `spec.controller` of the built-in class.
pub const CONTROLLER: &str = "troupe.io/ingress";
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
