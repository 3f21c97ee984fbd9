//! The vocabulary of validation: a cursor over an object, and the checks that many kinds share.

pub mod conditions;
pub mod expression;
mod field;
pub mod formats;
pub mod labels;
pub mod metadata;
pub mod network;
pub mod resources;
pub mod webhook;

pub use field::{Field, FieldFindings};
