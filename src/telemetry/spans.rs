//! Turns `tracing`'s spans into OTLP's.

use std::collections::BTreeMap;
use std::fmt::Debug;

use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id, Record};
use tracing::{Metadata, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::layer::Context;
use tracing_subscriber::registry::LookupSpan;

/// From OTLP's `SpanKind` and `StatusCode`.
const INTERNAL: u8 = 1;
const SERVER: u8 = 2;
const ERROR: u8 = 2;

pub struct Spans {
    pub(super) finished: mpsc::Sender<Value>,
}

impl Spans {
    /// Whether this is a span of one piece of work. An actor's own span lasts as long as the process.
    pub fn wants(metadata: &Metadata) -> bool {
        metadata.is_span() && ["request", "reconcile"].contains(&metadata.name())
    }
}

struct Open {
    trace: u128,
    id: u64,
    parent: Option<u64>,
    began: Timestamp,
    attributes: BTreeMap<&'static str, Value>,
    failed: bool,
}

impl Visit for Open {
    fn record_i64(&mut self, field: &Field, value: i64) {
        self.failed |= field.name() == "code" && value >= 500;
        self.attributes.insert(field.name(), json!({"intValue": value.to_string()}));
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.record_i64(field, value.try_into().unwrap_or(i64::MAX));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.attributes.insert(field.name(), json!({"stringValue": value}));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}

pub fn attribute(key: &str, value: Value) -> Value {
    json!({"key": key, "value": value})
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Spans {
    fn on_new_span(&self, fields: &Attributes, id: &Id, context: Context<S>) {
        let Some(span) = context.span(id) else { return };
        let parent = span.parent().and_then(|parent| parent.extensions().get::<Open>().map(|it| (it.trace, it.id)));
        let mut open = Open {
            trace: parent.map_or_else(rand::random, |(trace, _)| trace),
            id: rand::random(),
            parent: parent.map(|(_, id)| id),
            began: Timestamp::now(),
            attributes: BTreeMap::new(),
            failed: false,
        };
        fields.record(&mut open);
        span.extensions_mut().insert(open);
    }

    fn on_record(&self, id: &Id, fields: &Record, context: Context<S>) {
        if let Some(span) = context.span(id)
            && let Some(open) = span.extensions_mut().get_mut::<Open>()
        {
            fields.record(open);
        }
    }

    fn on_close(&self, id: Id, context: Context<S>) {
        let Some(span) = context.span(&id) else { return };
        let (Some(open), Ok(place)) = (span.extensions_mut().remove::<Open>(), self.finished.try_reserve()) else {
            return;
        };
        place.send(json!({
            "traceId": format!("{:032x}", open.trace),
            "spanId": format!("{:016x}", open.id),
            "parentSpanId": open.parent.map(|id| format!("{id:016x}")).unwrap_or_default(),
            "name": span.name(),
            "kind": if span.name() == "request" { SERVER } else { INTERNAL },
            "startTimeUnixNano": open.began.as_nanosecond().to_string(),
            "endTimeUnixNano": Timestamp::now().as_nanosecond().to_string(),
            "attributes": Value::from_iter(open.attributes.into_iter().map(|(key, value)| attribute(key, value))),
            "status": if open.failed { json!({"code": ERROR}) } else { json!({}) },
        }));
    }
}
