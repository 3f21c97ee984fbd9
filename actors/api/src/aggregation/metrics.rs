//! Reads the three metrics APIs from their backends, for the autoscaler.

use k8s_openapi::api::core::v1::Pod;
use serde_json::Value;
use troupe_model::kinds::group_of;
use troupe_model::usage::{MetricSubject, MetricValue, PodUsage, ReadMetric};
use troupe_model::{Json, Quantity, Snapshot, Status};

use crate::api::Api;
use crate::backends::{ApiService, Backend, path_of};

const CUSTOM: &str = "custom.metrics.k8s.io";
const EXTERNAL: &str = "external.metrics.k8s.io";

/// The metrics-server that has taken over from the built-in one, if any.
pub fn installed_server(cluster: &Snapshot) -> Option<ApiService> {
    let api_version = troupe_metrics_server::API_VERSION;
    ApiService::find(cluster, group_of(api_version), api_version.rsplit('/').next()?)
}

pub async fn usage(api: &Api, cluster: &Snapshot, server: &Backend, namespace: &str) -> Result<Vec<PodUsage>, Status> {
    let path = path_of(server, &["namespaces", namespace, "pods"])?;
    let list = api.backends.client(cluster, server)?.get(&path).await?;
    let usage = |metrics: &Value| {
        PodUsage::from_pod_metrics(cluster.find::<Pod>(namespace, metrics["metadata"]["name"].text())?, metrics)
    };
    Ok(list["items"].items().iter().filter_map(usage).collect())
}

pub async fn read(api: &Api, request: &ReadMetric) -> Result<Vec<MetricValue>, Status> {
    let cluster = api.runtime.cache.snapshot().await;
    let group = if request.subject == MetricSubject::External { EXTERNAL } else { CUSTOM };
    let versions = ApiService::all(&cluster).into_iter().filter(|service| service.backend.group == group);
    let preferred = versions.min_by_key(|service| !service.is_available);
    let backend =
        preferred.ok_or_else(|| Status::unavailable(format_args!("no APIService serves {group}")))?.available()?;
    let list = api.backends.client(&cluster, &backend)?.get(&url(&backend, request)?).await?;
    let value = |item: &Value| {
        let unreadable = || Status::unavailable(format_args!("{} is no quantity", item["value"]));
        let value = item["value"].text().parse::<Quantity>().map_err(|_| unreadable())?;
        Ok(MetricValue { of: item["describedObject"]["name"].text().into(), millis: value.millis() })
    };
    list["items"].items().iter().map(value).collect()
}

fn url(backend: &Backend, request: &ReadMetric) -> Result<String, Status> {
    let ReadMetric { namespace, name: metric, selector, subject } = request;
    let path = |rest: &[&str]| path_of(backend, &[&["namespaces", namespace.as_str()], rest].concat());
    let of_series = ("metricLabelSelector", selector);
    let (path, selectors) = match subject {
        MetricSubject::Pods(pods) => (path(&["pods", "*", metric])?, vec![("labelSelector", pods), of_series]),
        MetricSubject::Object(resource, name) => (path(&[&resource.to_string(), name, metric])?, vec![of_series]),
        MetricSubject::Namespace => (path(&["metrics", metric])?, vec![of_series]),
        MetricSubject::External => (path(&[metric])?, vec![("labelSelector", selector)]),
    };
    let selectors = selectors.into_iter().filter(|(_, selector)| !selector.is_empty());
    Ok(format!("{path}?{}", form_urlencoded::Serializer::new(String::new()).extend_pairs(selectors).finish()))
}

#[cfg(test)]
mod tests {
    use troupe_model::Resource;

    use super::*;

    #[test]
    fn a_metric_is_read_only_in_its_own_namespace() {
        let ingress = |name: &str| MetricSubject::Object(Resource::new("networking.k8s.io", "ingresses"), name.into());
        let cases = [
            (
                MetricSubject::Pods("app".into()),
                "hits",
                Some("pods/*/hits?labelSelector=app&metricLabelSelector=a%3Db"),
            ),
            (ingress("web"), "hits", Some("ingresses.networking.k8s.io/web/hits?metricLabelSelector=a%3Db")),
            (MetricSubject::Namespace, "hits", Some("metrics/hits?metricLabelSelector=a%3Db")),
            (MetricSubject::External, "queue|depth?", Some("queue|depth%3F?labelSelector=a%3Db")),
            (MetricSubject::External, "../other/hits", None),
            (ingress(".."), "hits", None),
            (ingress(""), "hits", None),
        ];
        for (subject, name, expected) in cases {
            let request = ReadMetric { namespace: "pen".into(), name: name.into(), selector: "a=b".into(), subject };
            let expected = expected.map(|rest| format!("/apis/farm.test/v1/namespaces/pen/{rest}"));
            assert_eq!(url(&Backend::of_the_farm(), &request).ok(), expected);
        }
    }
}
