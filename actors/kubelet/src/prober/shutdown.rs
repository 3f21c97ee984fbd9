//! Stops a pod gracefully with no kubelet and no control plane, by what was noted on its containers when they were made.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use k8s_openapi::api::core::v1::{Container, ContainerPort, LifecycleHandler};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::MIN_GRACE_PERIOD;
use super::check::{ProbeHandler, ProbeResult, ProbeTarget};
use crate::desired::{ContainerRole, ContainerSpec, DEFAULT_GRACE_SECONDS, DesiredPod};
use crate::runtime::{ContainerRuntime, CriResult, cri, label};

/// The value of [`label::TERMINATION`].
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Termination {
    grace_seconds: Option<i64>,
    /// Its place in the pod, if it is a sidecar.
    sidecar: Option<usize>,
    pre_stop: Option<LifecycleHandler>,
    /// The hook may name one.
    ports: Option<Vec<ContainerPort>>,
}

impl Termination {
    pub fn of(desired: &DesiredPod, container_spec: &ContainerSpec) -> Self {
        let pre_stop = container_spec.container.lifecycle.as_ref().and_then(|hooks| hooks.pre_stop.clone());
        Self {
            grace_seconds: Some(desired.grace_seconds()),
            sidecar: desired
                .with_role(&[ContainerRole::Sidecar])
                .position(|sidecar| sidecar.name() == container_spec.name()),
            ports: container_spec.container.ports.clone().filter(|_| pre_stop.is_some()),
            pre_stop,
        }
    }

    fn noted_on(container: &cri::Container) -> Self {
        container
            .annotations
            .get(label::TERMINATION)
            .and_then(|noted| serde_json::from_str(noted).ok())
            .unwrap_or_default()
    }
}

/// The containers stop together, then the sidecars one by one from the last, then the sandbox. `max` cuts the pod's
/// own grace period short. A pod on the host's network is reached at `host`.
pub async fn shut_down(
    runtime: &Arc<dyn ContainerRuntime>,
    sandbox: &cri::PodSandbox,
    host: &str,
    max: Duration,
) -> CriResult<()> {
    let began = Instant::now();
    let mut running = runtime.containers(sandbox.labels.get(label::POD_UID).map(String::as_str)).await?;
    running.retain(|it| it.pod_sandbox_id == sandbox.id && it.state() == cri::ContainerState::ContainerRunning);
    let network = runtime.sandbox_status(&sandbox.id).await?.network.unwrap_or_default();
    let address = if network.ip.is_empty() { host } else { &network.ip };

    // Every hook begins now, also that of a sidecar which stops last.
    let begin = |(id, termination): (String, Termination)| {
        let grace = Duration::from_secs(termination.grace_seconds.unwrap_or(DEFAULT_GRACE_SECONDS).unsigned_abs());
        let left = move || grace.min(max).saturating_sub(began.elapsed());
        let container = Container { ports: termination.ports, ..Default::default() };
        let target = ProbeTarget {
            runtime: runtime.clone(),
            id: id.clone(),
            address: address.into(),
            container,
            variables: [].into(),
        };
        let hook = AbortOnDropHandle::new(tokio::spawn(pre_stop(termination.pre_stop, target, left())));
        async move {
            let _ = hook.await;
            runtime.stop_container(&id, left().max(MIN_GRACE_PERIOD)).await
        }
    };
    let noted = running.iter().map(|container| (container.id.clone(), Termination::noted_on(container)));
    let (mut sidecars, others): (Vec<_>, Vec<_>) = noted.partition(|(_, termination)| termination.sidecar.is_some());
    sidecars.sort_by_key(|(_, termination)| Reverse(termination.sidecar));
    let sidecars: Vec<_> = sidecars.into_iter().map(&begin).collect();
    let mut outcomes = join_all(others.into_iter().map(&begin)).await;
    for sidecar in sidecars {
        outcomes.push(sidecar.await);
    }
    outcomes.push(runtime.stop_sandbox(&sandbox.id).await);
    outcomes.into_iter().collect()
}

async fn pre_stop(hook: Option<LifecycleHandler>, target: ProbeTarget, limit: Duration) {
    if let Some(hook) = hook.filter(|_| !limit.is_zero())
        && ProbeHandler::of_hook(&hook).run(&target, limit).await != ProbeResult::Passed
    {
        tracing::warn!(container = target.id, "the preStop hook failed");
    }
}
