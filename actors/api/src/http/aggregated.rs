//! Passes an authorized request on to the backend of its APIService.

use std::sync::Arc;
use std::time::Duration;

use http::header::LOCATION;
use troupe_model::{Status, User};

use super::caller::Caller;
use super::route::Target;
use super::{Request, Response, respond, tunnel};
use crate::api::Api;
use crate::backends::{ApiService, Backend, identity};
use crate::limits::Lane;

/// For the head of an answer. Its body may be a watch, and last.
const TIMEOUT: Duration = Duration::from_secs(60);

/// The backend that serves `target`, or `None` if it is served here.
pub async fn backend(api: &Api, target: &Target) -> Result<Option<Backend>, Status> {
    let group = &target.key.resource.group;
    api.decide(|cluster| ApiService::find(cluster, group, &target.version).map(ApiService::available).transpose()).await
}

pub async fn proxy(
    api: &Api,
    caller: &Caller,
    user: &User,
    backend: &Backend,
    mut request: Request,
) -> Result<Response, Status> {
    // A backend that hangs must not use up the places of the cluster's own reads and writes.
    let place = Arc::new(api.lanes.enter(Lane::Stream)?);
    let client = api.backends.client(&api.runtime.cache.snapshot().await, backend)?;
    identity::assert(request.headers_mut(), user)?;
    let url = format!("{}{}", client.origin, request.uri().path_and_query().map_or("", |it| it.as_str()));
    let forwarded = tunnel::forward(api, caller, &client.http, url, request, place.clone());
    let late = |_| Status::new(504, "Timeout", format_args!("{} did not answer in time", backend.api_version()));
    let response = tokio::time::timeout(TIMEOUT, forwarded).await.map_err(late)??;
    if response.status().is_redirection() && response.headers().contains_key(LOCATION) {
        // The client would follow it, and take its credentials along.
        return Err(Status::new(
            502,
            "BadGateway",
            "the backend attempted to redirect this request, which is not permitted",
        ));
    }
    Ok(respond::holding(response, place))
}
