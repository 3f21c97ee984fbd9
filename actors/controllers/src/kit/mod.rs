//! What controllers are made of.

#[cfg(test)]
pub mod check;
mod controller;
mod index;
pub mod ownership;
mod plan;
pub mod pods;
mod report;
mod scale;
pub mod wake;
mod world;

pub use self::controller::{Controller, Outcome, Watch};
pub use self::index::{Index, NODE_LEASES};
pub use self::plan::{Plan, Question, Refusal, Step};
pub use self::pods::SeenPod;
pub use self::report::{Condition, REPLICA_FAILURE, Report};
pub use self::scale::Scale;
pub use self::world::{Learned, Memory, Usage, World, annotation, scaled};
