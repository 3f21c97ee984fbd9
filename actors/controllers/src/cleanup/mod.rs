//! Controllers that remove what is no longer wanted.

mod aggregated;
mod events;
mod garbage;
mod namespaces;

use crate::framework::Controller;

/// The deletion of an aggregated object wakes nobody, so whoever waits for one looks this often.
const AGGREGATED_POLL_SECONDS: i64 = 2;

pub const CONTROLLERS: &[Controller] =
    &[garbage::CONTROLLER, aggregated::CONTROLLER, namespaces::CONTROLLER, events::CONTROLLER];
