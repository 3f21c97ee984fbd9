//! The objects that every cluster has. What is missing is made at each start, and what is there is left as it is.

mod endpoints;

use std::convert::Infallible;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::{Namespace, Service};
use serde_json::{Value, json};
use troupe_bus::Backoff;
use troupe_model::command::Command;
use troupe_model::store::Origin;
use troupe_model::{Action, Json, Key, Snapshot, Status, Timestamp, kinds, time};

use crate::api::Api;
use crate::auth::graph::INGRESS_CONTROLLER;
use crate::auth::node::LEASE_NAMESPACE;
use crate::commands::carry_out;
use crate::keys::KeyError;
use crate::keys::authority::Authority;

const ROLES: &str = include_str!("roles.yaml");
const AT_ONCE: usize = 256;

/// Outwaits a slow or absent store.
pub async fn start(api: &Arc<Api>) -> Result<(), Status> {
    for failures in 1.. {
        match make_all(api).await {
            Ok(()) => break,
            Err(error) if !matches!(error.code, 429 | 503 | 504) => return Err(error),
            Err(error) => tracing::warn!(%error, "waiting to make the built-in objects"),
        }
        tokio::time::sleep(Backoff::RECONNECT.after(failures)).await;
    }
    endpoints::start(api);
    api.stage.supervisor.spawn("api/built-in-objects", api.clone(), keep);
    Ok(())
}

async fn make_all(api: &Api) -> Result<(), Status> {
    let cluster = api.stage.cache.catch_up().await?;
    ensure(api, &cluster, namespaces()).await?;
    let rest = [roles()?, defaults(), descriptions(api).map_err(Status::internal)?, vec![service(api)]];
    ensure(api, &cluster, rest.concat()).await
}

/// Puts back what pods and nodes cannot do without, as soon as it is deleted.
async fn keep(api: Arc<Api>) -> Result<Infallible, Status> {
    let mut follower = api.stage.cache.follow(|resource| resource.is::<Namespace>() || resource.is::<Service>());
    loop {
        let changes = follower.next().await;
        if changes.events.iter().any(|event| event.after.is_none()) {
            ensure(&api, &changes.cluster, [namespaces(), vec![service(&api)]].concat()).await?;
        }
    }
}

async fn ensure(api: &Api, cluster: &Snapshot, objects: Vec<Value>) -> Result<(), Status> {
    let create = async |object: Value| match key_of(cluster, &object)? {
        key if cluster.get(&key).is_some() => Ok(()),
        key => send(api, Action::create(key, object)).await,
    };
    let creations: Vec<_> = objects.into_iter().map(create).collect();
    stream::iter(creations).buffer_unordered(AT_ONCE).try_collect().await
}

/// Another api actor may get there first, which is as good.
async fn send(api: &Api, action: Action) -> Result<(), Status> {
    let origin = Origin { author: "system:troupe:api".into(), ..Origin::default() };
    carry_out(api, Command { origin, action })
        .await
        .map(drop)
        .or_else(|error| if error.is_conflict() { Ok(()) } else { Err(error) })
}

fn key_of(cluster: &Snapshot, object: &Value) -> Result<Key, Status> {
    let found = kinds::resource_of(cluster, kinds::group_of(object["apiVersion"].text()), object["kind"].text());
    let (resource, _) = found.ok_or_else(Status::no_such_path)?;
    Ok(resource.key(object["metadata"]["namespace"].text(), object["metadata"]["name"].text()))
}

fn namespaces() -> Vec<Value> {
    let namespace = |name| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
    ["default", "kube-system", "kube-public", LEASE_NAMESPACE].map(namespace).into()
}

/// The default roles and bindings, which the file has without what they all share.
fn roles() -> Result<Vec<Value>, Status> {
    let mut objects = Vec::new();
    for (kind, listed) in troupe_schema::body::decode("application/yaml", ROLES.as_bytes())?.value.entries() {
        for (name, body) in listed.entries() {
            let (namespace, name) = name.split_once('/').unwrap_or(("", name));
            let mut object = body.clone();
            let mut labels = object.remove("labels");
            labels.set("kubernetes.io/bootstrapping", "rbac-defaults");
            let annotations = json!({"rbac.authorization.kubernetes.io/autoupdate": "true"});
            object.set(
                "metadata",
                json!({"name": name, "namespace": namespace, "labels": labels, "annotations": annotations}),
            );
            object.set("apiVersion", "rbac.authorization.k8s.io/v1");
            object.set("kind", kind);
            objects.push(object);
        }
    }
    Ok(objects)
}

/// The built-in priorities, the Ingress class, and the right to `kubectl top` for those who may `view`.
fn defaults() -> Vec<Value> {
    let priority = |name, value: i32, description| json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": name}, "value": value, "description": description});
    vec![
        priority("system-node-critical", 2_000_001_000, "For pods that a node cannot do without."),
        priority("system-cluster-critical", 2_000_000_000, "For pods that the cluster cannot do without."),
        json!({
            "apiVersion": "networking.k8s.io/v1", "kind": "IngressClass", "metadata": {"name": "troupe"},
            "spec": {"controller": INGRESS_CONTROLLER},
        }),
        json!({
            "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole",
            "metadata": {"name": "troupe:metrics-reader", "labels": {"rbac.authorization.k8s.io/aggregate-to-view": "true"}},
            "rules": [{"apiGroups": ["metrics.k8s.io"], "resources": ["nodes", "pods"], "verbs": ["get", "list"]}],
        }),
    ]
}

/// What tells other programs about this cluster: its groups, its service range and its authority.
fn descriptions(api: &Api) -> Result<Vec<Value>, KeyError> {
    // Stock components insist on an authority for front proxies. There is no such proxy, so its key is thrown away.
    let nobody = Authority::from_pem(&Authority::generate()?)?;
    let mut objects = vec![
        json!({
            "apiVersion": "v1", "kind": "ConfigMap",
            "metadata": {"namespace": "kube-system", "name": "extension-apiserver-authentication"},
            "data": {"client-ca-file": api.keys.authority.pem(), "requestheader-client-ca-file": nobody.pem()},
        }),
        json!({
            "apiVersion": "networking.k8s.io/v1", "kind": "ServiceCIDR", "metadata": {"name": "kubernetes"},
            "spec": {"cidrs": [api.settings.service_range.trunc()]},
            "status": {"conditions": [{
                "type": "Ready", "status": "True", "message": "Kubernetes default Service CIDR is ready",
                "lastTransitionTime": time::seconds(Timestamp::now()),
            }]},
        }),
    ];
    for versions in kinds::BUILT_IN.chunk_by(|left, right| left.api_version == right.api_version) {
        let (group, version) = (&versions[0].resource.group, &versions[0].version);
        objects.push(json!({
            "apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": format!("{version}.{group}"), "labels": {"kube-aggregator.kubernetes.io/automanaged": "onstart"}},
            "spec": {"group": group, "version": version, "groupPriorityMinimum": 18_000, "versionPriority": 15},
        }));
    }
    Ok(objects)
}

fn service(api: &Api) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Service",
        "metadata": {"namespace": "default", "name": "kubernetes", "labels": {"component": "apiserver", "provider": "kubernetes"}},
        "spec": {"clusterIP": api.service_address(), "ports": [{"name": "https", "port": 443, "targetPort": api.advertised().port()}]},
    })
}
