//! A pod's life as pure functions: what the runtime has of it, what to do next, and what its status is.

mod observed;
pub mod plan;
mod status;

pub use self::observed::{
    ContainerInstance, Observed, ProbeFailure, ProbeState, bare_id, container_statuses, tells_of,
};
pub use self::status::{PASSING_CONDITIONS, StatusInputs, Why};
