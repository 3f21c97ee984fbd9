//! What Troupe's actors say to each other, and the rules that more than one of them follows.
//!
//! Nothing here does I/O or reads a clock: time and names come in as values.

pub mod aggregation;
pub mod command;
pub mod condition;
pub mod cron;
pub mod event;
pub mod feed;
pub mod field_error;
pub mod history;
pub mod ingress;
pub mod json;
pub mod key;
pub mod kinds;
pub mod logins;
pub mod meta;
pub mod names;
pub mod network;
pub mod network_policy;
pub mod node;
pub mod object;
pub mod pki;
pub mod plan;
pub mod pod;
pub mod ports;
pub mod problems;
pub mod quantity;
pub mod quota;
pub mod request;
pub mod rewind;
pub mod selector;
pub mod snapshot;
pub mod status;
pub mod storage;
pub mod store;
pub mod time;
pub mod token;
pub mod typed;
pub mod usage;
pub mod user;
pub mod verdicts;

pub use command::{Action, Verb};
pub use condition::Condition;
pub use event::Event;
pub use field_error::{FieldError, FieldPath};
pub use jiff::Timestamp;
pub use json::Json;
pub use key::{Key, Resource, Revision};
pub use object::{Object, Undecodable};
pub use quantity::Quantity;
pub use selector::Selector;
pub use snapshot::{Delta, Snapshot};
pub use status::Status;
pub use typed::Typed;
pub use user::User;
