//! What pods use, as their kubelets measure it. The api actor gathers it for `kubectl top` and the autoscaler.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use crate::Status;
use crate::meta::Uid;
use crate::request::Request;

/// Asks for the usage of the running pods of one namespace. Pods whose node does not answer are left out.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadUsage {
    pub namespace: SmolStr,
}

impl Request for ReadUsage {
    const SUBJECT: &'static str = "troupe.api.usage";
    type Reply = Result<Vec<PodUsage>, Status>;
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PodUsage {
    pub name: SmolStr,
    pub uid: Uid,
    /// When it was measured.
    pub at: Timestamp,
    /// How long before `at` the CPU's use is averaged over.
    pub window_millis: i64,
    /// Those that are running, sidecars included.
    pub containers: Vec<ContainerUsage>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ContainerUsage {
    pub name: SmolStr,
    pub cpu_nanocores: i64,
    /// The working set.
    pub memory_bytes: i64,
}
