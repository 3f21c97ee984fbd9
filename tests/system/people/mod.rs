//! People: how they sign in, how that ends, and what is recorded of them.

mod accesses;
mod oidc;
mod users;

use crate::harness::*;

impl Host {
    /// A shell for a user whom `troupe user add` has just given a kubeconfig, with these `arguments`.
    #[track_caller]
    pub fn add_user(&self, arguments: &str) -> Host {
        self.with("KUBECONFIG", scratch(&self.run(format!("troupe user add {arguments}"))).display())
    }
}
