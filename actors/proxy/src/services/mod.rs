//! Services as nftables rules.

pub mod conntrack;
mod frontend;
mod rules;
mod table;

pub use self::frontend::{Frontend, usable};
pub use self::rules::{MASQUERADE, skeleton};
pub use self::table::{ServiceTable, TableUpdate};

#[cfg(test)]
mod tests;
