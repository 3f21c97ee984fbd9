//! What the console's pages show: each is a bounded report about a [`Scene`], so it can be had for any moment.
//!
//! `console/web/reports.d.ts` declares the same reports for the pages.

mod activity;
mod catalog;
mod comparison;
mod digest;
mod frame;
mod health;
mod listing;
mod map;
mod object;
mod overview;
#[cfg(test)]
mod tests;

pub use self::activity::{recent_changes, timeline};
pub use self::catalog::{SQL_RIGHT, catalog};
pub use self::comparison::compare;
pub use self::digest::{Digest, DigestCache};
pub use self::listing::{ListQuery, list};
pub use self::map::map;
pub use self::object::describe;
pub use self::overview::overview;
#[cfg(doc)]
use crate::Scene;
