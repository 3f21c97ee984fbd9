//! A pod as its worker reads it: every container in one list, each with its role.

mod resources;

use std::borrow::Cow;
use std::sync::Arc;

use k8s_openapi::api::core::v1::{Container, EphemeralContainer, PodSpec};
use troupe_model::pod::Pod;
use troupe_model::{Event, Object, pod};

pub use self::resources::{container_resources, pod_limits};
use crate::host::Cgroup;

pub const DEFAULT_GRACE_SECONDS: i64 = 30;
const CRITICAL_PRIORITY: i32 = 2_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ContainerRole {
    Init,
    Sidecar,
    App,
    Ephemeral,
}

#[derive(Debug, PartialEq)]
pub struct ContainerSpec<'a> {
    pub role: ContainerRole,
    pub container: Cow<'a, Container>,
}

pub struct DesiredPod<'a> {
    pub object: &'a Arc<Object>,
    pub pod: &'a Pod,
    /// The pod's spec, but with the resources that the node has granted while a resize waits.
    pub spec: &'a PodSpec,
    /// In the order in which they start.
    pub containers: Vec<ContainerSpec<'a>>,
}

impl ContainerSpec<'_> {
    pub fn name(&self) -> &str {
        &self.container.name
    }

    pub fn image(&self) -> &str {
        self.container.image.as_deref().unwrap_or_default()
    }

    pub fn has_post_start(&self) -> bool {
        self.container.lifecycle.as_ref().is_some_and(|hooks| hooks.post_start.is_some())
    }

    pub fn has_pre_stop(&self) -> bool {
        self.container.lifecycle.as_ref().is_some_and(|hooks| hooks.pre_stop.is_some())
    }

    pub fn uses(&self, volume: &str) -> bool {
        self.container.volume_mounts.iter().flatten().any(|mount| mount.name == volume)
            || self.container.volume_devices.iter().flatten().any(|device| device.name == volume)
    }

    /// Points `event` at this container.
    pub fn about(&self, event: Event) -> Event {
        let list = match self.role {
            ContainerRole::Init | ContainerRole::Sidecar => "initContainers",
            ContainerRole::App => "containers",
            ContainerRole::Ephemeral => "ephemeralContainers",
        };
        event.at(format!("spec.{list}{{{}}}", self.name()))
    }
}

impl<'a> DesiredPod<'a> {
    pub fn new(object: &'a Arc<Object>, pod: &'a Pod, spec: &'a PodSpec) -> Self {
        let first = spec.init_containers.iter().flatten();
        let first = first.map(|it| {
            (if pod::is_sidecar(it) { ContainerRole::Sidecar } else { ContainerRole::Init }, Cow::Borrowed(it))
        });
        let apps = spec.containers.iter().map(|it| (ContainerRole::App, Cow::Borrowed(it)));
        let guests =
            spec.ephemeral_containers.iter().flatten().map(|it| (ContainerRole::Ephemeral, Cow::Owned(plain(it))));
        let containers =
            first.chain(apps).chain(guests).map(|(role, container)| ContainerSpec { role, container }).collect();
        Self { object, pod, spec, containers }
    }

    pub fn uid(&self) -> &'a str {
        &self.object.meta.uid
    }

    pub fn namespace(&self) -> &'a str {
        &self.object.key.namespace
    }

    pub fn container_spec(&self, name: &str) -> Option<&ContainerSpec<'a>> {
        self.containers.iter().find(|container_spec| container_spec.name() == name)
    }

    pub fn with_role(&self, roles: &[ContainerRole]) -> impl DoubleEndedIterator<Item = &ContainerSpec<'a>> {
        self.containers.iter().filter(|container_spec| roles.contains(&container_spec.role))
    }

    pub fn restart_policy(&self) -> &str {
        self.spec.restart_policy.as_deref().unwrap_or("Always")
    }

    pub fn grace_seconds(&self) -> i64 {
        self.pod.deletion_grace_seconds.or(self.spec.termination_grace_period_seconds).unwrap_or(DEFAULT_GRACE_SECONDS)
    }

    pub fn on_host_network(&self) -> bool {
        self.spec.host_network == Some(true)
    }

    pub fn fs_group(&self) -> Option<u32> {
        self.spec.security_context.as_ref()?.fs_group?.try_into().ok()
    }

    pub fn cgroup(&self) -> Cgroup {
        Cgroup::of_pod(self.uid(), pod::qos_class(self.spec))
    }
}

pub fn is_critical(spec: &PodSpec) -> bool {
    spec.priority >= Some(CRITICAL_PRIORITY)
}

/// An ephemeral container may have no ports, probes, hooks or resources.
fn plain(ephemeral: &EphemeralContainer) -> Container {
    let it = ephemeral.clone();
    Container {
        name: it.name,
        image: it.image,
        image_pull_policy: it.image_pull_policy,
        command: it.command,
        args: it.args,
        working_dir: it.working_dir,
        env: it.env,
        env_from: it.env_from,
        volume_mounts: it.volume_mounts,
        volume_devices: it.volume_devices,
        security_context: it.security_context,
        stdin: it.stdin,
        stdin_once: it.stdin_once,
        tty: it.tty,
        termination_message_path: it.termination_message_path,
        termination_message_policy: it.termination_message_policy,
        ..Default::default()
    }
}
