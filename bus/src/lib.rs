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
mod discovery;
mod envelope;
pub mod feed;
pub mod host_ports;
mod lease;
pub mod metrics;
mod node_rpc;
mod notifications;
mod originals;
pub mod queue;
mod requests;
pub mod runner;
mod runtime;
mod serving;
mod share;
pub mod status;
pub mod stream;
mod supervisor;
pub mod tls;
mod trace;
pub mod websocket;

pub use arbiter::{ActorEnded, Arbiter};
pub use backoff::Backoff;
pub use cache::{Cache, Deltas, Feeder, Follower, Subscription, Topic};
pub use client::Client;
pub use connection::Login;
pub use lease::Leases;
pub use node_rpc::NodeRpc;
pub use originals::Originals;
pub use requests::{Bus, BusError};
pub use runtime::Runtime;
pub use share::Share;
pub use supervisor::Supervisor;
