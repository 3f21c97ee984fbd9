//! The one way in which anything is written: decode, default, admit, validate, and decide on a commit.
//!
//! [`Pipeline::decide`] takes a [`Request`] and a snapshot, and says what to write and what that assumed. It does no
//! I/O: the clock, chance, the keys and webhooks are behind [`Env`]. The api actor calls it and sends the commit to the
//! store, and the simulation calls it and applies the commit in memory.

mod admission;
mod attempt;
pub mod auth;
pub mod bootstrap;
mod command;
mod configured;
mod decision;
mod env;
mod parsed;
mod pipeline;
pub mod registry;
mod request;
mod verbs;

pub use attempt::MAX_OBJECT_BYTES;
pub use command::{Translated, role_verb};
pub use decision::{Decision, PlannedWrite};
pub use env::{Env, EnvError, WebhookCall};
pub use pipeline::{Pipeline, Settings};
pub use request::{DeleteOptions, FieldValidation, Operation, Options, PatchKind, Preconditions, Reply, Request};
pub use verbs::scale::view as scale_of;
