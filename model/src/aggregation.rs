//! The objects that aggregated API servers keep. They are in no cache, so the collectors ask the api actor for them.

use k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1::APIService;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use smol_str::SmolStr;

use crate::request::Request;
use crate::{Resource, Snapshot, Status};

/// Whether any APIService names a Service. If none does, there is nothing to ask for.
pub fn has_backends(cluster: &Snapshot) -> bool {
    let mut specs =
        cluster.all::<APIService>(None).filter_map(|object| object.decoded::<APIService>().ok()?.spec.as_ref());
    specs.any(|spec| spec.service.is_some())
}

/// Asks for the aggregated objects that can be listed and deleted.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListAggregated {
    /// Empty for those of every namespace and of none.
    pub namespace: SmolStr,
}

impl Request for ListAggregated {
    const SUBJECT: &'static str = "troupe.api.aggregated";
    type Reply = Result<AggregatedObjects, Status>;
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct AggregatedObjects {
    pub listings: Vec<Listing>,
    /// False if a resource is left out, as when its backend is down.
    pub is_complete: bool,
}

/// All that was asked for of one resource.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Listing {
    pub resource: Resource,
    pub api_version: String,
    pub kind: String,
    pub namespaced: bool,
    /// The `metadata` of each.
    pub objects: Vec<Value>,
}
