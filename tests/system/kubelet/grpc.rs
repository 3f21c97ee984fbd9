//! Just enough gRPC for the tests' plugins. Fields are named by number, so nothing is shared with the kubelet's own types.

use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use futures::stream::{self, BoxStream, StreamExt};
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, UnixListener, UnixStream};
use tokio::runtime::{Builder, Runtime};

use crate::harness::block_on;

/// A protobuf message, as its bytes.
#[derive(Clone, Default)]
pub struct Message(Vec<u8>);

/// The messages that answer a call, or why it failed.
pub type Answer = Result<BoxStream<'static, Message>, String>;

pub fn one(message: Message) -> Answer {
    Ok(stream::iter([message]).boxed())
}

impl Message {
    pub fn number(mut self, field: u8, value: u8) -> Self {
        self.0.extend([field << 3, value]);
        self
    }

    pub fn with(mut self, field: u8, value: impl AsRef<[u8]>) -> Self {
        let value = value.as_ref();
        // A length may be written in more bytes than it needs.
        self.0.extend([field << 3 | 2, value.len() as u8 | 0x80, (value.len() >> 7) as u8]);
        self.0.extend(value);
        self
    }

    pub fn entry(self, field: u8, key: &str, value: &str) -> Self {
        self.with(field, Self::default().with(1, key).with(2, value))
    }

    /// Each value of `field`. A number comes as its digits.
    pub fn all(&self, field: u8) -> Vec<Self> {
        let mut rest = &self.0[..];
        let mut found = Vec::new();
        while let [key, after @ ..] = rest {
            let (digits, after) = after.split_at(after.iter().position(|byte| *byte < 0x80).unwrap() + 1);
            let number = digits.iter().rev().fold(0, |number, byte| number << 7 | usize::from(byte & 0x7f));
            let (value, after) = after.split_at(if key & 7 == 2 { number } else { 0 });
            let value = if key & 7 == 2 { value.to_vec() } else { number.to_string().into_bytes() };
            found.extend((key >> 3 == field).then_some(Self(value)));
            rest = after;
        }
        found
    }

    pub fn part(&self, field: u8) -> Self {
        self.all(field).pop().unwrap_or_default()
    }

    pub fn text(&self, field: u8) -> String {
        String::from_utf8(self.part(field).0).unwrap()
    }

    /// What the map `field` has for `key`.
    pub fn lookup(&self, field: u8, key: &str) -> String {
        self.all(field).iter().find(|entry| entry.text(1) == key).map(|entry| entry.text(2)).unwrap_or_default()
    }

    pub fn framed(&self) -> Bytes {
        [&[0][..], &(self.0.len() as u32).to_be_bytes(), &self.0].concat().into()
    }
}

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// Serves until it is dropped.
pub struct Server(#[expect(dead_code, reason = "dropping it ends its connections")] Runtime);

/// Answers calls by their method, at the path of a socket or at `IP:PORT`.
pub fn serve(address: &str, answer: impl Fn(&str, Message) -> Answer + Send + Sync + 'static) -> Server {
    let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    let answer = Arc::new(answer);
    if address.starts_with('/') {
        let listener = runtime.block_on(async { UnixListener::bind(address) }).unwrap();
        runtime.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(converse(stream, answer.clone()));
            }
        });
    } else {
        let listener = runtime.block_on(TcpListener::bind(address)).unwrap();
        runtime.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(converse(stream, answer.clone()));
            }
        });
    }
    Server(runtime)
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    answer: Arc<impl Fn(&str, Message) -> Answer + Send + Sync + 'static>,
) {
    let service = hyper::service::service_fn(move |request: Request<Incoming>| {
        let answer = answer.clone();
        async move {
            let (head, body) = request.into_parts();
            let question = Message(body.collect().await?.to_bytes()[5..].to_vec());
            let (messages, code, why) = match answer(head.uri.path(), question) {
                Ok(messages) => (messages, "0", String::new()),
                Err(why) => (stream::empty().boxed(), "13", why),
            };
            let trailers = [("grpc-status", code), ("grpc-message", why.as_str())];
            let trailers =
                HeaderMap::from_iter(trailers.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())));
            let frames =
                messages.map(|message| Frame::data(message.framed())).chain(stream::iter([Frame::trailers(trailers)]));
            let body = StreamBody::new(frames.map(Ok::<_, Infallible>));
            hyper::Result::Ok(Response::builder().header("content-type", "application/grpc").body(body).unwrap())
        }
    });
    // The kubelet may hang up at any moment.
    let _ = hyper::server::conn::http2::Builder::new(TokioExecutor::new())
        .serve_connection(TokioIo::new(stream), service)
        .await;
}

/// Makes one call, and gives its gRPC status code.
pub fn call(socket: &str, method: &str, question: &Message) -> String {
    block_on(async {
        let stream = TokioIo::new(UnixStream::connect(socket).await.unwrap());
        let (mut sender, connection) =
            hyper::client::conn::http2::handshake(TokioExecutor::new(), stream).await.unwrap();
        tokio::spawn(connection);
        let request = Request::post(format!("http://localhost{method}")).header("content-type", "application/grpc");
        let (head, body) =
            sender.send_request(request.body(Full::new(question.framed())).unwrap()).await.unwrap().into_parts();
        body.collect().await.unwrap().trailers().unwrap_or(&head.headers)["grpc-status"].to_str().unwrap().into()
    })
}
