//! Controllers of CustomResourceDefinitions.

mod finalizer;
mod naming;

use crate::kit::Controller;

pub const CONTROLLERS: &[Controller] = &[naming::CONTROLLER, finalizer::CONTROLLER];
