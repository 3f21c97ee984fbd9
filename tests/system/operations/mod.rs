//! Looking after a cluster: backups, keys, upgrades and replicas.

mod backups;
mod rotation;
mod shards;
mod upgrades;
