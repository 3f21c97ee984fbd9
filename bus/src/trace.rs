//! Carries a trace from the process that asks to the one that answers, in the W3C headers of a request.
//!
//! Where no traces are exported there is no propagator, and requests have no headers.

use async_nats::HeaderMap;
use opentelemetry::propagation::{Extractor, Injector};
use opentelemetry::{Context, global};

struct Outgoing(HeaderMap);

impl Injector for Outgoing {
    fn set(&mut self, name: &str, value: String) {
        if !value.is_empty() {
            self.0.insert(name, value);
        }
    }
}

struct Incoming<'a>(&'a HeaderMap);

impl Extractor for Incoming<'_> {
    fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(|value| value.as_str())
    }

    fn keys(&self) -> Vec<&str> {
        self.0.iter().map(|(name, _)| name.as_ref()).collect()
    }
}

/// The headers that name the current span.
pub(crate) fn headers() -> HeaderMap {
    let mut outgoing = Outgoing(HeaderMap::new());
    global::get_text_map_propagator(|propagator| propagator.inject(&mut outgoing));
    outgoing.0
}

/// The context in which to answer a request that came with `headers`.
pub(crate) fn context(headers: Option<&HeaderMap>) -> Context {
    let extract = |headers| global::get_text_map_propagator(|propagator| propagator.extract(&Incoming(headers)));
    headers.map(extract).unwrap_or_default()
}
