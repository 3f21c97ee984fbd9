//! The paths of a kind, and the operations on them.

use serde_json::{Value, json};
use troupe_model::Json;
use troupe_model::kinds::{Subresource, group_of};

use super::definitions::{Definitions, group_version_kind};
use super::{DescribedKind, Dialect};
use crate::{protobuf, table};

/// The name, type and meaning of a query parameter.
type Parameter = (&'static str, &'static str, &'static str);

const DRY_RUN: Parameter = ("dryRun", "string", "With All, the request is checked and answered but nothing is stored.");
const MANAGER: Parameter = ("fieldManager", "string", "Who is recorded as the owner of the fields that are set.");
const VALIDATION: Parameter =
    ("fieldValidation", "string", "Ignore, Warn or Strict, about unknown and repeated fields.");
const FORCE: Parameter = ("force", "boolean", "Lets an apply take fields from their other owners.");
const GRACE: Parameter = ("gracePeriodSeconds", "integer", "How long the object has to shut down.");
const PROPAGATION: Parameter = ("propagationPolicy", "string", "Orphan, Background or Foreground, for dependents.");
const LABELS: Parameter = ("labelSelector", "string", "Takes only objects with these labels.");
const FIELDS: Parameter = ("fieldSelector", "string", "Takes only objects with these fields.");
const LISTING: &[Parameter] = &[
    LABELS,
    FIELDS,
    ("limit", "integer", "The size of a page."),
    ("continue", "string", "The token from the page before."),
    ("resourceVersion", "string", "The revision to read at, or to watch from."),
    ("resourceVersionMatch", "string", "Exact or NotOlderThan."),
    ("watch", "boolean", "Streams changes."),
    ("allowWatchBookmarks", "boolean", "Lets a watch report its progress."),
    ("sendInitialEvents", "boolean", "Starts a watch with the objects that exist."),
    ("timeoutSeconds", "integer", "When a watch ends."),
];

/// What a path reads and writes.
#[derive(Clone)]
struct PathBody {
    group_version_kind: Value,
    object: Value,
    list: Value,
    custom: bool,
}

pub fn of(served: &DescribedKind<'_>, definitions: &mut Definitions) -> Vec<(String, Value)> {
    let kind = served.kind;
    let (object, list) = definitions.add_kind(served);
    let custom = served.custom.is_some();
    let subject =
        PathBody { group_version_kind: group_version_kind(&kind.api_version, &kind.name), object, list, custom };
    let root = if group_of(&kind.api_version).is_empty() { "api" } else { "apis" };
    let scope = if kind.namespaced { "/namespaces/{namespace}" } else { "" };
    let collection = format!("/{root}/{}{scope}/{}", kind.api_version, kind.resource.plural);

    let offered = |verbs: &[&'static str]| verbs.iter().copied().filter(|verb| kind.verbs.contains(verb)).collect();
    let mut paths: Vec<(String, Vec<&str>, PathBody)> = vec![
        (collection.clone(), offered(&["list", "create", "deletecollection"]), subject.clone()),
        (format!("{collection}/{{name}}"), offered(&["get", "update", "patch", "delete"]), subject.clone()),
    ];
    if kind.namespaced {
        paths.push((collection.replacen(scope, "", 1), offered(&["list"]), subject.clone()));
    }
    for subresource in &kind.subresources {
        let mut subject = subject.clone();
        if let Some((api_version, name)) = subresource.body() {
            subject.group_version_kind = group_version_kind(api_version, name);
            subject.object = definitions.add(table::kind(api_version, name));
        }
        if !is_stream(*subresource) {
            paths.push((format!("{collection}/{{name}}/{}", subresource.name()), subresource.verbs().into(), subject));
        }
    }
    let paths = paths.into_iter().filter(|(_, verbs, _)| !verbs.is_empty());
    paths.map(|(path, verbs, subject)| (path.clone(), path_item(&path, &verbs, &subject, definitions))).collect()
}

/// Streams carry no objects, so there is nothing to describe.
fn is_stream(subresource: Subresource) -> bool {
    use Subresource::{Attach, Exec, Log, PortForward, Proxy};
    matches!(subresource, Attach | Exec | Log | PortForward | Proxy)
}

fn path_item(path: &str, verbs: &[&str], subject: &PathBody, definitions: &mut Definitions) -> Value {
    let mut item: Value = verbs.iter().map(|verb| operation(verb, subject, definitions)).collect();
    for name in path.split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}')) {
        let parameter = json!({"name": name, "in": "path", "required": true});
        item.push("parameters", typed(parameter, "string", definitions.dialect));
    }
    item
}

fn typed(mut parameter: Value, name: &str, dialect: Dialect) -> Value {
    let holder = if dialect == Dialect::V2 { &mut parameter } else { parameter.slot("schema") };
    holder.set("type", name);
    parameter
}

/// The HTTP method of a verb, and its description.
fn operation(verb: &str, subject: &PathBody, definitions: &mut Definitions) -> (&'static str, Value) {
    let (method, parameters): (_, &[Parameter]) = match verb {
        "list" => ("get", LISTING),
        "create" => ("post", &[DRY_RUN, MANAGER, VALIDATION]),
        "update" => ("put", &[DRY_RUN, MANAGER, VALIDATION]),
        "patch" => ("patch", &[DRY_RUN, MANAGER, VALIDATION, FORCE]),
        "delete" => ("delete", &[DRY_RUN, GRACE, PROPAGATION]),
        "deletecollection" => ("delete", &[DRY_RUN, GRACE, PROPAGATION, LABELS, FIELDS]),
        _ => ("get", &[]),
    };
    let (body, answer) = match method {
        "get" => (None, if verb == "list" { &subject.list } else { &subject.object }.clone()),
        "patch" => (Some(definitions.add(table::named("apimachinery.pkg.apis.meta.v1.Patch"))), subject.object.clone()),
        "delete" => {
            (Some(definitions.add(table::kind("v1", "DeleteOptions"))), definitions.add(table::kind("v1", "Status")))
        }
        _ => (Some(subject.object.clone()), subject.object.clone()),
    };
    let mut produces = vec!["application/json", "application/yaml"];
    let mut patches =
        vec!["application/apply-patch+yaml", "application/json-patch+json", "application/merge-patch+json"];
    if !subject.custom {
        produces.push(protobuf::MEDIA_TYPE);
        patches.push("application/strategic-merge-patch+json");
    }
    let consumes = if method == "patch" { &patches } else { &produces };

    let mut operation = json!({
        "x-kubernetes-action": if matches!(verb, "create" | "update") { method } else { verb },
        "x-kubernetes-group-version-kind": subject.group_version_kind,
    });
    for (name, type_name, description) in parameters {
        let parameter = json!({"name": name, "in": "query", "description": description});
        operation.push("parameters", typed(parameter, type_name, definitions.dialect));
    }
    let mut response = json!({"description": "OK"});
    let required = method != "delete";
    if definitions.dialect == Dialect::V2 {
        response.set("schema", answer);
        if let Some(body) = body {
            operation.push("parameters", json!({"name": "body", "in": "body", "required": required, "schema": body}));
            operation.set("consumes", consumes.clone());
        }
        operation.set("produces", produces);
    } else {
        let content =
            |types: &[&str], schema| types.iter().map(|name| (*name, json!({"schema": schema}))).collect::<Value>();
        response.set("content", content(&produces, answer));
        operation
            .set("requestBody", body.map(|body| json!({"required": required, "content": content(consumes, body)})));
    }
    operation.slot("responses").set(if verb == "create" { "201" } else { "200" }, response);
    (method, operation)
}
