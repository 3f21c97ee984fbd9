//! The body of a request that this actor receives.
//!
//! With HTTP/1.1, one that is left unread ends its connection. A client that is still sending then gets a reset in place
//! of its refusal. So the rest is read and thrown away, within bounds.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::header::EXPECT;
use http::{Request, Version};
use http_body_util::{BodyExt, Limited};
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio::runtime::Handle;
use troupe_pipeline::MAX_OBJECT_BYTES;

const DISCARD_TIMEOUT: Duration = Duration::from_secs(5);

pub struct RequestBody {
    /// Taken only when this is dropped.
    incoming: Option<Incoming>,
    must_be_read: bool,
}

impl RequestBody {
    pub fn wrap(request: Request<Incoming>) -> Request<Self> {
        // A client that waits to be asked for its body hears the refusal first.
        let must_be_read = request.version() < Version::HTTP_2 && !request.headers().contains_key(EXPECT);
        request.map(|incoming| Self { incoming: Some(incoming), must_be_read })
    }
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        self.incoming.as_mut().map_or(Poll::Ready(None), |incoming| Pin::new(incoming).poll_frame(context))
    }

    fn is_end_stream(&self) -> bool {
        self.incoming.as_ref().is_none_or(Incoming::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.incoming.as_ref().map(Incoming::size_hint).unwrap_or_default()
    }
}

impl Drop for RequestBody {
    fn drop(&mut self) {
        if let Some(rest) = self.incoming.take().filter(|rest| self.must_be_read && !rest.is_end_stream())
            && let Ok(runtime) = Handle::try_current()
        {
            runtime.spawn(tokio::time::timeout(DISCARD_TIMEOUT, discard(rest)));
        }
    }
}

async fn discard(rest: Incoming) {
    let mut rest = Limited::new(rest, MAX_OBJECT_BYTES);
    while let Some(Ok(_)) = rest.frame().await {}
}
