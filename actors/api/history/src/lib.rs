//! An object's history, and why it is as it is: the answers to `troupe history` and `troupe why`.
//!
//! It reads the store's entries over the bus, and shows each only to a user who may get the object that it is about.

pub mod changes;
pub mod connection;
mod diff;
mod findings;
mod inquiry;
mod story;
mod summary;
mod why;

pub use inquiry::{Backends, Inquiry, ObjectName, resolve, unknown_kind};
pub use why::explain;
