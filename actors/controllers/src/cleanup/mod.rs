//! Controllers that remove what is no longer wanted.

mod events;
mod garbage;
mod namespaces;

use crate::framework::Controller;

pub const CONTROLLERS: &[Controller] = &[garbage::CONTROLLER, namespaces::CONTROLLER, events::CONTROLLER];
