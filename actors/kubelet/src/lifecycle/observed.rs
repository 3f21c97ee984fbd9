//! What the runtime has of one pod. It is the kubelet's only record, so a restarted kubelet sees what the old one saw.

use std::cmp::Reverse;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ContainerStatus, PodStatus, ResourceRequirements};

use crate::desired::DesiredPod;
use crate::runtime::{ContainerRuntime, CriResult, cri, found, label};

/// The reason that containerd gives for the end of a container that never began.
const START_ERROR: &str = "StartError";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Observed {
    /// The newest first.
    pub sandboxes: Vec<Sandbox>,
    /// The newest first.
    pub instances: Vec<ContainerInstance>,
    /// Containers that were never started, or that the runtime has lost track of.
    pub debris: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sandbox {
    pub id: String,
    pub attempt: u32,
    pub ready: bool,
    /// A sandbox that died still holds its address until it is stopped.
    pub stopped: bool,
    pub addresses: Vec<String>,
}

/// One instance of one container.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ContainerInstance {
    pub name: String,
    pub id: String,
    /// `None` if the instance is known only from the pod's status.
    pub sandbox: Option<String>,
    pub attempt: u32,
    pub streak: u32,
    pub wanted_image: String,
    pub image: String,
    pub image_id: String,
    pub started: Timestamp,
    pub end: Option<Exit>,
    pub note: ProbeState,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Exit {
    pub code: i32,
    pub reason: String,
    pub message: String,
    pub at: Timestamp,
}

/// What the kubelet knows of an instance and the runtime does not.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ProbeState {
    /// Its `postStart` hook has not returned yet.
    pub in_hook: bool,
    pub started: bool,
    pub ready: bool,
    pub probe_failure: Option<ProbeFailure>,
    /// The kubelet stopped it in order to run it again, so its exit code does not decide.
    pub replaced: bool,
    /// What its cgroup was last set from.
    pub resources: ResourceRequirements,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ProbeFailure {
    pub why: String,
    pub grace_seconds: Option<i64>,
}

impl Observed {
    pub async fn read(runtime: &dyn ContainerRuntime, uid: &str) -> CriResult<Self> {
        let (sandboxes, containers) = tokio::try_join!(runtime.sandboxes(Some(uid)), runtime.containers(Some(uid)))?;
        let mut observed = Self::default();
        for listed in sandboxes {
            let ready = listed.state() == cri::PodSandboxState::SandboxReady;
            let network = if ready { runtime.sandbox_status(&listed.id).await?.network } else { None };
            let addresses = network.into_iter().flat_map(|network| {
                [network.ip].into_iter().chain(network.additional_ips.into_iter().map(|more| more.ip))
            });
            let addresses = addresses.filter(|address| !address.is_empty()).collect();
            let attempt = listed.metadata.unwrap_or_default().attempt;
            observed.sandboxes.push(Sandbox { id: listed.id, attempt, ready, stopped: false, addresses });
        }
        for listed in containers {
            let Some(status) = found(runtime.container_status(&listed.id).await)? else { continue };
            match ContainerInstance::of(status, listed.pod_sandbox_id) {
                Some(instance) => observed.instances.push(instance),
                None => observed.debris.push(listed.id),
            }
        }
        observed.sandboxes.sort_by_key(|sandbox| Reverse(sandbox.attempt));
        observed.instances.sort_by_key(|instance| Reverse(instance.attempt));
        Ok(observed)
    }

    /// Adds the instances that `status` tells of and the runtime no longer has, so that none is ever repeated or uncounted.
    pub fn recall(&mut self, desired: &DesiredPod, status: &PodStatus, now: Timestamp) {
        for told in container_statuses(status) {
            let Some(container_spec) = desired.container_spec(&told.name).filter(|_| told.container_id.is_some())
            else {
                continue;
            };
            let states = [&told.state, &told.last_state].into_iter().flatten();
            let ran = states.filter(|state| state.running.is_some() || state.terminated.is_some());
            for (state, attempt) in ran.zip((0..=told.restart_count.unsigned_abs()).rev()) {
                if self.instances_of(&told.name).any(|instance| instance.attempt == attempt) {
                    continue;
                }
                let (id, started, end) = match state.terminated.clone() {
                    Some(end) => {
                        let reason = end.reason.unwrap_or_default();
                        let message = end.message.unwrap_or_default();
                        let at = end.finished_at.map_or(now, |time| time.0);
                        (end.container_id, end.started_at, Exit { code: end.exit_code, reason, message, at })
                    }
                    None => {
                        let started = state.running.as_ref().and_then(|running| running.started_at.clone());
                        (told.container_id.clone(), started, Exit::unknown(now))
                    }
                };
                self.instances.push(ContainerInstance {
                    name: told.name.clone(),
                    id: bare_id(id.as_deref()).into(),
                    attempt,
                    wanted_image: container_spec.image().into(),
                    image: told.image.clone(),
                    image_id: told.image_id.clone(),
                    started: started.map(|time| time.0).unwrap_or_default(),
                    end: Some(end),
                    ..Default::default()
                });
            }
        }
        self.instances.sort_by_key(|instance| Reverse(instance.attempt));
    }

    /// Takes for debris the instances that the runtime could not start, unless that `is_known`. A start fails when its kubelet
    /// goes away in the middle of it, which is no fault of the pod's. One that really fails will do so again.
    pub fn forget_cut_starts(&mut self, is_known: impl Fn(&str) -> bool) {
        let is_cut = |instance: &mut ContainerInstance| {
            instance.end.as_ref().is_some_and(|end| end.reason == START_ERROR) && !is_known(&instance.id)
        };
        self.debris.extend(self.instances.extract_if(.., is_cut).map(|instance| instance.id));
    }

    /// The ids of the sandboxes and containers that have a process.
    pub fn alive(&self) -> impl Iterator<Item = &str> {
        let sandboxes = self.sandboxes.iter().filter(|sandbox| sandbox.ready).map(|sandbox| sandbox.id.as_str());
        sandboxes.chain(self.running().map(|instance| instance.id.as_str()))
    }

    /// The sandbox in which containers can start.
    pub fn live_sandbox(&self) -> Option<&Sandbox> {
        self.sandboxes.first().filter(|sandbox| sandbox.ready && !sandbox.stopped)
    }

    pub fn instances_of(&self, name: &str) -> impl Iterator<Item = &ContainerInstance> {
        self.instances.iter().filter(move |instance| instance.name == name)
    }

    pub fn latest(&self, name: &str) -> Option<&ContainerInstance> {
        self.instances.iter().find(|instance| instance.name == name)
    }

    pub fn running(&self) -> impl Iterator<Item = &ContainerInstance> {
        self.instances.iter().filter(|instance| instance.is_running())
    }
}

impl ContainerInstance {
    fn of(status: cri::ContainerStatus, sandbox: String) -> Option<Self> {
        let moment = |nanos: i64| Timestamp::from_nanosecond(nanos.into()).unwrap_or_default();
        let end = match status.state() {
            cri::ContainerState::ContainerRunning => None,
            cri::ContainerState::ContainerExited => {
                let code = status.exit_code;
                let at = moment(status.finished_at);
                Some(Exit { code, reason: status.reason, message: status.message, at })
            }
            cri::ContainerState::ContainerCreated | cri::ContainerState::ContainerUnknown => return None,
        };
        let cri::ContainerMetadata { name, attempt } = status.metadata?;
        Some(Self {
            name,
            id: status.id,
            sandbox: Some(sandbox),
            attempt,
            streak: status.annotations.get(label::STREAK).and_then(|streak| streak.parse().ok()).unwrap_or(0),
            wanted_image: status.annotations.get(label::IMAGE).cloned().unwrap_or_default(),
            image: status.image.unwrap_or_default().image,
            image_id: status.image_ref,
            started: moment(status.started_at),
            end,
            note: ProbeState::default(),
        })
    }

    pub fn is_running(&self) -> bool {
        self.end.is_none()
    }

    pub fn succeeded(&self) -> bool {
        self.end.as_ref().is_some_and(|end| end.code == 0)
    }

    pub fn is_in(&self, sandbox: &Sandbox) -> bool {
        self.sandbox.as_ref() == Some(&sandbox.id)
    }
}

impl Exit {
    pub fn unknown(at: Timestamp) -> Self {
        let message = "The container could not be located when the pod was terminated".into();
        Self { code: 137, reason: "ContainerStatusUnknown".into(), message, at }
    }
}

pub fn container_statuses(status: &PodStatus) -> impl Iterator<Item = &ContainerStatus> {
    let lists = [&status.init_container_statuses, &status.container_statuses, &status.ephemeral_container_statuses];
    lists.into_iter().flatten().flatten()
}

/// Whether `status` tells of the container `id`, as a present instance or as the one before.
pub fn tells_of(status: &PodStatus, id: &str) -> bool {
    container_statuses(status).any(|told| {
        let last = told.last_state.as_ref().and_then(|state| state.terminated.as_ref()?.container_id.as_deref());
        [told.container_id.as_deref(), last].into_iter().any(|named| bare_id(named) == id)
    })
}

/// A container's id without the `containerd://` that a status puts before it.
pub fn bare_id(id: Option<&str>) -> &str {
    id.and_then(|id| id.rsplit('/').next()).unwrap_or_default()
}
