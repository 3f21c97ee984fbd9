//! Lets a few pods start at a time. runc reads and copies the host's mount table for each container, so pods that
//! all start together each pay for the mounts of all the others.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;

/// Enough to keep a core busy while some starts wait for the disk or the kernel.
const FOR_EACH_CORE: usize = 3;
/// A start that takes longer goes on without its slot, so one that hangs cannot stop the others.
const LONGEST_HELD: Duration = Duration::from_secs(2);

pub struct Starts(Arc<Semaphore>);

/// Dropping it lets the next pod start.
pub struct Slot {
    _holder: AbortOnDropHandle<()>,
}

impl Starts {
    pub fn new(cores: i64) -> Self {
        Self(Arc::new(Semaphore::new(usize::try_from(cores).unwrap_or_default().max(1) * FOR_EACH_CORE)))
    }

    /// Pods get their slots in the order that they ask.
    pub async fn slot(&self) -> Slot {
        let permit = self.0.clone().acquire_owned().await;
        let hold = async move {
            tokio::time::sleep(LONGEST_HELD).await;
            drop(permit);
        };
        Slot { _holder: AbortOnDropHandle::new(tokio::spawn(hold)) }
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;
    use tokio::time::Instant;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_slot_is_free_again_when_its_start_ends_or_hangs() {
        let (starts, began) = (Starts::new(1), Instant::now());
        let mut held = join_all((0..FOR_EACH_CORE).map(|_| starts.slot())).await;
        held.pop();
        held.push(starts.slot().await);
        assert_eq!(began.elapsed(), Duration::ZERO);
        held.push(starts.slot().await);
        assert_eq!(began.elapsed(), LONGEST_HELD);
    }
}
