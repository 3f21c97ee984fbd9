//! Leases.

use crate::nodes::{Grant, NodeAccess, Scope};
use crate::table::{AGE, Column, NAME};
use crate::{Declaration, Names};
use k8s_openapi::api::coordination::v1::Lease;
use troupe_model::kinds::ALL_VERBS;
use troupe_model::node::NODE_LEASE_NAMESPACE;

pub static LEASE: Declaration = Declaration {
    names: Names::of::<Lease>(),
    nodes: NodeAccess::NONE.granting(&[Grant::new(ALL_VERBS, Scope::OwnIn(NODE_LEASE_NAMESPACE))]),
    strict_finalizers: false,
    disabled: &["spec.strategy", "spec.preferredHolder"],
    validate: |_, lease| {
        lease.optional("spec.leaseDurationSeconds").positive();
        lease.at("spec.leaseTransitions").not_negative();
    },
    creates_on_update: true,
    needs_version_to_update: true,
    columns: &[NAME, Column::text("Holder", "Who holds it.", "spec.holderIdentity", ""), AGE],
    ..Declaration::PLAIN
};
