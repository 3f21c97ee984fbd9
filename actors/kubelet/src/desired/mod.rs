//! A pod as its worker reads it: every container in one list, each with its role.

mod resources;

use std::borrow::Cow;
use std::sync::Arc;

use k8s_openapi::api::core::v1::{Container, EphemeralContainer, Pod, PodSpec};
use troupe_model::{Notice, Object, pod};

pub use self::resources::{container_resources, pod_limits};
use crate::host::Group;

pub const DEFAULT_GRACE_SECONDS: i64 = 30;
const CRITICAL_PRIORITY: i32 = 2_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Init,
    Sidecar,
    App,
    Ephemeral,
}

#[derive(Debug, PartialEq)]
pub struct Member<'a> {
    pub role: Role,
    pub container: Cow<'a, Container>,
}

pub struct Wanted<'a> {
    pub object: &'a Arc<Object>,
    pub pod: &'a Pod,
    /// The pod's spec, but with the resources that the node has granted while a resize waits.
    pub spec: &'a PodSpec,
    /// In the order in which they start.
    pub members: Vec<Member<'a>>,
}

impl Member<'_> {
    pub fn name(&self) -> &str {
        &self.container.name
    }

    pub fn image(&self) -> &str {
        self.container.image.as_deref().unwrap_or_default()
    }

    pub fn has_post_start(&self) -> bool {
        self.container.lifecycle.as_ref().is_some_and(|hooks| hooks.post_start.is_some())
    }

    pub fn uses(&self, volume: &str) -> bool {
        self.container.volume_mounts.iter().flatten().any(|mount| mount.name == volume)
            || self.container.volume_devices.iter().flatten().any(|device| device.name == volume)
    }

    /// Points `notice` at this container.
    pub fn about(&self, notice: Notice) -> Notice {
        let list = match self.role {
            Role::Init | Role::Sidecar => "initContainers",
            Role::App => "containers",
            Role::Ephemeral => "ephemeralContainers",
        };
        notice.at(format!("spec.{list}{{{}}}", self.name()))
    }
}

impl<'a> Wanted<'a> {
    pub fn new(object: &'a Arc<Object>, pod: &'a Pod, spec: &'a PodSpec) -> Self {
        let first = spec.init_containers.iter().flatten();
        let first = first.map(|it| (if pod::is_sidecar(it) { Role::Sidecar } else { Role::Init }, Cow::Borrowed(it)));
        let apps = spec.containers.iter().map(|it| (Role::App, Cow::Borrowed(it)));
        let guests = spec.ephemeral_containers.iter().flatten().map(|it| (Role::Ephemeral, Cow::Owned(plain(it))));
        let members = first.chain(apps).chain(guests).map(|(role, container)| Member { role, container }).collect();
        Self { object, pod, spec, members }
    }

    pub fn uid(&self) -> &'a str {
        &self.object.meta.uid
    }

    pub fn namespace(&self) -> &'a str {
        &self.object.key.namespace
    }

    pub fn member(&self, name: &str) -> Option<&Member<'a>> {
        self.members.iter().find(|member| member.name() == name)
    }

    pub fn with_role(&self, roles: &[Role]) -> impl DoubleEndedIterator<Item = &Member<'a>> {
        self.members.iter().filter(|member| roles.contains(&member.role))
    }

    pub fn restart_policy(&self) -> &str {
        self.spec.restart_policy.as_deref().unwrap_or("Always")
    }

    pub fn grace_seconds(&self) -> i64 {
        self.pod
            .metadata
            .deletion_grace_period_seconds
            .or(self.spec.termination_grace_period_seconds)
            .unwrap_or(DEFAULT_GRACE_SECONDS)
    }

    pub fn on_host_network(&self) -> bool {
        self.spec.host_network == Some(true)
    }

    pub fn fs_group(&self) -> Option<u32> {
        self.spec.security_context.as_ref()?.fs_group?.try_into().ok()
    }

    pub fn cgroup(&self) -> Group {
        Group::of_pod(self.uid(), pod::qos_class(self.spec))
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
