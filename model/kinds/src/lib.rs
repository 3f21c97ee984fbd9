//! Each built-in kind, declared once: its names and type, defaults, validation, hooks, columns, and who may see it.
//!
//! A kind is one [`Declaration`] in a file of `kinds/`, and one line in the list there. Discovery, the pipeline, the
//! node authorizer and the nodes' views all follow from it.
//!
//! Nothing here does I/O. Objects come in normalized: every field has its schema's type, and a zero value that the API
//! leaves out is absent. Anything else gives odd answers, but never a panic.

pub mod allocation;
mod check;
mod declaration;
mod deletion;
mod edit;
pub mod field_selector;
pub mod fixture;
mod ignored;
mod kinds;
mod names;
pub mod nodes;
mod pod;
pub mod pod_security;
mod table;

pub use check::metadata::drop_repeated_owners;
pub use declaration::{Declaration, FieldSource, Handler, Review, WriteContext};
pub use deletion::Deletion;
pub use ignored::Ignored;
pub use kinds::custom::CUSTOM;
pub use kinds::pod::needs::named_by;
pub use kinds::reviews::{ignored_selectors, validate_scale, validate_token_request};
pub use kinds::{BUILT_IN, declaration_of, resource_of};
pub use names::Names;
pub use table::{Column, age};
