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

use super::{ContainerRuntime, CriResult, Door, cri, found, image_spec, label};
use crate::metrics::METRICS;

const READ_TIMEOUT: Duration = Duration::from_secs(30);
const CHANGE_TIMEOUT: Duration = Duration::from_secs(240);
const PULL_TIMEOUT: Duration = Duration::from_secs(2 * 3600);
const MAX_REPLY_BYTES: usize = 16 << 20;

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
    pub async fn has_strict_groups(&self) -> CriResult<bool> {
        let reply = within("status", READ_TIMEOUT, self.pods().status(cri::StatusRequest::default())).await?;
        Ok(reply.features.is_some_and(|features| features.supplemental_groups_policy))
    }

    /// Only containerd tells, and only it needs to be asked to label containers.
    pub async fn ignores_selinux(&self) -> CriResult<bool> {
        let configuration = self.details().await?.remove("config").unwrap_or_default();
        Ok(serde_json::from_str(&configuration).is_ok_and(|it: serde_json::Value| it["enableSelinux"] == false))
    }

    fn pods(&self) -> RuntimeServiceClient<Channel> {
        RuntimeServiceClient::new(self.0.clone()).max_decoding_message_size(MAX_REPLY_BYTES)
    }

    fn store(&self) -> ImageServiceClient<Channel> {
        ImageServiceClient::new(self.0.clone()).max_decoding_message_size(MAX_REPLY_BYTES)
    }

    pub(super) async fn runtime_config(&self) -> CriResult<cri::RuntimeConfigResponse> {
        within("runtime_config", READ_TIMEOUT, self.pods().runtime_config(cri::RuntimeConfigRequest::default())).await
    }

    /// What the runtime says of itself, in a form of its own.
    pub(super) async fn details(&self) -> CriResult<HashMap<String, String>> {
        Ok(within("status", READ_TIMEOUT, self.pods().status(cri::StatusRequest { verbose: true })).await?.info)
    }

    /// Whether the container or sandbox `id` has ended, and its labels. Asking for the status of the wrong kind would
    /// put an error in containerd's log.
    pub async fn look_up(&self, id: &str) -> CriResult<Option<(bool, HashMap<String, String>)>> {
        let filter = Some(cri::ContainerFilter { id: id.into(), ..Default::default() });
        let mut listed =
            within("list_containers", READ_TIMEOUT, self.pods().list_containers(cri::ListContainersRequest { filter }))
                .await?;
        if let Some(container) = listed.containers.pop() {
            return Ok(Some((container.state() == cri::ContainerState::ContainerExited, container.labels)));
        }
        let filter = Some(cri::PodSandboxFilter { id: id.into(), ..Default::default() });
        let mut listed = within(
            "list_podsandbox",
            READ_TIMEOUT,
            self.pods().list_pod_sandbox(cri::ListPodSandboxRequest { filter }),
        )
        .await?;
        Ok(listed.items.pop().map(|it| (it.state() == cri::PodSandboxState::SandboxNotready, it.labels)))
    }
}

async fn within<T>(
    operation: &'static str,
    limit: Duration,
    call: impl Future<Output = CriResult<Response<T>>>,
) -> CriResult<T> {
    let late = |_| Status::aborted(format!("the container runtime did not answer in {} s", limit.as_secs()));
    let call = async { tokio::time::timeout(limit, call).await.map_err(late)?.map(Response::into_inner) };
    METRICS.time_runtime_call(operation, call).await
}

/// For a call that has nothing left to do if its subject is gone.
async fn undo<T>(
    operation: &'static str,
    limit: Duration,
    call: impl Future<Output = CriResult<Response<T>>>,
) -> CriResult<()> {
    found(within(operation, limit, call).await).map(drop)
}

fn whole_seconds(duration: Duration) -> i64 {
    duration.as_secs_f64().ceil().min(i32::MAX.into()) as i64
}

fn selecting(name: &str, value: &str) -> HashMap<String, String> {
    [(name.into(), value.into())].into()
}

#[tonic::async_trait]
impl ContainerRuntime for Containerd {
    async fn version(&self) -> CriResult<cri::VersionResponse> {
        within("version", READ_TIMEOUT, self.pods().version(cri::VersionRequest::default())).await
    }

    async fn conditions(&self) -> CriResult<Vec<cri::RuntimeCondition>> {
        let reply = within("status", READ_TIMEOUT, self.pods().status(cri::StatusRequest::default())).await?;
        Ok(reply.status.unwrap_or_default().conditions)
    }

    async fn sandboxes(&self, pod: Option<&str>) -> CriResult<Vec<cri::PodSandbox>> {
        let label_selector = pod.map_or_else(|| selecting(label::OURS, "true"), |uid| selecting(label::POD_UID, uid));
        let filter = Some(cri::PodSandboxFilter { label_selector, ..Default::default() });
        Ok(within("list_podsandbox", READ_TIMEOUT, self.pods().list_pod_sandbox(cri::ListPodSandboxRequest { filter }))
            .await?
            .items)
    }

    async fn sandbox_status(&self, id: &str) -> CriResult<cri::PodSandboxStatus> {
        let request = cri::PodSandboxStatusRequest { pod_sandbox_id: id.into(), verbose: false };
        Ok(within("podsandbox_status", READ_TIMEOUT, self.pods().pod_sandbox_status(request))
            .await?
            .status
            .unwrap_or_default())
    }

    async fn run_sandbox(&self, config: cri::PodSandboxConfig, runtime_handler: String) -> CriResult<()> {
        let request = cri::RunPodSandboxRequest { config: Some(config), runtime_handler };
        within("run_podsandbox", CHANGE_TIMEOUT, self.pods().run_pod_sandbox(request)).await.map(drop)
    }

    async fn stop_sandbox(&self, id: &str) -> CriResult<()> {
        undo(
            "stop_podsandbox",
            CHANGE_TIMEOUT,
            self.pods().stop_pod_sandbox(cri::StopPodSandboxRequest { pod_sandbox_id: id.into() }),
        )
        .await
    }

    async fn remove_sandbox(&self, id: &str) -> CriResult<()> {
        let request = cri::RemovePodSandboxRequest { pod_sandbox_id: id.into() };
        undo("remove_podsandbox", CHANGE_TIMEOUT, self.pods().remove_pod_sandbox(request)).await
    }

    async fn containers(&self, pod: Option<&str>) -> CriResult<Vec<cri::Container>> {
        let filter = pod.map(|uid| selecting(label::POD_UID, uid));
        let filter = filter.map(|label_selector| cri::ContainerFilter { label_selector, ..Default::default() });
        Ok(within("list_containers", READ_TIMEOUT, self.pods().list_containers(cri::ListContainersRequest { filter }))
            .await?
            .containers)
    }

    async fn container_status(&self, id: &str) -> CriResult<cri::ContainerStatus> {
        let request = cri::ContainerStatusRequest { container_id: id.into(), verbose: false };
        Ok(within("container_status", READ_TIMEOUT, self.pods().container_status(request))
            .await?
            .status
            .unwrap_or_default())
    }

    async fn create_container(&self, request: cri::CreateContainerRequest) -> CriResult<String> {
        Ok(within("create_container", CHANGE_TIMEOUT, self.pods().create_container(request)).await?.container_id)
    }

    async fn start_container(&self, id: &str) -> CriResult<()> {
        let request = cri::StartContainerRequest { container_id: id.into() };
        within("start_container", CHANGE_TIMEOUT, self.pods().start_container(request)).await.map(drop)
    }

    async fn stop_container(&self, id: &str, grace: Duration) -> CriResult<()> {
        let request = cri::StopContainerRequest { container_id: id.into(), timeout: whole_seconds(grace) };
        undo("stop_container", grace.saturating_add(CHANGE_TIMEOUT), self.pods().stop_container(request)).await
    }

    async fn remove_container(&self, id: &str) -> CriResult<()> {
        undo(
            "remove_container",
            CHANGE_TIMEOUT,
            self.pods().remove_container(cri::RemoveContainerRequest { container_id: id.into() }),
        )
        .await
    }

    async fn resize_container(&self, id: &str, resources: cri::LinuxContainerResources) -> CriResult<()> {
        let container_id = id.into();
        let linux = Some(resources);
        let request = cri::UpdateContainerResourcesRequest { container_id, linux, ..Default::default() };
        within("update_container", CHANGE_TIMEOUT, self.pods().update_container_resources(request)).await.map(drop)
    }

    async fn reopen_log(&self, id: &str) -> CriResult<()> {
        let request = cri::ReopenContainerLogRequest { container_id: id.into() };
        within("reopen_container_log", READ_TIMEOUT, self.pods().reopen_container_log(request)).await.map(drop)
    }

    async fn execute(&self, id: &str, cmd: Vec<String>, limit: Duration) -> CriResult<cri::ExecSyncResponse> {
        let request = cri::ExecSyncRequest { container_id: id.into(), cmd, timeout: whole_seconds(limit).max(1) };
        within("exec_sync", limit.saturating_add(READ_TIMEOUT), self.pods().exec_sync(request)).await
    }

    async fn open(&self, door: Door) -> CriResult<String> {
        Ok(match door {
            Door::Exec(request) => within("exec", READ_TIMEOUT, self.pods().exec(request)).await?.url,
            Door::Attach(request) => within("attach", READ_TIMEOUT, self.pods().attach(request)).await?.url,
            Door::PortForward(request) => {
                within("port_forward", READ_TIMEOUT, self.pods().port_forward(request)).await?.url
            }
        })
    }

    async fn stats(&self) -> CriResult<Vec<cri::ContainerStats>> {
        Ok(within(
            "list_container_stats",
            READ_TIMEOUT,
            self.pods().list_container_stats(cri::ListContainerStatsRequest::default()),
        )
        .await?
        .stats)
    }

    async fn image(&self, name: &str) -> CriResult<Option<cri::Image>> {
        let request = cri::ImageStatusRequest { image: image_spec(name), verbose: false };
        Ok(within("image_status", READ_TIMEOUT, self.store().image_status(request)).await?.image)
    }

    async fn images(&self) -> CriResult<Vec<cri::Image>> {
        Ok(within("list_images", READ_TIMEOUT, self.store().list_images(cri::ListImagesRequest::default()))
            .await?
            .images)
    }

    async fn pull(&self, name: &str, auth: Option<cri::AuthConfig>) -> CriResult<()> {
        let request = cri::PullImageRequest { image: image_spec(name), auth, sandbox_config: None };
        within("pull_image", PULL_TIMEOUT, self.store().pull_image(request)).await.map(drop)
    }

    async fn remove_image(&self, id: &str) -> CriResult<()> {
        undo(
            "remove_image",
            CHANGE_TIMEOUT,
            self.store().remove_image(cri::RemoveImageRequest { image: image_spec(id) }),
        )
        .await
    }
}
