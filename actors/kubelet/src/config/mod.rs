//! From a pod's spec to what the runtime is asked to create.

mod container;
mod dns;
mod downward;
mod environment;
mod resources;
mod sandbox;
mod security;
mod sources;

pub use self::container::{Placement, container};
pub use self::environment::expand;
pub use self::resources::{container_resources, pod_limits};
pub use self::sandbox::{dotted, sandbox};
pub use self::sources::{Entries, Inputs, Sources, entries};
