//! Tells clients which groups, versions and resources there are: level by level, or all at once.

use std::sync::Arc;

use serde_json::{Value, json};
use troupe_model::kinds::{self, Kind, Subresource};
use troupe_model::{Json, Status};

use super::{Response, accept, respond, usage, whole};
use crate::api::Api;
use troupe_pipeline::registry::Served;
use troupe_pipeline::registry::custom::priority;

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

pub struct ApiGroup<'a> {
    pub name: &'a str,
    /// The preferred one first.
    pub versions: Vec<GroupVersion<'a>>,
}

pub struct GroupVersion<'a> {
    pub name: &'a str,
    pub api_version: &'a str,
    pub served: Vec<&'a Served>,
}

/// Sorts the registry's rows into groups and versions.
pub fn groups(all: &[Arc<Served>]) -> Vec<ApiGroup<'_>> {
    let mut groups: Vec<ApiGroup> = Vec::new();
    for served in all {
        let Kind { resource, version, api_version, .. } = &served.kind;
        let index = groups.iter().position(|group| group.name == resource.group).unwrap_or_else(|| {
            groups.push(ApiGroup { name: &resource.group, versions: Vec::new() });
            groups.len() - 1
        });
        let versions = &mut groups[index].versions;
        match versions.iter_mut().find(|found| found.name == version) {
            Some(found) => found.served.push(served),
            None => versions.push(GroupVersion { name: version, api_version, served: vec![served] }),
        }
        versions.sort_by_key(|version| priority(version.name));
    }
    groups
}

pub async fn serve(api: &Api, segments: &[&str], accept: &str) -> Result<Response, Status> {
    // Discovery still answers while the store is away, from what the cache last knew.
    let cluster = match api.runtime.cache.catch_up().await {
        Ok(cluster) => cluster,
        Err(_) => api.runtime.cache.snapshot().await,
    };
    let all = [api.pipeline.registry.all(&cluster), usage::SERVED.to_vec()].concat();
    let (core, named): (Vec<_>, Vec<_>) = groups(&all).into_iter().partition(|group| group.name.is_empty());
    let groups = if segments[0] == "api" { core } else { named };
    let aggregates =
        |offer: &accept::MediaRange| offer.parameter("as") == "APIGroupDiscoveryList" && offer.parameter("v") == "v2";
    if segments.len() == 1 && accept::offers(accept).iter().any(aggregates) {
        return Ok(respond::with(200, AGGREGATED, whole(aggregated(&groups).to_string())));
    }
    let group = |name: &str| groups.iter().find(|group| group.name == name).ok_or_else(Status::no_such_path);
    let resources = |name, version: &str| {
        group(name)?
            .versions
            .iter()
            .find(|found| found.name == version)
            .map(resource_list)
            .ok_or_else(Status::no_such_path)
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

fn aggregated(groups: &[ApiGroup]) -> Value {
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
    let version = |version: &GroupVersion| json!({"version": version.name, "resources": version.served.iter().map(resource).collect::<Value>(), "freshness": "Current"});
    let group = |group: &ApiGroup| {
        let mut entry = json!({"metadata": {}, "versions": group.versions.iter().map(version).collect::<Value>()});
        entry.slot("metadata").set("name", Some(group.name).filter(|name| !name.is_empty()));
        entry
    };
    json!({"kind": "APIGroupDiscoveryList", "apiVersion": "apidiscovery.k8s.io/v2", "metadata": {}, "items": groups.iter().map(group).collect::<Value>()})
}
