//! Controllers for who may do what, and how much of it.

mod aggregation;
mod default_account;
mod quota;
mod root_authority;

use crate::kit::Controller;

pub const CONTROLLERS: &[Controller] =
    &[default_account::CONTROLLER, root_authority::CONTROLLER, aggregation::CONTROLLER, quota::CONTROLLER];
