//! The table of fields, and everything it drives: codecs, patches, apply and OpenAPI.
//!
//! Objects are [`serde_json::Value`]s. Nothing here does I/O, reads a clock or has code for one kind.

pub mod body;
pub mod cel;
pub mod custom;
pub mod managed;
mod normalize;
pub mod openapi;
pub mod patch;
#[cfg(test)]
mod properties;
pub mod protobuf;
mod scalar;
mod schema;
mod shape;
mod table;

pub use schema::{Malformed, Schema};
