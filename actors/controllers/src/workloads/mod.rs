//! Controllers that keep pods running.

mod autoscaler;
mod cron_job;
mod daemon_set;
mod deployment;
mod disruption_budget;
mod history;
mod job;
mod replica_set;
mod schedule;
mod stateful_set;
mod template;

use k8s_openapi::api::apps::v1::ReplicaSet;
use k8s_openapi::api::core::v1::ReplicationController;

use crate::framework::Controller;

pub const CONTROLLERS: &[Controller] = &[
    deployment::CONTROLLER,
    replica_set::controller::<ReplicaSet>("replicaset-controller"),
    replica_set::controller::<ReplicationController>("replication-controller"),
    stateful_set::CONTROLLER,
    daemon_set::CONTROLLER,
    job::CONTROLLER,
    job::release::CONTROLLER,
    job::expiry::CONTROLLER,
    cron_job::CONTROLLER,
    disruption_budget::CONTROLLER,
    autoscaler::CONTROLLER,
];
