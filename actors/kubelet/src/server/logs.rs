//! Serves a container's log.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use futures::{SinkExt, StreamExt, TryStreamExt, stream};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ContainerStatus;
use tokio_tungstenite::tungstenite::Message;
use troupe_bus::websocket;
use troupe_model::{Object, Status, time};

use super::Pipe;
use super::relay::Fallible;
use super::streams::{self, Streams};
use super::{HttpResult, QueryPairs, Request, ServerContext, with_type};
use crate::host::Layout;
use crate::lifecycle::{bare_id, container_statuses};
use crate::logs::{LogOptions, LogReader};
use crate::pod::WorkerStatus;

const BINARY: &str = "binary.k8s.io";
const BASE64: &str = "base64.binary.k8s.io";

/// Sends the log as the answer's body, or over a WebSocket if the caller asks for one.
pub(super) fn serve(streams: &Streams, request: Request, reader: LogReader) -> HttpResult {
    if !websocket::is_asked_for(&request) {
        let chunks =
            stream::try_unfold(reader, async |mut reader| Ok(reader.next().await?.map(|it| (Frame::data(it), reader))));
        return Ok(with_type("text/plain", StreamBody::new(chunks).boxed_unsync()));
    }
    let protocol = websocket::offered(&request).find(|protocol| [BINARY, BASE64].contains(protocol));
    if protocol.is_none() && websocket::offered(&request).next().is_some() {
        return Err(Status::bad_request(format!("a log is served with the subprotocol {BINARY} or {BASE64}")));
    }
    let in_base64 = protocol == Some(BASE64);
    let headers = websocket::accept(&request, protocol)?;
    let permit = streams.admit(&request)?;
    Ok(streams::switch(request, permit, headers, move |caller| send(reader, caller, in_base64)))
}

async fn send(mut reader: LogReader, caller: Pipe, in_base64: bool) -> Fallible<()> {
    let (mut to_caller, from_caller) = websocket::open(caller).await.split();
    let outward = async {
        // Clients take an empty first message as the sign that the log is open.
        let mut next = Some(Bytes::new());
        while let Some(chunk) = next {
            to_caller
                .send(if in_base64 { Message::text(STANDARD.encode(chunk)) } else { Message::binary(chunk) })
                .await?;
            next = reader.next().await?;
        }
        Ok(websocket::say_goodbye(&mut to_caller).await?)
    };
    tokio::select! {
        // Reading answers pings, and notices a caller that has gone while the container is silent.
        ended = from_caller.try_for_each(|_| futures::future::ok(())) => Ok(ended?),
        ended = outward => ended,
    }
}

pub(super) async fn open(
    backend: &Arc<ServerContext>,
    pod: &Object,
    worker_status: &WorkerStatus,
    container: &str,
    query: &QueryPairs,
) -> Result<LogReader, Status> {
    let ago = |seconds: u32| time::after(Timestamp::now(), -i64::from(seconds));
    let options = LogOptions {
        tail: query.parsed("tailLines")?,
        since: query.parsed("sinceTime")?.or(query.parsed("sinceSeconds")?.map(ago)),
        timestamps: query.flag("timestamps"),
        limit: query.parsed("limitBytes")?,
    };
    let status =
        worker_status.status.as_deref().and_then(|status| container_statuses(status).find(|it| it.name == container));
    let id = choose(status, &pod.key.name, container, query.flag("previous"))?.to_owned();
    let lost = || Status::bad_request(format!("unable to retrieve container logs for containerd://{id}"));
    let instance =
        worker_status.observed.instances_of(container).find(|instance| instance.id == id).ok_or_else(lost)?;
    let path = backend.host.layout.logs(pod).join(Layout::log_name(container, instance.attempt));
    let mut reader = LogReader::open(path, options).await.map_err(|_| lost())?;
    if query.flag("follow") {
        let backend = backend.clone();
        let uid = pod.meta.uid.clone();
        let is_live = move || {
            backend
                .workers
                .status_of(&uid)
                .is_some_and(|worker_status| worker_status.observed.running().any(|instance| instance.id == id))
        };
        reader.follow(is_live);
    }
    Ok(reader)
}

/// The id of the instance whose log is meant.
fn choose<'a>(status: Option<&'a ContainerStatus>, pod: &str, name: &str, previous: bool) -> Result<&'a str, Status> {
    let refuse = |why: &str| Status::bad_request(format!("container {name:?} in pod {pod:?} {why}"));
    let status = status.ok_or_else(|| refuse("is not available"))?;
    let last = status.last_state.as_ref().and_then(|state| state.terminated.as_ref()?.container_id.as_deref());
    let id = match status.state.as_ref().and_then(|state| state.waiting.as_ref()) {
        _ if previous => last.ok_or_else(|| {
            Status::bad_request(format!("previous terminated container {name:?} in pod {pod:?} not found"))
        }),
        None => status.container_id.as_deref().ok_or_else(|| refuse("is terminated")),
        Some(waiting) => last.ok_or_else(|| match waiting.reason.as_deref().unwrap_or_default() {
            "ErrImagePull" => refuse("is waiting to start: image can't be pulled"),
            "ImagePullBackOff" => refuse("is waiting to start: trying and failing to pull image"),
            reason => refuse(&format!("is waiting to start: {reason}")),
        }),
    };
    id.map(|id| bare_id(Some(id)))
}
