//! NetworkPolicies as nftables rules. Each node judges its own pods' connections, after any Service's translation.

mod groups;
pub mod ports;
mod rules;
mod table;

use k8s_openapi::api::core::v1::{Namespace, Pod};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use troupe_model::Resource;

pub use self::rules::{Sender, skeleton};
pub use self::table::PolicyTable;

pub fn watches(resource: &Resource) -> bool {
    resource.is::<NetworkPolicy>() || resource.is::<Pod>() || resource.is::<Namespace>()
}

#[cfg(test)]
mod tests;
