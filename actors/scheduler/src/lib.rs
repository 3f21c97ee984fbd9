//! The scheduler: filters, scores and binds.

use serde::Deserialize;
use troupe_bus::Stage;

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Settings {}

pub fn start(_stage: &Stage, _settings: Settings) {}
