//! Leases.

use crate::Rules;
use crate::table::{AGE, Column, NAME};

pub static RULES: Rules = Rules {
    strict_finalizers: false,
    disabled: &["spec.strategy", "spec.preferredHolder"],
    validate: |_, lease| {
        lease.optional("spec.leaseDurationSeconds").positive();
        lease.at("spec.leaseTransitions").not_negative();
    },
    creates_on_update: true,
    needs_version_to_update: true,
    columns: &[NAME, Column::text("Holder", "Who holds it.", "spec.holderIdentity", ""), AGE],
    ..Rules::PLAIN
};
