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

pub type Reply<T> = Result<T, tonic::Status>;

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
pub trait Runtime: Send + Sync {
    async fn version(&self) -> Reply<cri::VersionResponse>;
    async fn conditions(&self) -> Reply<Vec<cri::RuntimeCondition>>;

    /// The sandboxes of one pod, or all of ours.
    async fn sandboxes(&self, pod: Option<&str>) -> Reply<Vec<cri::PodSandbox>>;
    async fn sandbox_status(&self, id: &str) -> Reply<cri::PodSandboxStatus>;
    async fn run_sandbox(&self, config: cri::PodSandboxConfig, handler: String) -> Reply<()>;
    async fn stop_sandbox(&self, id: &str) -> Reply<()>;
    /// Also removes its containers.
    async fn remove_sandbox(&self, id: &str) -> Reply<()>;

    /// The containers of one pod, or everyone's.
    async fn containers(&self, pod: Option<&str>) -> Reply<Vec<cri::Container>>;
    async fn container_status(&self, id: &str) -> Reply<cri::ContainerStatus>;
    async fn create_container(&self, request: cri::CreateContainerRequest) -> Reply<String>;
    async fn start_container(&self, id: &str) -> Reply<()>;
    async fn stop_container(&self, id: &str, grace: Duration) -> Reply<()>;
    async fn remove_container(&self, id: &str) -> Reply<()>;
    async fn resize_container(&self, id: &str, resources: cri::LinuxContainerResources) -> Reply<()>;
    async fn reopen_log(&self, id: &str) -> Reply<()>;
    /// A command that outlasts `limit` fails as `DeadlineExceeded`.
    async fn execute(&self, id: &str, command: Vec<String>, limit: Duration) -> Reply<cri::ExecSyncResponse>;
    async fn open(&self, door: Door) -> Reply<String>;
    async fn stats(&self) -> Reply<Vec<cri::ContainerStats>>;

    async fn image(&self, name: &str) -> Reply<Option<cri::Image>>;
    async fn images(&self) -> Reply<Vec<cri::Image>>;
    async fn pull(&self, name: &str, login: Option<cri::AuthConfig>) -> Reply<()>;
    async fn remove_image(&self, id: &str) -> Reply<()>;
}

/// Gives a runtime that is starting up to `patience` to do so.
pub async fn answering(runtime: &dyn Runtime, patience: Duration) -> Reply<cri::VersionResponse> {
    let began = tokio::time::Instant::now();
    loop {
        match runtime.version().await {
            Err(_) if began.elapsed() < patience => tokio::time::sleep(WHILE_STARTING + began.elapsed() / 32).await,
            answer => return answer,
        }
    }
}

/// `None` for what the runtime does not have, which is not the same as a failure to ask.
pub fn found<T>(reply: Reply<T>) -> Reply<Option<T>> {
    match reply {
        Err(status) if status.code() == tonic::Code::NotFound => Ok(None),
        reply => reply.map(Some),
    }
}

pub fn image_spec(name: &str) -> Option<cri::ImageSpec> {
    Some(cri::ImageSpec { image: name.into(), ..Default::default() })
}
