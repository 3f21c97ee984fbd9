//! Serves the built-in metrics server's figures as `metrics.k8s.io`, and to the autoscaler, unless another is installed.

use std::sync::{Arc, LazyLock};

use http::{HeaderMap, Method};
use k8s_openapi::api::core::v1::{Node, Pod};
use serde_json::{Value, json};
use troupe_history::KubeletCaller;
use troupe_metrics_server::{API_VERSION, SummarySource};
use troupe_model::kinds::Kind;
use troupe_model::usage::ReadUsage;
use troupe_model::{Json, Object, Snapshot, Status, Typed};
use troupe_schema::Schema;

use super::handler_chain::ResourceCall;
use super::route::Target;
use super::{Response, reads, respond};
use crate::aggregation;
use crate::api::Api;
use crate::read::filter::ListFilter;
use crate::read::list::Page;
use troupe_pipeline::registry::Served;

const MAX_ASKING: usize = 256;

pub static SERVED: LazyLock<[Arc<Served>; 2]> = LazyLock::new(|| {
    [("NodeMetrics", "nodes", false), ("PodMetrics", "pods", true)].map(|(name, plural, namespaced)| {
        let kind = Kind { verbs: &["get", "list"], ..Kind::new(API_VERSION, name, plural, namespaced) };
        let schema = Schema::custom(&json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true}));
        let stored_as = kind.resource.clone();
        Arc::new(Served {
            kind,
            stored_as,
            declaration: &troupe_kinds::CUSTOM,
            working_schema: schema.clone(),
            schema,
            custom: None,
        })
    })
});

pub fn find(target: &Target) -> Option<Arc<Served>> {
    SERVED.iter().find(|it| it.kind.resource == target.key.resource && it.kind.version == target.version).cloned()
}

pub fn start(api: &Arc<Api>) {
    api.runtime.supervisor.serve(
        &api.runtime.bus,
        MAX_ASKING,
        api.clone(),
        |api, ReadUsage { namespace }| async move {
            let cluster = api.runtime.cache.snapshot().await;
            if let Some(server) = aggregation::metrics::installed_server(&cluster) {
                return aggregation::metrics::usage(&api, &cluster, &server.available()?, &namespace).await;
            }
            let pods = Vec::from_iter(cluster.all::<Pod>(Some(&namespace)).cloned());
            Ok(troupe_metrics_server::usage(&Scraper { api: &api, cluster: &cluster }, &pods)
                .await
                .into_values()
                .collect())
        },
    );
}

pub async fn read(call: &ResourceCall<'_>, headers: &HeaderMap) -> Result<Response, Status> {
    let api = call.api;
    let served = &call.served;
    let key = &call.target.key;
    let view = call.view(headers)?;
    let filter = ListFilter::new(served, &key.namespace, call.query.text("labelSelector"), call.terms.clone())?;
    let cluster = api.runtime.cache.catch_up().await?;
    let of_nodes = !served.kind.namespaced;
    let subjects = cluster.list(&if of_nodes { Node::RESOURCE } else { Pod::RESOURCE }, filter.namespace.as_deref());
    let subjects = subjects.filter(|it| (key.name.is_empty() || it.key.name == key.name) && filter.matches(it));
    let subjects = Vec::from_iter(subjects.cloned());
    let scraper = Scraper { api, cluster: &cluster };
    let measured = match of_nodes {
        true => troupe_metrics_server::of_nodes(&scraper, &subjects).await,
        false => troupe_metrics_server::of_pods(&scraper, &subjects).await,
    };
    if !key.name.is_empty() {
        return respond::value(200, view.encoding, measured.first().ok_or_else(|| Status::not_found(key))?);
    }
    let objects = measured.iter().map(|it| {
        let key = served.stored_as.key(it["metadata"]["namespace"].text(), it["metadata"]["name"].text());
        Arc::new(Object::new(key, cluster.revision(), Object::encode(it)))
    });
    reads::respond_with_page(call, view, Page { objects: objects.collect(), metadata: json!({}) }).await
}

struct Scraper<'a> {
    api: &'a Api,
    cluster: &'a Snapshot,
}

impl SummarySource for Scraper<'_> {
    async fn summary(&self, node: &str) -> Option<Value> {
        let path = "stats/summary?only_cpu_and_memory=true".into();
        serde_json::from_slice(&self.api.outbound.kubelets.call(self.cluster, node, Method::GET, path).await?).ok()
    }
}
