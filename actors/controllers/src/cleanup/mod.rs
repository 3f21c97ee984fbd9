//! Controllers that remove what is no longer wanted.

mod definitions;
mod events;
mod garbage;
mod namespaces;

use crate::kit::Controller;

/// The most objects that one plan deletes. Their deletion wakes the key again for the rest.
const SWEEP: usize = 2000;

pub const CONTROLLERS: &[Controller] =
    &[garbage::CONTROLLER, namespaces::CONTROLLER, definitions::CONTROLLER, events::CONTROLLER];
