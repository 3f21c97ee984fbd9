//! A runtime in memory, for what a real one does only by accident: hanging, failing, and forgetting.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::time::Duration;

use cri::{ContainerState, PodSandboxState};
use jiff::Timestamp;
use parking_lot::Mutex;
use tonic::Status;

use super::{ContainerRuntime, CriResult, Door, cri, label};
use crate::host;

/// How long a call hangs before the client gives it up.
pub const HANG: Duration = Duration::from_secs(30);

pub struct Fake {
    /// The directory that stands in for the cgroups.
    cgroups: PathBuf,
    pub state: Mutex<State>,
}

#[derive(Default)]
pub struct State {
    pub sandboxes: BTreeMap<String, (cri::PodSandboxConfig, PodSandboxState)>,
    /// Each with the id of its sandbox.
    pub containers: BTreeMap<String, (String, cri::ContainerStatus)>,
    /// Every container that was started, as `POD/CONTAINER`.
    pub started: Vec<String>,
    /// The pod whose containers give no status.
    pub hung: Option<String>,
    pub exit_at_once: bool,
    pub fails_to_stop_sandboxes: bool,
    ids: u32,
}

impl Fake {
    pub fn new(cgroups: PathBuf) -> Self {
        Self { cgroups, state: Mutex::default() }
    }

    /// Ends the running containers of `pod`.
    pub fn exit(&self, pod: &str, code: i32) {
        let mut state = self.state.lock();
        let own = state.containers.values_mut().filter(|(_, status)| status.labels[label::POD_NAME] == pod);
        own.for_each(|(_, status)| end(status, code));
    }

    fn with_container<T>(&self, id: &str, work: impl FnOnce(&mut cri::ContainerStatus) -> T) -> CriResult<T> {
        self.state.lock().containers.get_mut(id).map(|(_, status)| work(status)).ok_or_else(|| Status::not_found(id))
    }
}

impl State {
    fn new_id(&mut self) -> String {
        self.ids += 1;
        format!("id{}", self.ids)
    }
}

fn now() -> i64 {
    Timestamp::now().as_nanosecond().try_into().unwrap()
}

fn end(status: &mut cri::ContainerStatus, code: i32) {
    if status.state() == ContainerState::ContainerRunning {
        status.state = ContainerState::ContainerExited.into();
        status.exit_code = code;
        status.finished_at = now();
    }
}

fn is_of(pod: Option<&str>, labels: &HashMap<String, String>) -> bool {
    pod.is_none_or(|uid| labels[label::POD_UID] == uid)
}

fn absent<T>() -> CriResult<T> {
    Err(Status::unimplemented("the system tests do this with containerd"))
}

#[tonic::async_trait]
impl ContainerRuntime for Fake {
    async fn sandboxes(&self, pod: Option<&str>) -> CriResult<Vec<cri::PodSandbox>> {
        let all = self.state.lock().sandboxes.clone().into_iter().map(|(id, (config, state))| {
            let cri::PodSandboxConfig { metadata, labels, .. } = config;
            cri::PodSandbox { id, metadata, labels, state: state.into(), ..Default::default() }
        });
        Ok(all.filter(|sandbox| is_of(pod, &sandbox.labels)).collect())
    }

    async fn sandbox_status(&self, _: &str) -> CriResult<cri::PodSandboxStatus> {
        let network = cri::PodSandboxNetworkStatus { ip: "192.0.2.7".into(), ..Default::default() };
        Ok(cri::PodSandboxStatus { network: Some(network), ..Default::default() })
    }

    async fn run_sandbox(&self, config: cri::PodSandboxConfig, _: String) -> CriResult<()> {
        let mut state = self.state.lock();
        let id = state.new_id();
        state.sandboxes.insert(id, (config, PodSandboxState::SandboxReady));
        Ok(())
    }

    async fn stop_sandbox(&self, id: &str) -> CriResult<()> {
        if self.state.lock().fails_to_stop_sandboxes {
            return Err(Status::unknown("failed to destroy network"));
        }
        if let Some((config, state)) = self.state.lock().sandboxes.get_mut(id) {
            *state = PodSandboxState::SandboxNotready;
            // The kernel lets a cgroup be removed with its files in it, and a plain directory does not.
            let group = config.linux.as_ref().unwrap().cgroup_parent.trim_start_matches('/');
            let groups = host::entries(&self.cgroups).unwrap().into_iter().map(|hierarchy| hierarchy.join(group));
            groups
                .flat_map(|group| host::entries(&group).unwrap())
                .for_each(|file| std::fs::remove_file(file).unwrap());
        }
        Ok(())
    }

    async fn remove_sandbox(&self, id: &str) -> CriResult<()> {
        let mut state = self.state.lock();
        state.sandboxes.remove(id);
        state.containers.retain(|_, (sandbox, _)| sandbox != id);
        Ok(())
    }

    async fn containers(&self, pod: Option<&str>) -> CriResult<Vec<cri::Container>> {
        let all = self.state.lock().containers.clone().into_iter().filter(|(_, (_, it))| is_of(pod, &it.labels));
        let listed = |(id, (pod_sandbox_id, status)): (String, (String, cri::ContainerStatus))| {
            let cri::ContainerStatus { state, labels, annotations, .. } = status;
            cri::Container { id, pod_sandbox_id, state, labels, annotations, ..Default::default() }
        };
        Ok(all.map(listed).collect())
    }

    async fn container_status(&self, id: &str) -> CriResult<cri::ContainerStatus> {
        let status = self.with_container(id, |status| status.clone())?;
        if self.state.lock().hung.as_ref() != Some(&status.labels[label::POD_NAME]) {
            return Ok(status);
        }
        tokio::time::sleep(HANG).await;
        Err(Status::aborted("the container runtime did not answer"))
    }

    async fn create_container(&self, request: cri::CreateContainerRequest) -> CriResult<String> {
        let cri::ContainerConfig { metadata, image, labels, annotations, .. } = request.config.unwrap();
        let mut state = self.state.lock();
        let id = state.new_id();
        let status =
            cri::ContainerStatus { id: id.clone(), metadata, image, labels, annotations, ..Default::default() };
        state.containers.insert(id.clone(), (request.pod_sandbox_id, status));
        Ok(id)
    }

    async fn start_container(&self, id: &str) -> CriResult<()> {
        let exit_at_once = self.state.lock().exit_at_once;
        let name = self.with_container(id, |status| {
            status.state = ContainerState::ContainerRunning.into();
            status.started_at = now();
            if exit_at_once {
                end(status, 0);
            }
            format!("{}/{}", status.labels[label::POD_NAME], status.labels[label::CONTAINER_NAME])
        })?;
        self.state.lock().started.push(name);
        Ok(())
    }

    async fn stop_container(&self, id: &str, _: Duration) -> CriResult<()> {
        super::found(self.with_container(id, |status| end(status, 143))).map(drop)
    }

    async fn remove_container(&self, id: &str) -> CriResult<()> {
        self.state.lock().containers.remove(id);
        Ok(())
    }

    async fn resize_container(&self, id: &str, _: cri::LinuxContainerResources) -> CriResult<()> {
        self.with_container(id, |_| ())
    }

    /// The commands `true` and `false` do what they always do, and any other never ends.
    async fn execute(&self, _: &str, command: Vec<String>, _: Duration) -> CriResult<cri::ExecSyncResponse> {
        match command[0].as_str() {
            word @ ("true" | "false") => {
                Ok(cri::ExecSyncResponse { exit_code: (word == "false").into(), ..Default::default() })
            }
            _ => std::future::pending().await,
        }
    }

    async fn image(&self, name: &str) -> CriResult<Option<cri::Image>> {
        Ok(Some(cri::Image { id: name.into(), ..Default::default() }))
    }

    async fn version(&self) -> CriResult<cri::VersionResponse> {
        absent()
    }

    async fn conditions(&self) -> CriResult<Vec<cri::RuntimeCondition>> {
        absent()
    }

    async fn reopen_log(&self, _: &str) -> CriResult<()> {
        absent()
    }

    async fn open(&self, _: Door) -> CriResult<String> {
        absent()
    }

    async fn stats(&self) -> CriResult<Vec<cri::ContainerStats>> {
        absent()
    }

    async fn images(&self) -> CriResult<Vec<cri::Image>> {
        absent()
    }

    async fn pull(&self, _: &str, _: Option<cri::AuthConfig>) -> CriResult<()> {
        Ok(())
    }

    async fn remove_image(&self, _: &str) -> CriResult<()> {
        absent()
    }
}
