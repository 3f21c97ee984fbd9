//! Calls to gRPC services so small that their messages are written out by hand.

use http::uri::PathAndQuery;
use prost::Message;
use tonic::client::Grpc;
use tonic::transport::Channel;
use tonic::{Request, Status, Streaming};
use tonic_prost::ProstCodec;

/// For a method that answers with a stream.
pub async fn follow<Q, A>(channel: Channel, method: &'static str, question: Q) -> Result<Streaming<A>, Status>
where
    Q: Message + 'static,
    A: Message + Default + 'static,
{
    let mut client = Grpc::new(channel);
    client.ready().await.map_err(|error| Status::unavailable(error.to_string()))?;
    let method = PathAndQuery::from_static(method);
    Ok(client.server_streaming(Request::new(question), method, ProstCodec::default()).await?.into_inner())
}

/// For a method that answers once, which on the wire is a stream of one.
pub async fn call<Q, A>(channel: Channel, method: &'static str, question: Q) -> Result<A, Status>
where
    Q: Message + 'static,
    A: Message + Default + 'static,
{
    follow(channel, method, question).await?.message().await?.ok_or_else(|| Status::internal("the answer was empty"))
}
