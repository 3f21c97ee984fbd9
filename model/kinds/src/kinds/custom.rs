//! Custom resources. Their schema is checked elsewhere: only metadata and generation are left.

use crate::Declaration;
use crate::check::metadata::warn_of_finalizers;
use crate::declaration::Generation;
use crate::table::{AGE, NAME};

pub static CUSTOM: Declaration = Declaration {
    strict_finalizers: false,
    generation: Generation::WithContent,
    warn: |_, object| warn_of_finalizers(object.at("metadata.finalizers")),
    needs_version_to_update: true,
    columns: &[NAME, AGE.of_kind("date")],
    ..Declaration::PLAIN
};
