//! Joining hosts, and what a node may do.
