//! A pod's status, as a pure function of what was observed.

use std::collections::HashMap;
use std::net::IpAddr;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{
    ContainerState, ContainerStateRunning, ContainerStateTerminated, ContainerStateWaiting, ContainerStatus, HostIP,
    PodCondition, PodIP, PodStatus, VolumeMountStatus,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use troupe_model::pod;

use super::observed::{ContainerInstance, Exit, Observed};
use super::plan::{has_initialized, resized};
use crate::desired::{ContainerRole, ContainerSpec, DesiredPod};

/// The conditions that the kubelet sets only for a time, and must take away again.
pub const PASSING_CONDITIONS: [&str; 2] = ["PodResizePending", "PodResizeInProgress"];

/// A reason and a message: why a container waits, or why the node ended or refused a pod.
#[derive(Clone, Debug, PartialEq)]
pub struct Why {
    pub reason: String,
    pub message: String,
    /// The node ends the pod through no fault of the pod's.
    pub is_disruption: bool,
}

impl Why {
    pub fn new(reason: impl Into<String>, message: impl ToString) -> Self {
        Self { reason: reason.into(), message: message.to_string(), is_disruption: false }
    }
}

pub struct StatusInputs<'a> {
    pub desired: &'a DesiredPod<'a>,
    pub observed: &'a Observed,
    pub previous: &'a PodStatus,
    /// Why containers are not starting, by name.
    pub waiting: &'a HashMap<String, Why>,
    /// Why no container at all can start.
    pub obstacle: Option<&'a Why>,
    pub verdict: Option<&'a Why>,
    pub pending_resize: Option<&'a Why>,
    pub stopping: bool,
    /// A short pod can give its addresses back before any status has shown them.
    pub last_addresses: &'a [String],
    pub host: IpAddr,
    pub now: Timestamp,
}

impl StatusInputs<'_> {
    /// Of the conditions it has only the kubelet's own.
    pub fn status(&self) -> PodStatus {
        let addresses = match self.observed.live_sandbox() {
            _ if self.desired.on_host_network() => vec![self.host.to_string()],
            Some(sandbox) => sandbox.addresses.clone(),
            None if self.stopping && !self.last_addresses.is_empty() => self.last_addresses.into(),
            None if self.stopping => self.previous.pod_ips.iter().flatten().map(|it| it.ip.clone()).collect(),
            None => Vec::new(),
        };
        // A pod that was turned away has no containers to speak of, and kubectl then shows the pod's own reason.
        let refused = self.stopping && self.previous.container_statuses.is_none() && self.observed.instances.is_empty();
        let statuses = |roles: &[ContainerRole]| {
            let mut containers = Vec::from_iter(self.desired.with_role(roles).filter(|_| !refused));
            // Kubernetes lists them by name, but for init containers, whose order means something.
            containers
                .sort_by_key(|container_spec| (!roles.contains(&ContainerRole::Init)).then(|| container_spec.name()));
            some(containers.into_iter().map(|container_spec| self.container(container_spec)).collect())
        };
        let verdict = self.verdict.filter(|_| self.has_ended());
        PodStatus {
            observed_generation: Some(self.desired.object.meta.generation).filter(|generation| *generation > 0),
            phase: Some(self.phase().into()),
            reason: verdict.map(|why| why.reason.clone()).or_else(|| self.previous.reason.clone()),
            message: verdict.map(|why| why.message.clone()).or_else(|| self.previous.message.clone()),
            conditions: Some(self.conditions()),
            host_ip: Some(self.host.to_string()),
            host_ips: Some(vec![HostIP { ip: self.host.to_string() }]),
            pod_ip: addresses.first().cloned(),
            pod_ips: some(addresses.into_iter().map(|ip| PodIP { ip }).collect()),
            start_time: self.previous.start_time.clone().or(Some(Time(self.now))),
            qos_class: Some(pod::qos_class(self.desired.spec).name().into()),
            init_container_statuses: statuses(&[ContainerRole::Init, ContainerRole::Sidecar]),
            container_statuses: statuses(&[ContainerRole::App]),
            ephemeral_container_statuses: statuses(&[ContainerRole::Ephemeral]),
            ..Default::default()
        }
    }

    fn has_ended(&self) -> bool {
        self.stopping && self.observed.running().next().is_none()
    }

    fn latest(&self, container_spec: &ContainerSpec) -> Option<&ContainerInstance> {
        self.observed.latest(container_spec.name())
    }

    fn phase(&self) -> &str {
        let all_apps = |test: fn(&ContainerInstance) -> bool| {
            self.lacking(&[ContainerRole::App], |_, instance| test(instance)).is_empty()
        };
        match self.previous.phase.as_deref() {
            Some(last @ ("Succeeded" | "Failed")) => last,
            _ if self.has_ended() && self.verdict.is_none() && all_apps(ContainerInstance::succeeded) => "Succeeded",
            _ if self.has_ended() => "Failed",
            Some("Running") => "Running",
            _ if all_apps(|instance| !(instance.is_running() && instance.note.in_hook)) => "Running",
            _ => "Pending",
        }
    }

    /// The containers whose latest run fails `test`, or that have had none.
    fn lacking(&self, roles: &[ContainerRole], test: impl Fn(&ContainerSpec, &ContainerInstance) -> bool) -> Vec<&str> {
        let containers = self.desired.containers.iter().filter(|container_spec| roles.contains(&container_spec.role));
        containers
            .filter(|container_spec| {
                !self.latest(container_spec).is_some_and(|instance| test(container_spec, instance))
            })
            .map(ContainerSpec::name)
            .collect()
    }

    fn uninitialized(&self) -> Vec<&str> {
        let begun =
            self.desired.with_role(&[ContainerRole::App]).any(|container_spec| self.latest(container_spec).is_some());
        if begun { Vec::new() } else { self.lacking(&[ContainerRole::Init, ContainerRole::Sidecar], has_initialized) }
    }

    fn is_ready(container_spec: &ContainerSpec, instance: &ContainerInstance) -> bool {
        match container_spec.role {
            ContainerRole::Init => instance.succeeded(),
            ContainerRole::Sidecar | ContainerRole::App => instance.is_running() && instance.note.ready,
            ContainerRole::Ephemeral => false,
        }
    }

    fn conditions(&self) -> Vec<PodCondition> {
        let listed = |names: Vec<&str>, reason: &str, state: &str| {
            some(names).map(|names| Why::new(reason, format!("containers with {state} status: [{}]", names.join(" "))))
        };
        let uninitialized = listed(self.uninitialized(), "ContainersNotInitialized", "incomplete");
        let unready = match self.phase() {
            "Succeeded" => Some(Why::new("PodCompleted", "")),
            "Failed" => Some(Why::new("PodFailed", "")),
            _ => {
                let names = self.lacking(&[ContainerRole::Sidecar, ContainerRole::App], Self::is_ready);
                listed(names, "ContainersNotReady", "unready")
            }
        };
        let gated = unready.clone().or_else(|| self.closed_gates());
        let completed = unready.as_ref().filter(|why| why.reason == "PodCompleted");
        let has_sandbox = self.observed.live_sandbox().is_some() && !self.has_ended();
        let mut conditions = vec![
            self.condition("PodReadyToStartContainers", has_sandbox, self.obstacle.filter(|_| !has_sandbox)),
            self.condition("Initialized", uninitialized.is_none(), uninitialized.as_ref().or(completed)),
            self.condition("Ready", gated.is_none(), gated.as_ref()),
            self.condition("ContainersReady", unready.is_none(), unready.as_ref()),
            self.condition("PodScheduled", true, None),
        ];
        conditions.extend(self.pending_resize.map(|why| self.condition("PodResizePending", true, Some(why))));
        let settled = |container_spec: &ContainerSpec| {
            let running = self.latest(container_spec).filter(|instance| instance.is_running());
            running.is_none_or(|instance| {
                resized(&instance.note.resources, container_spec.container.resources.as_ref()).is_empty()
            })
        };
        if !self.desired.containers.iter().all(settled) {
            conditions.push(self.condition("PodResizeInProgress", true, None));
        }
        if let Some(why) = self.verdict.filter(|why| why.is_disruption) {
            let why = Why::new("TerminationByKubelet", &why.message);
            conditions.push(self.condition("DisruptionTarget", true, Some(&why)));
        }
        conditions
    }

    fn closed_gates(&self) -> Option<Why> {
        let closed = self.desired.spec.readiness_gates.iter().flatten().filter_map(|gate| {
            let name = &gate.condition_type;
            match pod::condition(self.desired.pod, name).map(|condition| condition.status.as_str()) {
                Some("True") => None,
                Some(other) => Some(format!("the status of pod readiness gate {name:?} is not \"True\", but {other}")),
                None => Some(format!("corresponding condition of pod readiness gate {name:?} does not exist.")),
            }
        });
        some(closed.collect()).map(|closed| Why::new("ReadinessGatesNotReady", closed.join(", ")))
    }

    fn condition(&self, name: &str, holds: bool, why: Option<&Why>) -> PodCondition {
        let status = if holds { "True" } else { "False" };
        let same = self.previous.conditions.iter().flatten().find(|it| it.type_ == name && it.status == status);
        PodCondition {
            type_: name.into(),
            status: status.into(),
            reason: why.map(|why| why.reason.clone()),
            message: why.and_then(|why| text(&why.message)),
            last_transition_time: same.and_then(|it| it.last_transition_time.clone()).or(Some(Time(self.now))),
            observed_generation: Some(self.desired.object.meta.generation).filter(|generation| *generation > 0),
            last_probe_time: None,
        }
    }

    fn container(&self, container_spec: &ContainerSpec) -> ContainerStatus {
        let mut instances = self.observed.instances_of(container_spec.name());
        let latest = instances.next();
        let earlier = instances.next();
        let blocked = self.waiting.get(container_spec.name()).filter(|_| !self.stopping);
        let (state, last) = match (latest, blocked) {
            (Some(instance), _) if instance.is_running() && instance.note.in_hook => (self.not_begun(), earlier),
            (Some(instance), _) if instance.is_running() => (state_of(instance), earlier),
            (_, Some(why)) => (waiting(why), latest),
            (Some(instance), None) => (state_of(instance), earlier),
            (None, None) => (self.not_begun(), None),
        };
        let running = latest.filter(|instance| instance.is_running());
        let mounts = container_spec.container.volume_mounts.iter().flatten().map(|mount| VolumeMountStatus {
            name: mount.name.clone(),
            mount_path: mount.mount_path.clone(),
            read_only: mount.read_only.filter(|read_only| *read_only),
            recursive_read_only: (mount.read_only == Some(true)).then(|| "Disabled".into()),
        });
        let resources = container_spec.container.resources.clone().unwrap_or_default();
        ContainerStatus {
            name: container_spec.name().into(),
            state: Some(state),
            last_state: Some(last.map(state_of).unwrap_or_default()),
            ready: latest.is_some_and(|instance| Self::is_ready(container_spec, instance)),
            started: Some(running.is_some_and(|instance| instance.note.started)),
            restart_count: latest.map_or(0, |instance| instance.attempt.try_into().unwrap_or(i32::MAX)),
            image: latest.map_or(container_spec.image(), |instance| &instance.image).into(),
            image_id: latest.map(|instance| instance.image_id.clone()).unwrap_or_default(),
            container_id: latest.and_then(full_id),
            allocated_resources: latest.and(resources.requests.clone()),
            resources: latest.map(|_| running.map_or(resources, |instance| instance.note.resources.clone())),
            volume_mounts: some(mounts.collect()),
            ..Default::default()
        }
    }

    fn not_begun(&self) -> ContainerState {
        let has_init = self.desired.with_role(&[ContainerRole::Init, ContainerRole::Sidecar]).next().is_some();
        // Whoever waits for a pod to end waits for its containers, unless an init container is what ended it.
        if self.has_ended() && self.uninitialized().is_empty() {
            return state_of(&ContainerInstance {
                end: Some(Exit::unknown(Timestamp::UNIX_EPOCH)),
                ..Default::default()
            });
        }
        let message = self.obstacle.map_or("", |why| &why.message);
        waiting(&Why::new(if has_init { "PodInitializing" } else { "ContainerCreating" }, message))
    }
}

fn state_of(instance: &ContainerInstance) -> ContainerState {
    let time = |at: Timestamp| (at > Timestamp::UNIX_EPOCH).then_some(Time(at));
    let terminated = instance.end.as_ref().map(|end| ContainerStateTerminated {
        exit_code: end.code,
        reason: text(&end.reason),
        message: text(&end.message),
        started_at: time(instance.started),
        finished_at: time(end.at),
        container_id: full_id(instance),
        signal: None,
    });
    let running = instance.is_running().then(|| ContainerStateRunning { started_at: time(instance.started) });
    ContainerState { running, terminated, waiting: None }
}

fn waiting(why: &Why) -> ContainerState {
    let waiting = ContainerStateWaiting { reason: text(&why.reason), message: text(&why.message) };
    ContainerState { waiting: Some(waiting), ..Default::default() }
}

fn full_id(instance: &ContainerInstance) -> Option<String> {
    text(&instance.id).map(|id| format!("containerd://{id}"))
}

fn text(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.into())
}

fn some<T>(list: Vec<T>) -> Option<Vec<T>> {
    (!list.is_empty()).then_some(list)
}
