//! CRI over a Unix socket, with a time limit on every call.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use cri::image_service_client::ImageServiceClient;
use cri::runtime_service_client::RuntimeServiceClient;
use hyper_util::rt::TokioIo;
use tokio::net::UnixStream;
use tonic::transport::{Channel, Endpoint};
use tonic::{Response, Status};

use super::{Door, Reply, Runtime, cri, found, image_spec, label};

const TO_READ: Duration = Duration::from_secs(30);
const TO_CHANGE: Duration = Duration::from_secs(240);
const TO_PULL: Duration = Duration::from_secs(2 * 3600);
const LARGEST_REPLY: usize = 16 << 20;

/// A gRPC channel that connects when it is first used, and again after each loss.
pub fn connect(socket: &Path) -> Channel {
    let socket = socket.to_owned();
    Endpoint::from_static("http://localhost").connect_with_connector_lazy(tower::service_fn(move |_| {
        let socket = socket.clone();
        async move { UnixStream::connect(socket).await.map(TokioIo::new) }
    }))
}

pub struct Containerd(pub Channel);

impl Containerd {
    fn pods(&self) -> RuntimeServiceClient<Channel> {
        RuntimeServiceClient::new(self.0.clone()).max_decoding_message_size(LARGEST_REPLY)
    }

    fn store(&self) -> ImageServiceClient<Channel> {
        ImageServiceClient::new(self.0.clone()).max_decoding_message_size(LARGEST_REPLY)
    }

    pub(super) async fn runtime_config(&self) -> Reply<cri::RuntimeConfigResponse> {
        within(TO_READ, self.pods().runtime_config(cri::RuntimeConfigRequest::default())).await
    }

    /// What the runtime says of itself, in a form of its own.
    pub(super) async fn details(&self) -> Reply<HashMap<String, String>> {
        Ok(within(TO_READ, self.pods().status(cri::StatusRequest { verbose: true })).await?.info)
    }

    /// Whether the container or sandbox `id` has ended, and its labels. Asking for the status of the wrong kind would
    /// put an error in containerd's log.
    pub async fn look_up(&self, id: &str) -> Reply<Option<(bool, HashMap<String, String>)>> {
        let filter = Some(cri::ContainerFilter { id: id.into(), ..Default::default() });
        let mut listed = within(TO_READ, self.pods().list_containers(cri::ListContainersRequest { filter })).await?;
        if let Some(container) = listed.containers.pop() {
            return Ok(Some((container.state() == cri::ContainerState::ContainerExited, container.labels)));
        }
        let filter = Some(cri::PodSandboxFilter { id: id.into(), ..Default::default() });
        let mut listed = within(TO_READ, self.pods().list_pod_sandbox(cri::ListPodSandboxRequest { filter })).await?;
        Ok(listed.items.pop().map(|it| (it.state() == cri::PodSandboxState::SandboxNotready, it.labels)))
    }
}

async fn within<T>(limit: Duration, call: impl Future<Output = Reply<Response<T>>>) -> Reply<T> {
    let late = |_| Status::aborted(format!("the container runtime did not answer in {} s", limit.as_secs()));
    tokio::time::timeout(limit, call).await.map_err(late)?.map(Response::into_inner)
}

/// For a call that has nothing left to do if its subject is gone.
async fn undo<T>(limit: Duration, call: impl Future<Output = Reply<Response<T>>>) -> Reply<()> {
    found(within(limit, call).await).map(drop)
}

fn whole_seconds(duration: Duration) -> i64 {
    duration.as_secs_f64().ceil().min(i32::MAX.into()) as i64
}

fn selecting(name: &str, value: &str) -> HashMap<String, String> {
    [(name.into(), value.into())].into()
}

#[tonic::async_trait]
impl Runtime for Containerd {
    async fn version(&self) -> Reply<cri::VersionResponse> {
        within(TO_READ, self.pods().version(cri::VersionRequest::default())).await
    }

    async fn conditions(&self) -> Reply<Vec<cri::RuntimeCondition>> {
        let reply = within(TO_READ, self.pods().status(cri::StatusRequest::default())).await?;
        Ok(reply.status.unwrap_or_default().conditions)
    }

    async fn sandboxes(&self, pod: Option<&str>) -> Reply<Vec<cri::PodSandbox>> {
        let label_selector = pod.map_or_else(|| selecting(label::OURS, "true"), |uid| selecting(label::POD_UID, uid));
        let filter = Some(cri::PodSandboxFilter { label_selector, ..Default::default() });
        Ok(within(TO_READ, self.pods().list_pod_sandbox(cri::ListPodSandboxRequest { filter })).await?.items)
    }

    async fn sandbox_status(&self, id: &str) -> Reply<cri::PodSandboxStatus> {
        let request = cri::PodSandboxStatusRequest { pod_sandbox_id: id.into(), verbose: false };
        Ok(within(TO_READ, self.pods().pod_sandbox_status(request)).await?.status.unwrap_or_default())
    }

    async fn run_sandbox(&self, config: cri::PodSandboxConfig, runtime_handler: String) -> Reply<()> {
        let request = cri::RunPodSandboxRequest { config: Some(config), runtime_handler };
        within(TO_CHANGE, self.pods().run_pod_sandbox(request)).await.map(drop)
    }

    async fn stop_sandbox(&self, id: &str) -> Reply<()> {
        undo(TO_CHANGE, self.pods().stop_pod_sandbox(cri::StopPodSandboxRequest { pod_sandbox_id: id.into() })).await
    }

    async fn remove_sandbox(&self, id: &str) -> Reply<()> {
        let request = cri::RemovePodSandboxRequest { pod_sandbox_id: id.into() };
        undo(TO_CHANGE, self.pods().remove_pod_sandbox(request)).await
    }

    async fn containers(&self, pod: Option<&str>) -> Reply<Vec<cri::Container>> {
        let filter = pod.map(|uid| selecting(label::POD_UID, uid));
        let filter = filter.map(|label_selector| cri::ContainerFilter { label_selector, ..Default::default() });
        Ok(within(TO_READ, self.pods().list_containers(cri::ListContainersRequest { filter })).await?.containers)
    }

    async fn container_status(&self, id: &str) -> Reply<cri::ContainerStatus> {
        let request = cri::ContainerStatusRequest { container_id: id.into(), verbose: false };
        Ok(within(TO_READ, self.pods().container_status(request)).await?.status.unwrap_or_default())
    }

    async fn create_container(&self, request: cri::CreateContainerRequest) -> Reply<String> {
        Ok(within(TO_CHANGE, self.pods().create_container(request)).await?.container_id)
    }

    async fn start_container(&self, id: &str) -> Reply<()> {
        let request = cri::StartContainerRequest { container_id: id.into() };
        within(TO_CHANGE, self.pods().start_container(request)).await.map(drop)
    }

    async fn stop_container(&self, id: &str, grace: Duration) -> Reply<()> {
        let request = cri::StopContainerRequest { container_id: id.into(), timeout: whole_seconds(grace) };
        undo(grace.saturating_add(TO_CHANGE), self.pods().stop_container(request)).await
    }

    async fn remove_container(&self, id: &str) -> Reply<()> {
        undo(TO_CHANGE, self.pods().remove_container(cri::RemoveContainerRequest { container_id: id.into() })).await
    }

    async fn resize_container(&self, id: &str, resources: cri::LinuxContainerResources) -> Reply<()> {
        let (container_id, linux) = (id.into(), Some(resources));
        let request = cri::UpdateContainerResourcesRequest { container_id, linux, ..Default::default() };
        within(TO_CHANGE, self.pods().update_container_resources(request)).await.map(drop)
    }

    async fn reopen_log(&self, id: &str) -> Reply<()> {
        let request = cri::ReopenContainerLogRequest { container_id: id.into() };
        within(TO_READ, self.pods().reopen_container_log(request)).await.map(drop)
    }

    async fn execute(&self, id: &str, cmd: Vec<String>, limit: Duration) -> Reply<cri::ExecSyncResponse> {
        let request = cri::ExecSyncRequest { container_id: id.into(), cmd, timeout: whole_seconds(limit).max(1) };
        within(limit.saturating_add(TO_READ), self.pods().exec_sync(request)).await
    }

    async fn open(&self, door: Door) -> Reply<String> {
        Ok(match door {
            Door::Exec(request) => within(TO_READ, self.pods().exec(request)).await?.url,
            Door::Attach(request) => within(TO_READ, self.pods().attach(request)).await?.url,
            Door::PortForward(request) => within(TO_READ, self.pods().port_forward(request)).await?.url,
        })
    }

    async fn stats(&self) -> Reply<Vec<cri::ContainerStats>> {
        Ok(within(TO_READ, self.pods().list_container_stats(cri::ListContainerStatsRequest::default())).await?.stats)
    }

    async fn image(&self, name: &str) -> Reply<Option<cri::Image>> {
        let request = cri::ImageStatusRequest { image: image_spec(name), verbose: false };
        Ok(within(TO_READ, self.store().image_status(request)).await?.image)
    }

    async fn images(&self) -> Reply<Vec<cri::Image>> {
        Ok(within(TO_READ, self.store().list_images(cri::ListImagesRequest::default())).await?.images)
    }

    async fn pull(&self, name: &str, auth: Option<cri::AuthConfig>) -> Reply<()> {
        let request = cri::PullImageRequest { image: image_spec(name), auth, sandbox_config: None };
        within(TO_PULL, self.store().pull_image(request)).await.map(drop)
    }

    async fn remove_image(&self, id: &str) -> Reply<()> {
        undo(TO_CHANGE, self.store().remove_image(cri::RemoveImageRequest { image: image_spec(id) })).await
    }
}
