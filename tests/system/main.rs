//! Whole-system tests: the built `troupe`, real servers and real containers, each test on a sealed machine of its own.
//!
//! They are one program because linking is slow. [`harness`] shows how to write one.

// A helper fails its test by panicking, as the test itself would.
#![cfg(test)]

mod api;
mod command_line;
mod controllers;
mod crashes;
mod credentials;
mod deploy;
mod faults;
mod first_run;
mod harness;
mod hosts;
mod kubelet;
mod leases;
mod log;
mod network;
mod open;
mod operations;
mod people;
mod reads;
mod scheduling;
mod watches;
