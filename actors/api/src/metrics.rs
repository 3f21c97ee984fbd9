//! The API's own series, under the names and labels that rules and dashboards for kube-apiserver select.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use http::Method;
use k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1::{APIService, APIServiceCondition};
use parking_lot::Mutex;
use prometheus_client::encoding::{EncodeLabelSet, EncodeLabelValue, LabelValueEncoder};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;
use smol_str::SmolStr;
use troupe_bus::metrics::{MetricSet, encode};
use troupe_model::kinds::Subresource;
use troupe_model::{Key, Object, Snapshot, Timestamp};

use crate::limits::{Lane, Lanes};

/// The usual objectives are 1, 5 and 30 s, so those must be bounds.
const SECONDS: [f64; 12] = [0.001, 0.005, 0.025, 0.05, 0.1, 0.2, 0.5, 1.0, 2.0, 5.0, 30.0, 60.0];
/// The usual alerts are at one day and at seven.
const DAYS: [f64; 9] = [0.0, 0.25, 1.0, 2.0, 4.0, 7.0, 30.0, 90.0, 360.0];
/// CRDs come and go, and their series stay. Beyond this many kinds of request, new ones name no resource.
const MAX_REQUEST_KINDS: usize = 4096;

/// A label's value that is made and compared for each request, and so is kept inline.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Label(SmolStr);

impl EncodeLabelValue for Label {
    fn encode(&self, encoder: &mut LabelValueEncoder) -> fmt::Result {
        self.0.as_str().encode(encoder)
    }
}

/// Only served resources are named, so a client cannot invent series.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, EncodeLabelSet)]
pub struct RequestLabels {
    verb: &'static str,
    group: Label,
    version: Label,
    resource: Label,
    subresource: Label,
    scope: &'static str,
}

impl RequestLabels {
    /// For a request that is not known to be for a served resource.
    pub fn of_method(method: &Method) -> Self {
        let known = ["GET", "POST", "PUT", "PATCH", "DELETE"].into_iter().find(|it| *it == method.as_str());
        Self { verb: known.unwrap_or("other"), ..Self::default() }
    }

    /// Only the backend knows which resources it serves, so none is named.
    pub fn of_aggregated(method: &Method, verb: &str, key: &Key, version: &str) -> Self {
        Self { resource: Label::default(), ..Self::of_resource(method, verb, key, version, None) }
    }

    /// `verb` is the one that was authorized.
    pub fn of_resource(method: &Method, verb: &str, key: &Key, version: &str, part: Option<Subresource>) -> Self {
        use Subresource::{Attach, Exec, Log, PortForward, Proxy};
        let scope = match key {
            _ if verb == "create" || !key.name.is_empty() => "resource",
            Key { namespace, .. } if namespace.is_empty() => "cluster",
            _ => "namespace",
        };
        let verb = match (verb, part) {
            (_, Some(Attach | Exec | Log | PortForward | Proxy)) => "CONNECT",
            ("list", _) => "LIST",
            ("watch", _) => "WATCH",
            _ => Self::of_method(method).verb,
        };
        Self {
            verb,
            group: Label(key.resource.group.clone()),
            version: Label(version.into()),
            resource: Label(key.resource.plural.clone()),
            subresource: Label(part.map_or("", Subresource::name).into()),
            scope,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct Answered {
    code: u16,
    #[prometheus(flatten)]
    call: RequestLabels,
}

type Gauges = Family<[(&'static str, String); 1], Gauge>;

/// The times that an APIService was seen to have become unavailable, and the last of them.
#[derive(Default)]
struct Outages {
    count: u64,
    latest: Option<APIServiceCondition>,
}

#[derive(Clone)]
pub struct Metrics {
    requests: Family<Answered, Counter>,
    durations: Family<RequestLabels, Histogram>,
    request_kinds: Arc<AtomicUsize>,
    terminations: Counter,
    certificate_lifetimes: Histogram,
    outages: Arc<Mutex<HashMap<String, Outages>>>,
}

impl MetricSet for Metrics {
    fn register(registry: &mut Registry) -> Self {
        let set = Self {
            requests: Family::default(),
            durations: Family::new_with_constructor(|| Histogram::new(SECONDS)),
            request_kinds: Arc::default(),
            terminations: Counter::default(),
            certificate_lifetimes: Histogram::new(DAYS.map(|days| days * 86_400.0)),
            outages: Arc::default(),
        };
        let registry = registry.sub_registry_with_prefix("apiserver");
        registry.register("request", "Requests answered", set.requests.clone());
        for name in ["request_duration_seconds", "request_sli_duration_seconds"] {
            registry.register(name, "Time until an answer began", set.durations.clone());
        }
        registry.register("request_terminations", "Requests shed, or timed out", set.terminations.clone());
        let help = "The life left in the client's certificate, at each request";
        registry.register("client_certificate_expiration_seconds", help, set.certificate_lifetimes.clone());
        set
    }
}

impl Metrics {
    pub fn record(&self, mut call: RequestLabels, code: u16, took: Duration) {
        // An eviction's 429 comes from a disruption budget, not from load.
        if code == 504 || (code == 429 && call.subresource.0 != "eviction") {
            self.terminations.inc();
        }
        let is_new = self.durations.get(&call).is_none();
        if is_new && self.request_kinds.fetch_add(1, Ordering::Relaxed) >= MAX_REQUEST_KINDS {
            call = RequestLabels { verb: call.verb, scope: call.scope, ..RequestLabels::default() };
        }
        self.durations.get_or_create(&call).observe(took.as_secs_f64());
        self.requests.get_or_create(&Answered { code, call }).inc();
    }

    pub fn record_certificate(&self, until: Timestamp) {
        self.certificate_lifetimes.observe(until.duration_since(Timestamp::now()).as_secs_f64());
    }

    /// The series that are worked out at each scrape.
    pub fn of_cluster(
        &self,
        cluster: &Snapshot,
        lanes: &Lanes,
        compaction_lag: Option<f64>,
        git_version: &str,
    ) -> Result<String, fmt::Error> {
        let objects = Gauges::default();
        for resource in cluster.resources() {
            objects.get_or_create(&[("resource", resource.to_string())]).set(cluster.count(resource) as i64);
        }
        let in_flight = Gauges::default();
        for lane in Lane::ALL {
            in_flight.get_or_create(&[("request_kind", lane.name().into())]).set(lanes.in_flight(lane) as i64);
        }
        let build = Gauges::default();
        build.get_or_create(&[("git_version", git_version.into())]).set(1);
        let revision = ConstGauge::new(cluster.revision().0);

        let mut registry = Registry::default();
        registry.register("kubernetes_build_info", "The version that is served", build);
        registry.register("apiserver_current_inflight_requests", "Requests in hand, by lane", in_flight);
        registry.register("apiserver_storage_objects", "Objects stored, by resource", objects);
        registry.register("troupe_cache_revision", "The revision that this process has reached", revision);
        if let Some(lag) = compaction_lag.map(ConstGauge::new) {
            registry.register("troupe_compaction_lag_seconds", "How long the oldest change has been overdue", lag);
        }
        self.add_api_services(&mut registry, cluster);
        encode(&registry)
    }

    /// An outage is counted when a scrape finds it, so one that falls between two scrapes is missed.
    fn add_api_services(&self, registry: &mut Registry, cluster: &Snapshot) {
        let unavailable = Gauges::default();
        let totals = Family::<[(&str, String); 1], Counter>::default();
        let mut outages = self.outages.lock();
        outages.retain(|name, _| cluster.find::<APIService>("", name).is_some());
        for service in cluster.all::<APIService>(None) {
            let seen = outages.entry(service.key.name.to_string()).or_default();
            let outage = outage_of(service);
            let began = |condition: Option<&APIServiceCondition>| condition.map(|it| it.last_transition_time.clone());
            seen.count += u64::from(outage.is_some() && began(outage) != began(seen.latest.as_ref()));
            seen.latest = outage.cloned();
            let labels = [("name", service.key.name.to_string())];
            unavailable.get_or_create(&labels).set(outage.is_some().into());
            totals.get_or_create(&labels).inc_by(seen.count);
        }
        registry.register("aggregator_unavailable_apiservice", "Whether an APIService is unavailable", unavailable);
        registry.register("aggregator_unavailable_apiservice", "Times that it became unavailable", totals);
    }
}

fn outage_of(service: &Object) -> Option<&APIServiceCondition> {
    let conditions = service.decoded::<APIService>().ok()?.status.as_ref()?.conditions.as_ref()?;
    conditions.iter().find(|it| it.type_ == "Available" && it.status == "False")
}

#[cfg(test)]
mod tests {
    use troupe_model::pod::Pod;

    use super::*;

    #[test]
    fn a_request_has_the_verb_and_scope_that_kubernetes_gives_it() {
        let cases = [
            (Method::GET, "list", "", "", None, ("LIST", "cluster")),
            (Method::GET, "watch", "team", "", None, ("WATCH", "namespace")),
            (Method::GET, "get", "team", "web", None, ("GET", "resource")),
            (Method::POST, "create", "team", "", None, ("POST", "resource")),
            (Method::DELETE, "deletecollection", "team", "", None, ("DELETE", "namespace")),
            (Method::GET, "get", "team", "web", Some(Subresource::Exec), ("CONNECT", "resource")),
        ];
        for (method, verb, namespace, name, part, wanted) in cases {
            let labels = RequestLabels::of_resource(&method, verb, &Key::of::<Pod>(namespace, name), "v1", part);
            assert_eq!((labels.verb, labels.scope), wanted);
        }
        assert_eq!(RequestLabels::of_method(&Method::from_bytes(b"INVENTED").unwrap()).verb, "other");
    }

    #[test]
    fn resources_that_come_and_go_do_not_add_series_for_ever() {
        let metrics = Metrics::register(&mut Registry::default());
        for number in 0..MAX_REQUEST_KINDS + 10 {
            let call = RequestLabels { resource: Label(number.to_string().into()), ..RequestLabels::default() };
            metrics.record(call, 200, Duration::ZERO);
        }
        let unnamed = Answered { code: 200, call: RequestLabels::default() };
        assert_eq!(metrics.requests.get_or_create(&unnamed).get(), 10);
    }
}
