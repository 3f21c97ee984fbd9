//! What differs from kind to kind in the API server: defaults, validation, warnings and printer columns.
//!
//! A kind is one [`Rules`] row in `kinds/`, and [`of`] finds it. Nothing here does I/O or knows the state of a
//! cluster. Objects come in normalized: every field has its schema's type, and a zero value that the API leaves out is
//! absent. Anything else gives odd answers, but never a panic.

mod check;
mod edit;
mod kinds;
mod pod;
pub mod pod_security;
mod rules;
mod table;

pub use check::metadata::drop_repeated_owners;
pub use kinds::requests::{validate_scale, validate_token_request};
pub use kinds::{of, pod_spec};
pub use rules::{FieldSource, Rules, Write};
pub use table::{Column, age};
