//! The real pipeline, controllers and scheduler in memory, on a simulated clock, with stand-ins for the kubelets.
//!
//! A seed decides which of the possible next things happens, how far the cache lags, and which [`Faults`] strike. The
//! same seed and the same actions always give the same run. A [`fork::Fork`] instead starts from a running cluster, has no
//! faults, and does all as soon as it can. Nothing here does I/O.

mod api;
mod clock;
mod control_plane;
mod env;
pub mod fork;
mod kubelets;
mod simulation;

pub use clock::Clock;
pub use kubelets::{BROKEN, Kubelets};
pub use simulation::{Faults, Observer, Simulation};

/// Gives the same numbers on every machine.
pub type Random = rand::rngs::Xoshiro256PlusPlus;
