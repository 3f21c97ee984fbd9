//! From a pod's spec to what the runtime is asked to create.

mod container;
mod dns;
mod sandbox;
mod security;

pub use self::container::{Placement, container};
pub use self::sandbox::{dotted, sandbox};
