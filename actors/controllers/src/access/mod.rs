//! Controllers for who may do what, and how much of it.

mod aggregation;
mod csr_signing;
mod default_account;
mod policy_types;
mod quota;
mod root_ca;
mod token_secrets;

use crate::framework::Controller;

pub const CONTROLLERS: &[Controller] = &[
    default_account::CONTROLLER,
    root_ca::CONTROLLER,
    token_secrets::CONTROLLER,
    aggregation::CONTROLLER,
    quota::CONTROLLER,
    csr_signing::CONTROLLER,
    policy_types::CONTROLLER,
];

/// A cluster whose CA is `PEM`, and whose token key is `new`.
#[cfg(test)]
fn with_keys() -> crate::framework::check::Given {
    let keys = serde_json::json!({
        "apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": "kube-system", "name": "troupe-keys"},
        "data": {"ca.crt": "PEM", "token-key": "new"},
    });
    crate::framework::check::Given { writes: vec![(0, keys)], ..Default::default() }
}
