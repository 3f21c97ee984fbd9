//! Controllers that remove what is no longer wanted.

mod events;
mod garbage;
mod namespaces;

use crate::kit::Controller;

pub const CONTROLLERS: &[Controller] = &[garbage::CONTROLLER, namespaces::CONTROLLER, events::CONTROLLER];
