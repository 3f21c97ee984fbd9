//! What the proxy tells the dataplane. Both ends are always one build, so the messages may change freely.

use std::convert::Infallible;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use futures::stream::BoxStream;
use futures::{SinkExt, StreamExt};
use k8s_openapi::api::core::v1::{Secret, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use k8s_openapi::api::networking::v1::{Ingress, IngressClass};
use serde::{Deserialize, Serialize};
use tokio::net::UnixStream;
use tokio_util::codec::{Framed, LengthDelimitedCodec};
use troupe_bus::Client;
use troupe_model::object::Body;
use troupe_model::{Key, Resource, Revision, Snapshot, Typed};

use crate::ProxyContext;
use crate::catalog::ServiceName;
use crate::error::{Error, cannot};
use crate::ingress::{Certificates, KeyPair};

static WATCHED: [Resource; 5] =
    [Service::RESOURCE, EndpointSlice::RESOURCE, Ingress::RESOURCE, IngressClass::RESOURCE, Secret::RESOURCE];
const RETRY_CERTIFICATES: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
pub enum Update {
    Object(Key, Revision, Option<Body>),
    Certificate(ServiceName, Option<KeyPair>),
    /// The objects so far are a state that the cluster had.
    Whole,
}

pub type Updates = BoxStream<'static, Update>;
type Connection = Framed<UnixStream, LengthDelimitedCodec>;

/// They end when the proxy does.
pub fn updates(stream: UnixStream) -> Updates {
    let next = async |mut connection: Connection| {
        Some((rmp_serde::from_slice(&connection.next().await?.ok()?).ok()?, connection))
    };
    futures::stream::unfold(Framed::new(stream, LengthDelimitedCodec::new()), next).boxed()
}

/// Ends when the dataplane does.
pub async fn feed(ProxyContext { runtime, settings, .. }: ProxyContext, socket: PathBuf) -> Result<Infallible, Error> {
    let failed = || cannot("reach the process that serves DNS and Ingress");
    let stream = UnixStream::connect(socket).await.map_err(failed())?;
    let mut connection = Framed::new(stream, LengthDelimitedCodec::new());
    let mut follower = runtime.cache.follow(|resource| WATCHED.contains(resource));
    let mut certificates = Certificates::new(Client::for_node(&runtime, "ingress", &settings.node_name));
    let mut cluster = Snapshot::default();
    let mut is_first = true;
    loop {
        let mut updates = Vec::new();
        tokio::select! {
            changes = follower.next() => {
                certificates.note(&changes);
                let deltas = changes.deltas.into_iter().filter(|delta| !delta.key.is::<Secret>());
                updates.extend(deltas.map(|delta| match delta.after {
                    Some(object) => Update::Object(delta.key, object.revision, Some(object.body().clone())),
                    None => Update::Object(delta.key, delta.revision, None),
                }));
                cluster = changes.cluster;
            }
            () = tokio::time::sleep(RETRY_CERTIFICATES), if certificates.has_unread() => {}
            _ = connection.next() => return Err(failed()(io::ErrorKind::UnexpectedEof.into())),
        }
        // A new dataplane takes over at the first whole state, and must have the certificates by then.
        if !is_first && !updates.is_empty() {
            send(&mut connection, std::mem::take(&mut updates)).await.map_err(failed())?;
        }
        let read = certificates.read(&cluster).await;
        updates.extend(read.into_iter().map(|(secret, pair)| Update::Certificate(secret, pair)));
        if std::mem::take(&mut is_first) || !updates.is_empty() {
            send(&mut connection, updates).await.map_err(failed())?;
        }
    }
}

async fn send(connection: &mut Connection, updates: Vec<Update>) -> io::Result<()> {
    for update in updates.into_iter().chain([Update::Whole]) {
        connection.feed(bytes::Bytes::from(rmp_serde::to_vec(&update).map_err(io::Error::other)?)).await?;
    }
    SinkExt::<bytes::Bytes>::flush(connection).await
}
