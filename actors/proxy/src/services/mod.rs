//! Services as nftables rules.

pub mod conntrack;
mod frontend;
mod host_ports;
mod rules;
mod table;

pub use self::frontend::{Frontend, usable};
pub use self::host_ports::is_listened_on;
pub use self::rules::{MASQUERADE, skeleton};
pub use self::table::{ServiceTable, TableUpdate};

#[cfg(test)]
mod tests;
