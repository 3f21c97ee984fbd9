//! Request bodies. Decoded, one takes up to a hundred times its size, so only so many bytes are worked on at once.

use std::future::poll_fn;
use std::pin::Pin;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Body;
use tokio::sync::{Semaphore, SemaphorePermit};
use troupe_model::Status;

use crate::request_body::RequestBody;

const UPLOAD_TIMEOUT: Duration = Duration::from_secs(30);
/// From this size on, a write takes milliseconds.
const LARGE_BYTES: usize = 64 << 10;
/// A heartbeat is smaller, and waits for nothing.
const TINY_BYTES: usize = 4 << 10;
/// Of large bodies that are arriving or have arrived.
const MAX_HELD_BYTES: usize = 256 << 20;
/// Of large writes that are being worked on, and again of small ones.
const MAX_WORKING_BYTES: usize = 8 << 20;

pub struct Uploads {
    held: Semaphore,
    large: Semaphore,
    small: Semaphore,
}

impl Default for Uploads {
    fn default() -> Self {
        let [held, large, small] = [MAX_HELD_BYTES, MAX_WORKING_BYTES, MAX_WORKING_BYTES].map(Semaphore::new);
        Self { held, large, small }
    }
}

pub struct Upload<'a> {
    pub bytes: Bytes,
    _room: Vec<SemaphorePermit<'a>>,
}

impl Uploads {
    /// Room is taken as the bytes come, so announcing a large body and sending nothing holds none.
    pub async fn receive(&self, mut body: RequestBody, limit: usize) -> Result<Upload<'_>, Status> {
        let too_large = || Status::too_large(format_args!("limit is {limit}"));
        let mut bytes = Vec::with_capacity(LARGE_BYTES.min(body.size_hint().lower() as usize));
        let mut room = Vec::new();
        let gather = async {
            while let Some(frame) = body.frame().await {
                let frame =
                    frame.map_err(|error| Status::bad_request(format_args!("the body cannot be read: {error}")))?;
                let piece = frame.into_data().unwrap_or_default();
                if bytes.len() + piece.len() > limit {
                    return Err(too_large());
                }
                bytes.extend_from_slice(&piece);
                if bytes.len() > LARGE_BYTES * (room.len() + 1) {
                    let busy = |_| Status::too_many_requests("too many large requests are in hand, so try again later");
                    while room.len() < bytes.len() / LARGE_BYTES {
                        room.push(self.held.try_acquire_many(LARGE_BYTES as u32).map_err(busy)?);
                    }
                }
            }
            Ok(())
        };
        let late = |_| Status::new(408, "Timeout", format_args!("the body did not arrive within {UPLOAD_TIMEOUT:?}"));
        tokio::time::timeout(UPLOAD_TIMEOUT, gather).await.map_err(late)??;
        Ok(Upload { bytes: bytes.into(), _room: room })
    }

    /// Does the `work` of a write whose body and stored object have so many `bytes`, when there is room for it.
    ///
    /// It is pinned by the caller because it takes kilobytes, which this future would hold again for each move.
    pub async fn work<T>(&self, bytes: usize, mut work: Pin<&mut impl Future<Output = T>>) -> T {
        let pool = if bytes < LARGE_BYTES { &self.small } else { &self.large };
        let _room =
            if bytes < TINY_BYTES { None } else { pool.acquire_many(bytes.min(MAX_WORKING_BYTES) as u32).await.ok() };
        if bytes < LARGE_BYTES {
            return work.await;
        }
        // While it runs, its thread's other tasks move to another, and heartbeats with them.
        poll_fn(|context| tokio::task::block_in_place(|| work.as_mut().poll(context))).await
    }
}
