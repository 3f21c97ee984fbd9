//! What controllers are made of.

mod aggregated;
#[cfg(test)]
pub mod check;
mod context;
mod controller;
mod index;
pub mod ownership;
mod plan;
pub mod pods;
mod report;
mod scale;
pub mod wake;

pub use self::aggregated::Aggregated;
pub use self::context::{Context, Learned, Memory, MetricResult, UsageResult, annotation, scaled};
pub use self::controller::{Controller, PlanResult, Watch};
pub use self::index::Index;
pub use self::plan::{MAX_DELETIONS, Plan, Question, Refusal, Step};
pub use self::pods::SeenPod;
pub use self::report::{REPLICA_FAILURE, Report};
pub use self::scale::Scale;
