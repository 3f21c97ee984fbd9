//! Troupe's microkernel. Actors meet only here, so any of them can run in any process, any number of times.
//!
//! The bus knows keys, revisions and stored text, and no Kubernetes kind.

pub mod accounts;
mod arbiter;
mod backoff;
mod cache;
mod calls;
mod client;
mod connection;
mod envelope;
pub mod feed;
mod gateway;
mod hail;
mod hints;
mod lease;
pub mod queue;
mod requests;
pub mod roll_call;
mod serving;
mod share;
pub mod shell;
mod stage;
pub mod stream;
mod supervisor;
pub mod tls;
mod trace;

pub use arbiter::{ActorEnded, Arbiter};
pub use backoff::Backoff;
pub use cache::{Cache, Changes, Follower, Subscription, Topic};
pub use client::Client;
pub use connection::Login;
pub use gateway::Gateway;
pub use lease::Leases;
pub use requests::{Bus, BusError};
pub use share::Share;
pub use stage::Stage;
pub use supervisor::Supervisor;
