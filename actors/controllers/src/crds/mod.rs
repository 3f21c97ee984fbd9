//! Controllers of CustomResourceDefinitions.

mod finalizer;
mod naming;

use crate::framework::Controller;

pub const CONTROLLERS: &[Controller] = &[naming::CONTROLLER, finalizer::CONTROLLER];
