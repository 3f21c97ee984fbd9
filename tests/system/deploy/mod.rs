//! What is in `deploy/`. The Compose stack needs a Docker engine, so it has a script of its own here: `compose`.

mod manifests;
mod monitoring;
mod probes;
mod units;

const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy");
