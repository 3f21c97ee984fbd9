//! More than one host: joining, what a node is confined to, and several nodes on one machine.

mod address;
mod confinement;
mod joining;
mod machines;
