//! Controllers of CustomResourceDefinitions.

mod finalizer;
mod naming;

use crate::framework::Controller;

pub const CONTROLLERS: &[Controller] = &[finalizer::CONTROLLER];
/// A CRD is not served until these have established it.
pub const ESTABLISHING: &[Controller] = &[naming::CONTROLLER];
