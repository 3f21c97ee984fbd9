//! Lists, deletes and patches backends' objects for the garbage collector and the namespace controller.

use std::collections::HashSet;

use futures::{StreamExt, stream};
use http::Method;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResource;
use serde_json::{Value, json};
use troupe_model::aggregation::{AggregatedObjects, ListAggregated, Listing};
use troupe_model::command::{Answer, Command};
use troupe_model::kinds::CRDS;
use troupe_model::pki::MASTERS;
use troupe_model::{Action, Json, Resource, Snapshot, Status, User, Verb};

use crate::api::Api;
use crate::backends::{ApiService, Backend, BackendClient, path_of};

const ONLY_METADATA: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";
/// All that the collectors read.
const METADATA: [&str; 7] =
    ["name", "namespace", "uid", "resourceVersion", "deletionTimestamp", "ownerReferences", "finalizers"];
const PAGE_SIZE: &str = "500";
const MAX_PAGES: usize = 100;
/// An answer has to fit in one message on the bus.
const MAX_BYTES: usize = 6 << 20;
const AT_ONCE: usize = 16;

/// One resource whose objects can be listed and deleted, in its preferred version.
struct Collection {
    backend: Backend,
    described: APIResource,
    is_available: bool,
}

/// A resource that a CRD defines too has its objects in the store, where the collectors see to them.
fn collections(api: &Api, cluster: &Snapshot) -> Result<Vec<Collection>, Status> {
    let mut all = Vec::new();
    for service in ApiService::all(cluster) {
        let Some(findings) = api.backends.findings(&service.backend) else {
            // To leave a live backend out because this actor has only just started would strand its objects.
            if service.is_available { return Err(service.unavailable()) } else { continue }
        };
        all.extend(findings.resources.collectable().map(|described| Collection {
            backend: service.backend.clone(),
            described: described.clone(),
            is_available: service.is_available && findings.has_passed,
        }));
    }
    all.sort_by_key(|collection| !collection.is_available);
    let mut seen = HashSet::new();
    all.retain(|it| cluster.get(&CRDS.key("", &it.resource().to_string())).is_none() && seen.insert(it.resource()));
    Ok(all)
}

pub async fn list(api: &Api, request: &ListAggregated) -> Result<AggregatedObjects, Status> {
    let cluster = api.runtime.cache.snapshot().await;
    let namespace = request.namespace.as_str();
    let mut collections = collections(api, &cluster)?;
    collections.retain(|collection| namespace.is_empty() || collection.described.namespaced);
    let lists = Vec::from_iter(collections.iter().map(|collection| collection.list(api, &cluster, namespace)));
    let lists: Vec<_> = stream::iter(lists).buffered(AT_ONCE).collect().await;
    let mut room = MAX_BYTES;
    let fits = |listing: &Listing| {
        let bytes: usize = listing.objects.iter().map(|object| object.to_string().len()).sum();
        room.checked_sub(bytes).map(|left| room = left).is_some()
    };
    let listings = Vec::from_iter(lists.into_iter().flatten().filter(fits));
    Ok(AggregatedObjects { is_complete: listings.len() == collections.len(), listings })
}

/// `None` unless `command` is for a backend's object. Only the control plane's own actors may send such a one.
pub async fn carry_out(api: &Api, command: &Command) -> Option<Result<Answer, Status>> {
    let Command { origin, action } = command;
    let resource = &action.target.resource;
    if !api.backends.has_group(&resource.group) || !User::actor(&origin.author).is_in(MASTERS) {
        return None;
    }
    let cluster = api.runtime.cache.snapshot().await;
    let collection = match collections(api, &cluster) {
        Ok(all) => all.into_iter().find(|collection| collection.resource() == *resource)?,
        Err(error) => return Some(Err(error)),
    };
    Some(collection.act(api, &cluster, action).await.map(|object| Answer { revision: cluster.revision(), object }))
}

impl Collection {
    fn resource(&self) -> Resource {
        Resource::new(&self.backend.group, &self.described.name)
    }

    fn client(&self, api: &Api, cluster: &Snapshot) -> Result<BackendClient, Status> {
        if !self.is_available {
            return Err(Status::unavailable(format_args!("{} is not available", self.backend.api_version())));
        }
        api.backends.client(cluster, &self.backend)
    }

    fn path(&self, namespace: &str, name: Option<&str>) -> Result<String, Status> {
        let mut segments = if namespace.is_empty() { Vec::new() } else { vec!["namespaces", namespace] };
        segments.push(&self.described.name);
        segments.extend(name);
        path_of(&self.backend, &segments)
    }

    /// All of its objects or none: one that is missing from a listing is taken to be gone.
    async fn list(&self, api: &Api, cluster: &Snapshot, namespace: &str) -> Result<Listing, Status> {
        let client = self.client(api, cluster)?;
        let path = self.path(namespace, None)?;
        let mut objects = Vec::new();
        let mut token = String::new();
        for _ in 0..MAX_PAGES {
            let pairs = [("limit", PAGE_SIZE), ("continue", &token)];
            let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
            let page = client.get_as(ONLY_METADATA, &format!("{path}?{query}")).await?;
            if !page.get("items").is_some_and(|items| items.is_array() || items.is_null()) {
                return Err(Status::unavailable(format_args!("the answer for {path} is no list")));
            }
            objects.extend(page["items"].items().iter().map(|item| {
                METADATA
                    .into_iter()
                    .filter_map(|field| Some((field, item["metadata"].get(field)?.clone())))
                    .collect::<Value>()
            }));
            token = page["metadata"]["continue"].text().into();
            if token.is_empty() {
                let APIResource { kind, namespaced, .. } = self.described.clone();
                let api_version = self.backend.api_version();
                return Ok(Listing { resource: self.resource(), api_version, kind, namespaced, objects });
            }
        }
        Err(Status::too_large(format_args!("{path} has too many objects")))
    }

    async fn act(&self, api: &Api, cluster: &Snapshot, action: &Action) -> Result<Value, Status> {
        let (method, body) = request_for(action)?;
        let path = self.path(&action.target.namespace, Some(&action.target.name))?;
        self.client(api, cluster)?.send(method, &path, &body).await
    }
}

/// What the action assumes goes with it, so that the backend refuses one that is out of date.
fn request_for(action: &Action) -> Result<(Method, Value), Status> {
    let mut assumed = json!({});
    assumed.set("uid", action.uid.as_deref().filter(|uid| !uid.is_empty()));
    assumed.set("resourceVersion", action.revision.filter(|it| it.0 > 0).map(|revision| revision.to_string()));
    match (&action.verb, action.subresource) {
        (Verb::Delete { grace_seconds, propagation }, None) => {
            let mut options = json!({"apiVersion": "v1", "kind": "DeleteOptions", "preconditions": assumed});
            options.set("gracePeriodSeconds", *grace_seconds);
            options.set("propagationPolicy", json!(propagation));
            Ok((Method::DELETE, options))
        }
        (Verb::MergePatch(patch), None) => {
            let mut patch = patch.clone();
            assumed.entries().for_each(|(field, value)| patch.slot("metadata").set(field, value.clone()));
            Ok((Method::PATCH, patch))
        }
        _ => Err(Status::method_not_allowed("an aggregated object can only be deleted or patched")),
    }
}
