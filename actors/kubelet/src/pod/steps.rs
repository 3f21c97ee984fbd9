//! Carries out a plan's steps. It makes no choice of its own.

use std::collections::HashMap;

use jiff::Timestamp;
use k8s_openapi::api::node::v1::RuntimeClass;
use troupe_model::{Event, time};

use super::worker::SyncPass;
use crate::containerd;
use crate::desired::ContainerSpec;
use crate::error::{At, Error, Result};
use crate::host::{self, Layout};
use crate::lifecycle::Why;
use crate::lifecycle::plan::SyncStep;
use crate::lifecycle::{ContainerInstance, Observed};
use crate::logs;
use crate::prober::{ProbeSubject, ProbeTarget};
use crate::{config, desired};

// Not DNS labels, so never a container's name.
const SANDBOX: &str = "the sandbox";
const VOLUMES: &str = "the volumes";
const RESIZE: &str = "the resize";
/// A volume that is on its way for longer than this is worth a warning.
const SECONDS_TO_MOUNT: i64 = 30;

impl SyncPass<'_> {
    /// True if the runtime has changed, and is worth another look. Nothing starts unless the volumes are `mounted`.
    pub async fn take(&mut self, step: SyncStep<'_>, observed: &Observed, mounted: bool) -> Result<bool> {
        let runtime = &self.context.runtime;
        match step {
            SyncStep::StartSandbox { attempt } => return Ok(mounted && self.start_sandbox(attempt).await),
            SyncStep::Start { container_spec, attempt, streak } => {
                return Ok(mounted && self.launch(container_spec, attempt, streak, observed).await);
            }
            SyncStep::StopSandbox(sandbox) => {
                let stopped = runtime.stop_sandbox(&sandbox.id).await;
                stopped.inspect_err(|status| {
                    self.warn("FailedKillPod", format!("error killing pod: {}", status.message()))
                })?;
                self.memory.stopped_sandboxes.insert(sandbox.id.clone());
            }
            SyncStep::RemoveSandbox(sandbox) => runtime.remove_sandbox(&sandbox.id).await?,
            SyncStep::Discard(id) => runtime.remove_container(id).await?,
            SyncStep::Remove(instance) => self.remove(instance).await?,
            SyncStep::Resize { container_spec, instance } => return Ok(self.resize(container_spec, instance).await),
            SyncStep::Stop { instance, by, why, replace } => {
                if let Some(prober) = self.memory.probers.get_mut(&instance.id) {
                    prober.stop(by, why, replace);
                }
                return Ok(false);
            }
            SyncStep::PreStop { instance, by } => {
                if let Some(prober) = self.memory.probers.get_mut(&instance.id) {
                    prober.begin_pre_stop(by);
                }
                return Ok(false);
            }
            SyncStep::BackOff { container_spec, wait, until } => {
                let name = container_spec.name();
                let object = self.desired.object;
                let pod = format!("{}_{}({})", object.key.name, object.key.namespace, object.meta.uid);
                let wait = match wait.as_secs() {
                    seconds @ ..60 => format!("{seconds}s"),
                    seconds => format!("{}m{}s", seconds / 60, seconds % 60),
                };
                let why = Why::new(
                    "CrashLoopBackOff",
                    format!("back-off {wait} restarting failed container={name} pod={pod}"),
                );
                let latest = observed.latest(name).and_then(|instance| self.memory.probers.get_mut(&instance.id));
                if latest.is_some_and(|prober| !std::mem::replace(&mut prober.backing_off, true)) {
                    let message = format!("Back-off restarting failed container {name} in pod {pod}");
                    self.notify(container_spec.about(Event::warning(object, "BackOff", message)));
                }
                self.waiting.insert(name.into(), why);
                self.again_at(until);
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Makes the volumes or brings them up to date. False while one of them is missing.
    pub async fn mount_volumes(&mut self, observed: &Observed) -> bool {
        let addresses = &self.addresses(observed);
        let held_back = self.held_back(VOLUMES).is_some();
        let context = self.context;
        let desired = self.desired;
        let cluster = self.cluster;
        let mut inputs = context.inputs(desired, cluster, addresses, &mut self.memory.sources);
        let failures = self.memory.volumes.prepare(&mut inputs, &context.csi, !held_back).await;
        self.worker.status.lock().volumes = self.memory.volumes.all();
        self.memory.volumes.next_republish().into_iter().for_each(|at| self.again_at(at));
        if failures.is_empty() {
            self.overcome(VOLUMES);
            self.memory.waiting_since = None;
            self.memory.sources.next_renewal().into_iter().for_each(|at| self.again_at(at));
            return true;
        }
        let now = Timestamp::now();
        let overdue_at = time::after(*self.memory.waiting_since.get_or_insert(now), SECONDS_TO_MOUNT);
        let is_patient = now < overdue_at && failures.iter().all(|(_, error)| matches!(error, Error::Underway(_)));
        let outcome = if is_patient { "is under way" } else { "failed" };
        let told =
            failures.iter().map(|(name, error)| format!("MountVolume.SetUp {outcome} for volume {name:?} : {error}"));
        let why = Why::new(if is_patient { "Mounting" } else { "FailedMount" }, Vec::from_iter(told).join("; "));
        if is_patient {
            self.again_at(overdue_at);
        } else {
            self.fail(VOLUMES, &why);
        }
        let is_usable = failures.iter().all(|(name, _)| self.memory.volumes.get(name).is_some());
        self.obstacle = (!is_usable).then_some(why);
        is_usable
    }

    pub async fn limit_pod(&mut self) -> Result<()> {
        let limits = desired::pod_limits(self.desired.spec, &self.context.host.settings.tuning);
        if self.memory.limits != Some(limits) {
            self.context.host.cgroups.limit(self.desired.cgroup(), limits).await?;
            self.memory.limits = Some(limits);
        }
        Ok(())
    }

    async fn start_sandbox(&mut self, attempt: u32) -> bool {
        self.obstacle = self.held_back(SANDBOX);
        if self.obstacle.is_some() || !self.may_start() {
            return false;
        }
        if attempt > 0 {
            let message = "Pod sandbox changed, it will be killed and re-created.";
            self.notify(Event::normal(self.desired.object, "SandboxChanged", message));
        }
        let Err(error) = self.run_sandbox(attempt).await else {
            self.overcome(SANDBOX);
            return true;
        };
        let why = Why::new("FailedCreatePodSandBox", format!("Failed to create pod sandbox: {error}"));
        self.fail(SANDBOX, &why);
        self.obstacle = Some(why);
        false
    }

    async fn run_sandbox(&mut self, attempt: u32) -> Result<()> {
        let context = self.context;
        let settings = &self.context.host.settings;
        let handler = match self.desired.spec.runtime_class_name.as_deref().filter(|name| !name.is_empty()) {
            Some(name) => {
                let class = self.cluster.find::<RuntimeClass>("", name);
                let class = class.ok_or_else(|| Error::refused(format!("RuntimeClass {name:?} not found")))?;
                class.decoded::<RuntimeClass>()?.handler.clone()
            }
            None => String::new(),
        };
        let groups =
            self.desired.spec.security_context.as_ref().and_then(|it| it.supplemental_groups_policy.as_deref());
        if groups == Some("Strict") && !context.findings.read().has_strict_groups {
            return Err(Error::refused(
                "supplementalGroupsPolicy: Strict needs containerd 2.0, or another runtime that has it",
            ));
        }
        self.require_selinux()?;
        let sandbox = config::sandbox(&context.host, self.desired, attempt)?;
        let handler = containerd::handler(settings, handler, !sandbox.port_mappings.is_empty())?;
        let directory = context.host.layout.pod(self.desired.uid());
        tokio::fs::create_dir_all(&directory).await.at(&directory)?;
        self.limit_pod().await?;
        Ok(context.runtime.run_sandbox(sandbox, handler).await?)
    }

    async fn resize(&mut self, container_spec: &ContainerSpec<'_>, instance: &ContainerInstance) -> bool {
        if self.held_back(RESIZE).is_some() {
            return false;
        }
        let resources = desired::container_resources(&self.context.host, self.desired.spec, &container_spec.container);
        if let Err(status) = self.context.runtime.resize_container(&instance.id, resources).await {
            let message = format!("Container {} was not resized: {}", instance.name, status.message());
            self.fail(RESIZE, &Why::new("ResizeError", message));
            return false;
        }
        self.overcome(RESIZE);
        if let Some(prober) = self.memory.probers.get(&instance.id) {
            prober.resized(container_spec.container.resources.clone().unwrap_or_default());
        }
        true
    }

    async fn remove(&self, instance: &ContainerInstance) -> Result<()> {
        let layout = &self.context.host.layout;
        let log = layout.logs(self.desired.object).join(Layout::log_name(&instance.name, instance.attempt));
        let message = layout.termination_message(self.desired.uid(), &instance.name, instance.attempt);
        let links = layout.log_links.clone();
        host::blocking(move || {
            links.remove(&log)?;
            let mut files = logs::rotated(&log)?.into_iter().chain([log, message]);
            files.try_for_each(|file| host::unless_absent(std::fs::remove_file(&file)).at(&file))
        })
        .await?;
        Ok(self.context.runtime.remove_container(&instance.id).await?)
    }

    /// A container runs no worse without the link, so a failure is only logged.
    pub fn link_log(&self, container: &str, attempt: u32, id: &str) {
        let layout = &self.context.host.layout;
        let log = layout.logs(self.desired.object).join(Layout::log_name(container, attempt));
        if let Err(error) = layout.log_links.add(&log, &self.desired.object.key, container, id) {
            tracing::warn!(%error, "log collectors will not find a container's log");
        }
    }

    /// Adds the container's termination message to an instance that has ended.
    pub async fn read_last_words(&self, container_spec: &ContainerSpec<'_>, instance: &mut ContainerInstance) {
        let Some(end) = instance.end.as_mut().filter(|_| instance.sandbox.is_some()) else { return };
        let layout = &self.context.host.layout;
        let mut words =
            logs::last_bytes(&layout.termination_message(self.desired.uid(), &instance.name, instance.attempt), 4096)
                .await;
        let falls_back =
            container_spec.container.termination_message_policy.as_deref() == Some("FallbackToLogsOnError");
        if words.is_empty() && falls_back && end.code != 0 {
            words = logs::last_lines(
                layout.logs(self.desired.object).join(Layout::log_name(&instance.name, instance.attempt)),
            )
            .await;
        }
        if !words.is_empty() {
            end.message = if end.message.is_empty() { words } else { format!("{}: {words}", end.message) };
        }
    }

    pub fn subject(&self, container_spec: Option<&ContainerSpec>, id: &str, address: &str) -> ProbeSubject {
        let object = self.desired.object;
        let event = Event::normal(object, "", "");
        let literals = container_spec.iter().flat_map(|container_spec| container_spec.container.env.iter().flatten());
        let variables: HashMap<_, _> = literals.filter_map(|it| Some((it.name.clone(), it.value.clone()?))).collect();
        let target = ProbeTarget {
            runtime: self.context.runtime.clone(),
            id: id.into(),
            address: address.into(),
            container: container_spec
                .map(|container_spec| container_spec.container.clone().into_owned())
                .unwrap_or_default(),
            variables,
        };
        let event = container_spec.map(|container_spec| container_spec.about(event));
        ProbeSubject {
            api: self.context.api.clone(),
            pod_wakes: self.context.workers.wakes.clone(),
            event,
            pod: object.meta.uid.clone(),
            pod_key: object.key.clone(),
            target,
        }
    }

    fn fail(&mut self, what: &str, why: &Why) {
        self.back_off(what, why.clone(), Event::warning(self.desired.object, &why.reason, &why.message));
    }
}
