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

use super::observed::{End, Observed, Run};
use super::plan::{has_initialized, resized};
use crate::desired::{Member, Role, Wanted};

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

pub struct Report<'a> {
    pub wanted: &'a Wanted<'a>,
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

impl Report<'_> {
    /// Of the conditions it has only the kubelet's own.
    pub fn status(&self) -> PodStatus {
        let addresses = match self.observed.live_sandbox() {
            _ if self.wanted.on_host_network() => vec![self.host.to_string()],
            Some(sandbox) => sandbox.addresses.clone(),
            None if self.stopping && !self.last_addresses.is_empty() => self.last_addresses.into(),
            None if self.stopping => self.previous.pod_ips.iter().flatten().map(|it| it.ip.clone()).collect(),
            None => Vec::new(),
        };
        // A pod that was turned away has no containers to speak of, and kubectl then shows the pod's own reason.
        let refused = self.stopping && self.previous.container_statuses.is_none() && self.observed.runs.is_empty();
        let statuses = |roles: &[Role]| {
            let mut members = Vec::from_iter(self.wanted.with_role(roles).filter(|_| !refused));
            // Kubernetes lists them by name, but for init containers, whose order means something.
            members.sort_by_key(|member| (!roles.contains(&Role::Init)).then(|| member.name()));
            some(members.into_iter().map(|member| self.container(member)).collect())
        };
        let verdict = self.verdict.filter(|_| self.has_ended());
        PodStatus {
            observed_generation: self.wanted.pod.metadata.generation,
            phase: Some(self.phase().into()),
            reason: verdict.map(|why| why.reason.clone()).or_else(|| self.previous.reason.clone()),
            message: verdict.map(|why| why.message.clone()).or_else(|| self.previous.message.clone()),
            conditions: Some(self.conditions()),
            host_ip: Some(self.host.to_string()),
            host_ips: Some(vec![HostIP { ip: self.host.to_string() }]),
            pod_ip: addresses.first().cloned(),
            pod_ips: some(addresses.into_iter().map(|ip| PodIP { ip }).collect()),
            start_time: self.previous.start_time.clone().or(Some(Time(self.now))),
            qos_class: Some(pod::qos_class(self.wanted.spec).name().into()),
            init_container_statuses: statuses(&[Role::Init, Role::Sidecar]),
            container_statuses: statuses(&[Role::App]),
            ephemeral_container_statuses: statuses(&[Role::Ephemeral]),
            ..Default::default()
        }
    }

    fn has_ended(&self) -> bool {
        self.stopping && self.observed.running().next().is_none()
    }

    fn latest(&self, member: &Member) -> Option<&Run> {
        self.observed.latest(member.name())
    }

    fn phase(&self) -> &str {
        let all_apps = |test: fn(&Run) -> bool| self.lacking(&[Role::App], |_, run| test(run)).is_empty();
        match self.previous.phase.as_deref() {
            Some(last @ ("Succeeded" | "Failed")) => last,
            _ if self.has_ended() && self.verdict.is_none() && all_apps(Run::succeeded) => "Succeeded",
            _ if self.has_ended() => "Failed",
            Some("Running") => "Running",
            _ if all_apps(|run| !(run.is_running() && run.note.in_hook)) => "Running",
            _ => "Pending",
        }
    }

    /// The containers whose latest run fails `test`, or that have had none.
    fn lacking(&self, roles: &[Role], test: impl Fn(&Member, &Run) -> bool) -> Vec<&str> {
        let members = self.wanted.members.iter().filter(|member| roles.contains(&member.role));
        members.filter(|member| !self.latest(member).is_some_and(|run| test(member, run))).map(Member::name).collect()
    }

    fn uninitialized(&self) -> Vec<&str> {
        let begun = self.wanted.with_role(&[Role::App]).any(|member| self.latest(member).is_some());
        if begun { Vec::new() } else { self.lacking(&[Role::Init, Role::Sidecar], has_initialized) }
    }

    fn is_ready(member: &Member, run: &Run) -> bool {
        match member.role {
            Role::Init => run.succeeded(),
            Role::Sidecar | Role::App => run.is_running() && run.note.ready,
            Role::Ephemeral => false,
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
                let names = self.lacking(&[Role::Sidecar, Role::App], Self::is_ready);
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
        let settled = |member: &Member| {
            let running = self.latest(member).filter(|run| run.is_running());
            running.is_none_or(|run| resized(&run.note.resources, member.container.resources.as_ref()).is_empty())
        };
        if !self.wanted.members.iter().all(settled) {
            conditions.push(self.condition("PodResizeInProgress", true, None));
        }
        if let Some(why) = self.verdict.filter(|why| why.is_disruption) {
            let why = Why::new("TerminationByKubelet", &why.message);
            conditions.push(self.condition("DisruptionTarget", true, Some(&why)));
        }
        conditions
    }

    fn closed_gates(&self) -> Option<Why> {
        let closed = self.wanted.spec.readiness_gates.iter().flatten().filter_map(|gate| {
            let name = &gate.condition_type;
            match pod::condition(self.wanted.pod, name).map(|condition| condition.status.as_str()) {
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
            observed_generation: self.wanted.pod.metadata.generation,
            last_probe_time: None,
        }
    }

    fn container(&self, member: &Member) -> ContainerStatus {
        let mut runs = self.observed.runs_of(member.name());
        let (latest, earlier) = (runs.next(), runs.next());
        let blocked = self.waiting.get(member.name()).filter(|_| !self.stopping);
        let (state, last) = match (latest, blocked) {
            (Some(run), _) if run.is_running() && run.note.in_hook => (self.not_begun(), earlier),
            (Some(run), _) if run.is_running() => (state_of(run), earlier),
            (_, Some(why)) => (waiting(why), latest),
            (Some(run), None) => (state_of(run), earlier),
            (None, None) => (self.not_begun(), None),
        };
        let running = latest.filter(|run| run.is_running());
        let mounts = member.container.volume_mounts.iter().flatten().map(|mount| VolumeMountStatus {
            name: mount.name.clone(),
            mount_path: mount.mount_path.clone(),
            read_only: mount.read_only.filter(|read_only| *read_only),
            recursive_read_only: (mount.read_only == Some(true)).then(|| "Disabled".into()),
        });
        let resources = member.container.resources.clone().unwrap_or_default();
        ContainerStatus {
            name: member.name().into(),
            state: Some(state),
            last_state: Some(last.map(state_of).unwrap_or_default()),
            ready: latest.is_some_and(|run| Self::is_ready(member, run)),
            started: Some(running.is_some_and(|run| run.note.started)),
            restart_count: latest.map_or(0, |run| run.attempt.try_into().unwrap_or(i32::MAX)),
            image: latest.map_or(member.image(), |run| &run.image).into(),
            image_id: latest.map(|run| run.image_id.clone()).unwrap_or_default(),
            container_id: latest.and_then(full_id),
            allocated_resources: latest.and(resources.requests.clone()),
            resources: latest.map(|_| running.map_or(resources, |run| run.note.resources.clone())),
            volume_mounts: some(mounts.collect()),
            ..Default::default()
        }
    }

    fn not_begun(&self) -> ContainerState {
        let has_init = self.wanted.with_role(&[Role::Init, Role::Sidecar]).next().is_some();
        // Whoever waits for a pod to end waits for its containers, unless an init container is what ended it.
        if self.has_ended() && self.uninitialized().is_empty() {
            return state_of(&Run { end: Some(End::unknown(Timestamp::UNIX_EPOCH)), ..Default::default() });
        }
        let message = self.obstacle.map_or("", |why| &why.message);
        waiting(&Why::new(if has_init { "PodInitializing" } else { "ContainerCreating" }, message))
    }
}

fn state_of(run: &Run) -> ContainerState {
    let time = |at: Timestamp| (at > Timestamp::UNIX_EPOCH).then_some(Time(at));
    let terminated = run.end.as_ref().map(|end| ContainerStateTerminated {
        exit_code: end.code,
        reason: text(&end.reason),
        message: text(&end.message),
        started_at: time(run.started),
        finished_at: time(end.at),
        container_id: full_id(run),
        signal: None,
    });
    let running = run.is_running().then(|| ContainerStateRunning { started_at: time(run.started) });
    ContainerState { running, terminated, waiting: None }
}

fn waiting(why: &Why) -> ContainerState {
    let waiting = ContainerStateWaiting { reason: text(&why.reason), message: text(&why.message) };
    ContainerState { waiting: Some(waiting), ..Default::default() }
}

fn full_id(run: &Run) -> Option<String> {
    text(&run.id).map(|id| format!("containerd://{id}"))
}

fn text(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.into())
}

fn some<T>(list: Vec<T>) -> Option<Vec<T>> {
    (!list.is_empty()).then_some(list)
}
