//! The kinds that actors read as Rust values.

use crate::pod::Pod;
use k8s_openapi::api::core::v1::{Node, PersistentVolume, PersistentVolumeClaim, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use serde::de::DeserializeOwned;

use crate::Resource;

/// A kind that a cached object can be decoded into.
pub trait Typed: k8s_openapi::Resource + DeserializeOwned + Send + Sync + 'static {
    const RESOURCE: Resource = Resource::fixed(Self::GROUP, Self::URL_PATH_SEGMENT);
}

impl<K: k8s_openapi::Resource + DeserializeOwned + Send + Sync + 'static> Typed for K {}

/// Never inlined, so that crates share the copy that an earlier crate has compiled.
#[inline(never)]
pub(crate) fn decode<K: Typed>(json: &str) -> serde_json::Result<Box<K>> {
    serde_json::from_str(json)
}

/// The large decoders that several actors use. Naming them here has them compiled once, and not in each actor.
#[doc(hidden)]
pub static SHARED_DECODERS: [fn(&str) -> bool; 6] = [
    |json| decode::<EndpointSlice>(json).is_ok(),
    |json| decode::<Node>(json).is_ok(),
    |json| decode::<PersistentVolume>(json).is_ok(),
    |json| decode::<PersistentVolumeClaim>(json).is_ok(),
    |json| decode::<Pod>(json).is_ok(),
    |json| decode::<Service>(json).is_ok(),
];
