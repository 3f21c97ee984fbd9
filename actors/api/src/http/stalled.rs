//! Cuts off an answer whose client has stopped reading, and frees all that it holds.

use std::io;
use std::sync::{Arc, Weak};
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

const STALL_TIMEOUT: Duration = Duration::from_secs(30);

struct Answer {
    /// `None` once it has been cut off.
    pieces: Option<BoxStream<'static, io::Result<Bytes>>>,
    /// Since when the client has had a piece, and not asked for the next.
    waits_since: Option<Instant>,
}

pub fn cut_off_if_stalled(
    pieces: BoxStream<'static, io::Result<Bytes>>,
) -> impl Stream<Item = io::Result<Bytes>> + use<> {
    let answer = Arc::new(Mutex::new(Answer { pieces: Some(pieces), waits_since: Some(Instant::now()) }));
    let watchdog = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(watch(Arc::downgrade(&answer))));
    stream::poll_fn(move |context| {
        let _keep = &watchdog;
        let mut answer = answer.lock();
        let Some(pieces) = &mut answer.pieces else { return Poll::Ready(Some(Err(io::ErrorKind::TimedOut.into()))) };
        let polled = pieces.poll_next_unpin(context);
        answer.waits_since = polled.is_ready().then(Instant::now);
        polled
    })
}

async fn watch(answer: Weak<Mutex<Answer>>) {
    loop {
        sleep(STALL_TIMEOUT / 4).await;
        let Some(answer) = answer.upgrade() else { return };
        let mut answer = answer.lock();
        if answer.waits_since.is_some_and(|since| since.elapsed() >= STALL_TIMEOUT) {
            answer.pieces = None;
            return;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_slow_reader_is_served_and_a_stalled_one_holds_nothing() {
        let held = Arc::new(());
        let holder = held.clone();
        let mut answer = cut_off_if_stalled(stream::repeat(holder).map(|_| Ok(Bytes::new())).boxed());
        for _ in 0..5 {
            sleep(STALL_TIMEOUT / 2).await;
            assert!(answer.next().await.unwrap().is_ok());
        }
        sleep(STALL_TIMEOUT * 2).await;
        assert_eq!(Arc::strong_count(&held), 1);
        assert!(answer.next().await.unwrap().is_err());
    }
}
