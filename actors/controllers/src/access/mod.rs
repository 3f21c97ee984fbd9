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
