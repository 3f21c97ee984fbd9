//! An object's history, why it is as it is, and how to undo it: `troupe history`, `why`, `rewind` and `forget`,
//! and the views of `troupe console`.
//!
//! It reads the store's entries over the bus, and shows each only to a user who may get the object that it is about.

pub mod accesses;
mod asked;
pub mod changes;
pub mod connection;
mod culprit;
pub mod diagnosis;
mod findings;
mod forget;
mod inquiry;
mod kubelets;
mod report;
pub mod rewind;
mod scene;
mod state;
mod story;
mod summary;
mod survey;
pub mod views;
mod why;

pub use asked::asked;
pub use forget::forget;
pub use inquiry::{Backends, Inquiry, ObjectName, resolve, unknown_kind};
pub use kubelets::KubeletCaller;
pub use report::node_findings;
pub use scene::{Scene, Viewer};
pub use state::{Scope, State};
pub use survey::survey;
pub use why::explain;
