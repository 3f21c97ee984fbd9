//! The allocator, and the return of freed memory to the system.

use std::cell::Cell;
use std::time::{Duration, Instant};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Pages that are given back and soon needed again cost a fault each.
const RELEASE_EVERY: Duration = Duration::from_secs(2);
/// For threads that do blocking work. They take turns at it, so with tokio's ten seconds a trickle would keep all those
/// of a burst alive, each with its own pages.
pub const IDLE_THREAD_LIFETIME: Duration = Duration::from_millis(250);

thread_local! {
    static RELEASED_AT: Cell<Instant> = Cell::new(Instant::now());
}

/// For a thread that is about to sleep. mimalloc tidies up only as it allocates, so without this a process that has
/// gone quiet would keep the memory of its busiest moment.
pub fn release_now_and_then() {
    if RELEASED_AT.get().elapsed() >= RELEASE_EVERY {
        mimalloc::collect(true);
        RELEASED_AT.set(Instant::now());
    }
}
