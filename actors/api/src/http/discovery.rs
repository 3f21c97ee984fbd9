//! Tells clients which groups, versions and resources there are: level by level, or all at once.

use std::cmp::Reverse;
use std::sync::Arc;

use serde_json::{Value, json};
use troupe_model::kinds::{self, Kind, Subresource};
use troupe_model::{Json, Status};

use super::{Response, accept, respond, usage, whole};
use crate::api::Api;
use crate::backends::discovery::Resources;
use crate::backends::{ApiService, Backend};
use troupe_pipeline::registry::Served;
use troupe_pipeline::registry::custom::priority;

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

/// The priorities of what has no APIService that says, as in Kubernetes.
const CRD_GROUP_PRIORITY: i32 = 1000;
const METRICS_GROUP_PRIORITY: i32 = 100;
const LOCAL_VERSION_PRIORITY: i32 = 100;

pub struct ApiGroup<'a> {
    name: &'a str,
    priority: i32,
    /// The preferred one first.
    pub versions: Vec<GroupVersion<'a>>,
}

pub struct GroupVersion<'a> {
    name: &'a str,
    pub api_version: String,
    /// Empty for one that is `aggregated`.
    pub served: Vec<&'a Served>,
    pub aggregated: Option<&'a ApiService>,
}

/// Sorts the registry's rows and the backends into groups and versions. A backend hides the rows of its version.
pub fn groups<'a>(all: &'a [Arc<Served>], services: &'a [ApiService]) -> Vec<ApiGroup<'a>> {
    let mut groups = Vec::new();
    for service in services {
        let Backend { group, version, .. } = &service.backend;
        let api_version = service.backend.api_version();
        let version = GroupVersion { name: version, api_version, served: Vec::new(), aggregated: Some(service) };
        versions_of(&mut groups, group, service.group_priority).push(version);
    }
    for served in all {
        let Kind { resource, version, api_version, .. } = &served.kind;
        let group_priority = match served.custom {
            Some(_) => CRD_GROUP_PRIORITY,
            None if api_version == troupe_metrics_server::API_VERSION => METRICS_GROUP_PRIORITY,
            None => i32::MAX,
        };
        let versions = versions_of(&mut groups, &resource.group, group_priority);
        match versions.iter_mut().find(|found| found.name == version) {
            Some(found) if found.aggregated.is_some() => {}
            Some(found) => found.served.push(served),
            None => {
                let api_version = api_version.to_string();
                versions.push(GroupVersion { name: version, api_version, served: vec![served], aggregated: None });
            }
        }
    }
    groups.sort_by_key(|group| Reverse(group.priority));
    for group in &mut groups {
        group.versions.sort_by_key(|version| {
            let given = version.aggregated.map_or(LOCAL_VERSION_PRIORITY, |service| service.version_priority);
            (Reverse(given), priority(version.name))
        });
    }
    groups
}

/// The versions of the group `name`, which is added if it is new, and has at least this `priority` from now on.
fn versions_of<'a, 'g>(
    groups: &'g mut Vec<ApiGroup<'a>>,
    name: &'a str,
    priority: i32,
) -> &'g mut Vec<GroupVersion<'a>> {
    let group = match groups.iter().position(|group| group.name == name) {
        Some(index) => &mut groups[index],
        None => groups.push_mut(ApiGroup { name, priority, versions: Vec::new() }),
    };
    group.priority = group.priority.max(priority);
    &mut group.versions
}

/// What the backend of `service` serves, if this actor's last probe of it passed.
fn resources_of(api: &Api, service: &ApiService) -> Option<Arc<Resources>> {
    let findings = api.backends.findings(&service.backend)?;
    findings.has_passed.then(|| findings.resources.clone())
}

pub async fn serve(api: &Api, segments: &[&str], accept: &str) -> Result<Response, Status> {
    // Discovery still answers while the store is away, from what the cache last knew.
    let cluster = match api.runtime.cache.catch_up().await {
        Ok(cluster) => cluster,
        Err(_) => api.runtime.cache.snapshot().await,
    };
    let all = [api.pipeline.registry.all(&cluster), usage::SERVED.to_vec()].concat();
    let services = ApiService::all(&cluster);
    let (core, named): (Vec<_>, Vec<_>) = groups(&all, &services).into_iter().partition(|group| group.name.is_empty());
    let groups = if segments[0] == "api" { core } else { named };
    let aggregates =
        |offer: &accept::MediaRange| offer.parameter("as") == "APIGroupDiscoveryList" && offer.parameter("v") == "v2";
    if segments.len() == 1 && accept::offers(accept).iter().any(aggregates) {
        return Ok(respond::with(200, AGGREGATED, whole(aggregated(api, &groups).to_string())));
    }
    let group = |name: &str| groups.iter().find(|group| group.name == name).ok_or_else(Status::no_such_path);
    let resources = |name, version: &str| {
        let found =
            group(name)?.versions.iter().find(|found| found.name == version).ok_or_else(Status::no_such_path)?;
        let Some(service) = found.aggregated else { return Ok(resource_list(found)) };
        resources_of(api, service).map(|it| it.legacy(&service.backend)).ok_or_else(|| service.unavailable())
    };
    let document = match *segments {
        ["api"] => json!({
            "kind": "APIVersions", "versions": ["v1"],
            "serverAddressByClientCIDRs": [{"clientCIDR": "0.0.0.0/0", "serverAddress": api.advertised()}],
        }),
        ["api", version] => resources("", version)?,
        ["apis"] => {
            json!({"kind": "APIGroupList", "apiVersion": "v1", "groups": groups.iter().map(summary).collect::<Value>()})
        }
        ["apis", name] => {
            let mut document = summary(group(name)?);
            document.set("kind", "APIGroup");
            document.set("apiVersion", "v1");
            document
        }
        ["apis", name, version] => resources(name, version)?,
        _ => return Err(Status::no_such_path()),
    };
    respond::value(200, accept::view(accept, "", accept::Answer::Object)?.encoding, &document)
}

fn summary(group: &ApiGroup) -> Value {
    let versions: Value = group
        .versions
        .iter()
        .map(|version| json!({"groupVersion": version.api_version, "version": version.name}))
        .collect();
    json!({"name": group.name, "preferredVersion": versions[0], "versions": versions})
}

/// The kind that a subresource deals in, with its group and version if those are not the resource's own.
fn kind_of(kind: &Kind, subresource: Subresource) -> Value {
    let options = |what: &str| format!("{}{what}Options", kind.name);
    let name = match (subresource, subresource.body()) {
        (_, Some((api_version, name))) if api_version != kind.api_version => {
            return json!({"group": kinds::group_of(api_version), "version": api_version.rsplit('/').next(), "kind": name});
        }
        (_, Some((_, name))) => name.into(),
        (Subresource::Attach, _) => options("Attach"),
        (Subresource::Exec, _) => options("Exec"),
        (Subresource::PortForward, _) => options("PortForward"),
        (Subresource::Proxy, _) => options("Proxy"),
        _ => kind.name.to_string(),
    };
    json!({"kind": name})
}

/// `entry` with the verbs and other names of `kind`.
fn with_names(kind: &Kind, mut entry: Value) -> Value {
    entry.set("verbs", kind.verbs);
    for (field, names) in [("shortNames", &kind.short_names), ("categories", &kind.categories)] {
        entry.set(field, (!names.is_empty()).then(|| json!(names)));
    }
    entry
}

fn resource_list(version: &GroupVersion) -> Value {
    let mut list = json!({"kind": "APIResourceList", "groupVersion": version.api_version});
    list.set("apiVersion", (version.api_version != "v1").then_some("v1"));
    for Served { kind, .. } in &version.served {
        let plural = &kind.resource.plural;
        let namespaced = kind.namespaced;
        list.push(
            "resources",
            with_names(
                kind,
                json!({"name": plural, "singularName": kind.singular, "namespaced": namespaced, "kind": kind.name}),
            ),
        );
        for subresource in &kind.subresources {
            let mut entry = kind_of(kind, *subresource);
            entry.set("name", format!("{plural}/{}", subresource.name()));
            entry.set("singularName", "");
            entry.set("namespaced", namespaced);
            entry.set("verbs", subresource.verbs());
            list.push("resources", entry);
        }
    }
    list
}

fn aggregated(api: &Api, groups: &[ApiGroup]) -> Value {
    let resource = |Served { kind, custom, .. }: &&Served| {
        let response_kind = |mut named: Value| {
            // Only custom resources repeat their own group and version here.
            named.set_default("group", if custom.is_some() { kind.resource.group.as_str() } else { "" });
            named.set_default("version", if custom.is_some() { kind.version.as_str() } else { "" });
            named
        };
        let mut entry = json!({
            "resource": kind.resource.plural, "singularResource": kind.singular,
            "responseKind": response_kind(json!({"kind": kind.name})),
            "scope": if kind.namespaced { "Namespaced" } else { "Cluster" },
        });
        for subresource in &kind.subresources {
            let kind = response_kind(kind_of(kind, *subresource));
            entry.push(
                "subresources",
                json!({"subresource": subresource.name(), "responseKind": kind, "verbs": subresource.verbs()}),
            );
        }
        with_names(kind, entry)
    };
    let version = |version: &GroupVersion| {
        let resources = match version.aggregated {
            Some(service) => resources_of(api, service).map(|resources| resources.aggregated(&service.backend)),
            None => Some(version.served.iter().map(resource).collect()),
        };
        match resources {
            Some(resources) => json!({"version": version.name, "resources": resources, "freshness": "Current"}),
            None => json!({"version": version.name, "freshness": "Stale"}),
        }
    };
    let group = |group: &ApiGroup| {
        let mut entry = json!({"metadata": {}, "versions": group.versions.iter().map(version).collect::<Value>()});
        entry.slot("metadata").set("name", Some(group.name).filter(|name| !name.is_empty()));
        entry
    };
    json!({"kind": "APIGroupDiscoveryList", "apiVersion": "apidiscovery.k8s.io/v2", "metadata": {}, "items": groups.iter().map(group).collect::<Value>()})
}
