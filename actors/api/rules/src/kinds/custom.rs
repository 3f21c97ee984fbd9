//! Custom resources. Their schema is checked elsewhere: only metadata and generation are left.

use crate::Rules;
use crate::check::metadata::warn_of_finalizers;
use crate::rules::{Generation, USER_METADATA};
use crate::table::{AGE, NAME};

pub static RULES: Rules = Rules {
    strict_finalizers: false,
    generation: Generation::WithContent,
    status_keeps: USER_METADATA,
    warn: |_, object| warn_of_finalizers(object.at("metadata.finalizers")),
    needs_version_to_update: true,
    columns: &[NAME, AGE.of_kind("date")],
    ..Rules::PLAIN
};
