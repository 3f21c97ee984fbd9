//! The container runtime, behind a trait: containerd's CRI in production, a fake in tests.

mod cgroup_driver;
mod client;
#[cfg(test)]
pub mod fake;

use std::time::Duration;

pub use k8s_cri::v1 as cri;

pub use self::client::{Containerd, connect};

/// A runtime that is starting answers within moments, and the node's readiness waits for it.
const WHILE_STARTING: Duration = Duration::from_millis(10);

pub type CriResult<T> = Result<T, tonic::Status>;

/// The labels that other tools look for on Kubernetes' sandboxes and containers, and Troupe's own marks.
pub mod label {
    pub const POD_UID: &str = "io.kubernetes.pod.uid";
    pub const POD_NAME: &str = "io.kubernetes.pod.name";
    pub const POD_NAMESPACE: &str = "io.kubernetes.pod.namespace";
    pub const CONTAINER_NAME: &str = "io.kubernetes.container.name";
    /// What lacks this belongs to someone else who uses the same runtime.
    pub const OURS: &str = "troupe.managed";
    /// The image as the pod spelled it. Nothing else is compared, so no upgrade can make a container look outdated.
    pub const IMAGE: &str = "troupe.image";
    /// How many runs in a row had ended early before this one. Kept here, back-off survives the kubelet.
    pub const STREAK: &str = "troupe.streak";
    /// How the container is to be stopped, for when the host shuts down and no control plane is left to ask.
    pub const TERMINATION: &str = "troupe.termination";
}

/// A way into a pod, which the runtime serves at a URL that works once.
pub enum Door {
    Exec(cri::ExecRequest),
    Attach(cri::AttachRequest),
    PortForward(cri::PortForwardRequest),
}

/// Stopping or removing what is already gone succeeds. A call that gets no answer in time fails as `Aborted`.
#[tonic::async_trait]
pub trait ContainerRuntime: Send + Sync {
    async fn version(&self) -> CriResult<cri::VersionResponse>;
    async fn conditions(&self) -> CriResult<Vec<cri::RuntimeCondition>>;

    /// The sandboxes of one pod, or all of ours.
    async fn sandboxes(&self, pod: Option<&str>) -> CriResult<Vec<cri::PodSandbox>>;
    async fn sandbox_status(&self, id: &str) -> CriResult<cri::PodSandboxStatus>;
    async fn run_sandbox(&self, config: cri::PodSandboxConfig, handler: String) -> CriResult<()>;
    async fn stop_sandbox(&self, id: &str) -> CriResult<()>;
    /// Also removes its containers.
    async fn remove_sandbox(&self, id: &str) -> CriResult<()>;

    /// The containers of one pod, or everyone's.
    async fn containers(&self, pod: Option<&str>) -> CriResult<Vec<cri::Container>>;
    async fn container_status(&self, id: &str) -> CriResult<cri::ContainerStatus>;
    async fn create_container(&self, request: cri::CreateContainerRequest) -> CriResult<String>;
    async fn start_container(&self, id: &str) -> CriResult<()>;
    async fn stop_container(&self, id: &str, grace: Duration) -> CriResult<()>;
    async fn remove_container(&self, id: &str) -> CriResult<()>;
    async fn resize_container(&self, id: &str, resources: cri::LinuxContainerResources) -> CriResult<()>;
    async fn reopen_log(&self, id: &str) -> CriResult<()>;
    /// A command that outlasts `limit` fails as `DeadlineExceeded`.
    async fn execute(&self, id: &str, command: Vec<String>, limit: Duration) -> CriResult<cri::ExecSyncResponse>;
    async fn open(&self, door: Door) -> CriResult<String>;
    async fn stats(&self) -> CriResult<Vec<cri::ContainerStats>>;

    async fn image(&self, name: &str) -> CriResult<Option<cri::Image>>;
    async fn images(&self) -> CriResult<Vec<cri::Image>>;
    async fn pull(&self, name: &str, login: Option<cri::AuthConfig>) -> CriResult<()>;
    async fn remove_image(&self, id: &str) -> CriResult<()>;
}

/// Gives a runtime that is starting up to `timeout` to do so.
pub async fn answering(runtime: &dyn ContainerRuntime, timeout: Duration) -> CriResult<cri::VersionResponse> {
    let began = tokio::time::Instant::now();
    loop {
        match runtime.version().await {
            Err(_) if began.elapsed() < timeout => tokio::time::sleep(WHILE_STARTING + began.elapsed() / 32).await,
            answer => return answer,
        }
    }
}

/// `None` for what the runtime does not have, which is not the same as a failure to ask.
pub fn found<T>(reply: CriResult<T>) -> CriResult<Option<T>> {
    match reply {
        Err(status) if status.code() == tonic::Code::NotFound => Ok(None),
        reply => reply.map(Some),
    }
}

pub fn image_spec(name: &str) -> Option<cri::ImageSpec> {
    Some(cri::ImageSpec { image: name.into(), ..Default::default() })
}
