//! `authorizer`: builds up a question, and asks whether the user may.

use std::sync::Arc;

use kube_cel::cel::Value;
use kube_cel::cel::objects::{Key, Opaque};
use serde_json::Value as JsonValue;
use troupe_model::Json;

use super::values;

/// As in Kubernetes, which so allows two checks in one expression.
pub const CHECK_COST: usize = 350_000;

pub const FUNCTIONS: [&str; 14] = [
    "allowed",
    "check",
    "error",
    "errored",
    "fieldSelector",
    "group",
    "labelSelector",
    "name",
    "namespace",
    "path",
    "reason",
    "resource",
    "serviceAccount",
    "subresource",
];

/// About a path if it has one, and else about a resource.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AccessQuestion {
    /// The namespace and name of the account that it is about, in place of the request's user.
    pub service_account: Option<(String, String)>,
    pub verb: String,
    pub path: String,
    pub group: String,
    pub resource: String,
    pub subresource: String,
    pub namespace: String,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AccessAnswer {
    pub allowed: bool,
    pub reason: String,
}

pub type Authorize<'a> = &'a dyn Fn(&AccessQuestion) -> AccessAnswer;

impl Opaque for AccessQuestion {
    fn runtime_type_name(&self) -> &str {
        "kubernetes.authorization.Check"
    }
}

impl Opaque for AccessAnswer {
    fn runtime_type_name(&self) -> &str {
        "kubernetes.authorization.Decision"
    }
}

/// The authorizer itself is a map, so that `requestResource` is a field like any other.
const REQUEST_RESOURCE: &str = "requestResource";

pub fn root(request: &JsonValue) -> Value {
    let question = AccessQuestion {
        group: request["resource"]["group"].text().into(),
        resource: request["resource"]["resource"].text().into(),
        subresource: request["subResource"].text().into(),
        namespace: request["namespace"].text().into(),
        name: request["name"].text().into(),
        ..AccessQuestion::default()
    };
    values::map([(REQUEST_RESOURCE.into(), Value::Opaque(Arc::new(question)))].into())
}

/// `None` unless `function` is a method of the first argument, and that is the authorizer's.
pub fn call(function: &str, arguments: &[Value], authorize: Authorize) -> Option<Value> {
    let (target, arguments) = arguments.split_first()?;
    let mut question = match target {
        Value::Map(map) if matches!(map.map.get(&Key::from(REQUEST_RESOURCE)), Some(Value::Opaque(_))) => {
            AccessQuestion::default()
        }
        Value::Opaque(target) => match target.downcast_ref::<AccessAnswer>() {
            Some(answer) => return read(answer, function),
            None => target.downcast_ref::<AccessQuestion>()?.clone(),
        },
        _ => return None,
    };
    let texts = arguments.iter().map(|it| if let Value::String(text) = it { Some(text.to_string()) } else { None });
    match (function, &mut texts.collect::<Option<Vec<_>>>()?[..]) {
        ("serviceAccount", [namespace, name]) => question.service_account = Some((namespace.clone(), name.clone())),
        ("path", [path]) if !path.trim().is_empty() => question.path.clone_from(path),
        ("group", [group]) => question.group.clone_from(group),
        ("resource", [resource]) if !resource.trim().is_empty() => question.resource.clone_from(resource),
        ("subresource", [subresource]) => question.subresource.clone_from(subresource),
        ("namespace", [namespace]) => question.namespace.clone_from(namespace),
        ("name", [name]) => question.name.clone_from(name),
        // RBAC grants nothing by a selector.
        ("fieldSelector" | "labelSelector", [_]) => {}
        ("check", [verb]) => {
            question.verb.clone_from(verb);
            return Some(Value::Opaque(Arc::new(authorize(&question))));
        }
        _ => return None,
    }
    Some(Value::Opaque(Arc::new(question)))
}

fn read(answer: &AccessAnswer, function: &str) -> Option<Value> {
    match function {
        "allowed" => Some(answer.allowed.into()),
        "reason" => Some(answer.reason.clone().into()),
        // A decision from a snapshot cannot fail.
        "errored" => Some(false.into()),
        "error" => Some(String::new().into()),
        _ => None,
    }
}
