//! Controllers that keep pods running.

mod deployment;
mod replica_set;
mod template;

use k8s_openapi::api::apps::v1::ReplicaSet;
use k8s_openapi::api::core::v1::ReplicationController;

use crate::kit::Controller;

pub const CONTROLLERS: &[Controller] = &[
    deployment::CONTROLLER,
    replica_set::controller::<ReplicaSet>("replicaset-controller"),
    replica_set::controller::<ReplicationController>("replication-controller"),
];
