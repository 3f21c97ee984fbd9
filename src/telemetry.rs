//! Sends the span of each request and reconcile to an OpenTelemetry collector, as OTLP over HTTP with JSON.
//!
//! Work never waits for the collector: when it is slow or away, spans are dropped.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response, Uri};
use opentelemetry::trace::{SpanKind, Status, TracerProvider};
use opentelemetry::{KeyValue, global};
use opentelemetry_http::{HttpClient, HttpError};
use opentelemetry_otlp::{Protocol, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{BatchConfigBuilder, BatchSpanProcessor, SdkTracerProvider, SpanData, SpanExporter};
use tokio::runtime::Handle;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::{Layer, Registry};
use troupe_bus::tls::Trust;

use crate::error::{Error, Result};
use crate::host;
use crate::web::Web;

const MAX_WAITING_SPANS: usize = 8192;
/// How long a span waits for others to share its request.
const BATCH_DELAY: Duration = Duration::from_millis(500);

/// A layer whose spans go to the collector at `endpoint`, such as `http://localhost:4318`.
pub fn export_to(endpoint: &str) -> Result<impl Layer<Registry> + use<>> {
    let url = format!("{}/v1/traces", endpoint.trim_end_matches('/').trim_end_matches("/v1/traces"));
    let trust = match url.parse::<Uri>().ok().as_ref().and_then(Uri::scheme_str) {
        Some("https") => Trust::bundle(&[]),
        // There is no certificate to check, and this host need not have any roots.
        Some("http") => Ok(Trust::Anyone),
        _ => return Err(Error::Settings("otlp_endpoint must be a URL such as http://localhost:4318".into())),
    };
    let tls = trust.and_then(Trust::client).map_err(Error::system("trust the collector"))?;
    let client = Collector { web: Arc::new(Web::new(tls.with_no_client_auth())), runtime: Handle::current() };
    let otlp = opentelemetry_otlp::SpanExporter::builder().with_http().with_http_client(client);
    let otlp = otlp.with_protocol(Protocol::HttpJson).with_endpoint(url).build();
    let exporter = Exporter { otlp: otlp.map_err(Error::system("export traces"))?, is_failing: AtomicBool::new(false) };

    let batching =
        BatchConfigBuilder::default().with_max_queue_size(MAX_WAITING_SPANS).with_scheduled_delay(BATCH_DELAY);
    let resource = Resource::builder().with_service_name("troupe").with_attributes([
        KeyValue::new("service.version", env!("CARGO_PKG_VERSION")),
        KeyValue::new("host.name", host::name()?),
    ]);
    let provider = SdkTracerProvider::builder()
        .with_span_processor(BatchSpanProcessor::builder(exporter).with_batch_config(batching.build()).build())
        .with_resource(resource.build())
        .build();
    global::set_text_map_propagator(TraceContextPropagator::new());

    // An actor's own span lasts as long as the process.
    let is_work = filter_fn(|span| span.is_span() && ["request", "reconcile"].contains(&span.name()));
    let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("troupe"));
    let layer = layer.with_location(false).with_threads(false).with_tracked_inactivity(false).with_target(false);
    Ok(layer.with_filter(is_work.with_max_level_hint(LevelFilter::INFO)))
}

#[derive(Debug)]
struct Exporter {
    otlp: opentelemetry_otlp::SpanExporter,
    is_failing: AtomicBool,
}

impl SpanExporter for Exporter {
    async fn export(&self, mut batch: Vec<SpanData>) -> OTelSdkResult {
        for request in batch.iter_mut().filter(|span| span.name == "request") {
            request.span_kind = SpanKind::Server;
            if request.attributes.iter().any(|it| it.key.as_str() == "code" && it.value.as_str().starts_with('5')) {
                request.status = Status::error("");
            }
        }
        let outcome = self.otlp.export(batch).await;
        if let (Err(error), false) = (&outcome, self.is_failing.swap(outcome.is_err(), Ordering::Relaxed)) {
            tracing::warn!(%error, "spans are being dropped: the collector does not take them");
        }
        outcome
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.otlp.set_resource(resource);
    }
}

/// The exporter has a thread of its own, and sockets need tokio's.
#[derive(Debug)]
struct Collector {
    web: Arc<Web>,
    runtime: Handle,
}

#[async_trait::async_trait]
impl HttpClient for Collector {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let web = self.web.clone();
        Ok(self.runtime.spawn(async move { web.exchange(request).await }).await??)
    }
}
