//! The pod spec, which Pods and every workload's template share.

mod annotations;
mod container;
mod defaults;
mod environment;
pub mod resources;
pub mod scheduling;
mod security;
mod spec;
pub mod volume_sources;
mod volumes;
mod warnings;

use serde_json::Value;
use troupe_model::Json;

pub use annotations::{APP_ARMOR_PREFIX, MIRROR, POD_SECCOMP, SECCOMP_PREFIX, app_armor_profile, validate_annotations};
pub use defaults::{default_spec, default_volume_source, drop_disabled};
pub use spec::{validate_spec, validate_template};
pub use volumes::{template_metadata, token_lifetime};
pub use warnings::{warn_of_dead_source, warn_of_pod};

use crate::check::Field;

/// The fields of a spec that list containers, in the order that they start.
pub const CONTAINER_LISTS: [&str; 3] = ["initContainers", "containers", "ephemeralContainers"];

pub fn containers(spec: &Value) -> impl Iterator<Item = &Value> {
    CONTAINER_LISTS.iter().flat_map(|list| spec[list].items())
}

pub fn each_container<'v>(spec: Field<'v, '_>, mut check: impl FnMut(Field<'v, '_>)) {
    for list in CONTAINER_LISTS {
        spec.at(list).each(&mut check);
    }
}

/// Whether an init container runs beside the others rather than before them.
pub fn is_sidecar(container: &Value) -> bool {
    container["restartPolicy"] == "Always"
}
