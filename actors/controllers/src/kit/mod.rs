//! What controllers are made of.

#[cfg(test)]
pub mod check;
mod controller;
mod index;
pub mod ownership;
mod plan;
pub mod pods;
mod report;
pub mod wake;
mod world;

pub use self::controller::{Controller, Outcome, Watch};
pub use self::index::{Index, NODE_LEASES};
pub use self::plan::{Plan, Refusal, Step};
pub use self::pods::SeenPod;
pub use self::report::{Condition, Report};
pub use self::world::{World, annotation, scaled};
