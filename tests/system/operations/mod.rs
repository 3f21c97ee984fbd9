//! Looking after a cluster: backups, keys, upgrades and replicas.

mod backups;
mod bodies;
mod disk;
mod guards;
mod outside_postgres;
mod rotation;
mod shards;
mod upgrades;
