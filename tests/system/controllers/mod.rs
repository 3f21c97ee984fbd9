//! The controllers, in a running cluster.
