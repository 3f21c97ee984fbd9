//! ServiceAccounts.

use k8s_openapi::api::core::v1::ServiceAccount;
use serde_json::json;
use troupe_model::kinds::Subresource;

use crate::edit::each;
use crate::nodes::{Grant, NodeAccess, Scope};
use crate::table::{AGE, Column, NAME};
use crate::{Declaration, Deletion, Names};

pub static SERVICE_ACCOUNT: Declaration = Declaration {
    names: Names::of::<ServiceAccount>().short(&["sa"]).with(&[Subresource::Token]),
    nodes: NodeAccess::NEEDED.granting(&[Grant::new(&["create"], Scope::Needed).on(Subresource::Token)]),
    // A reference to a Secret is only ever to one in the same namespace, by name.
    prepare: |_, account| {
        each(account, "secrets", |secret| *secret = secret.get("name").map_or(json!({}), |name| json!({"name": name})))
    },
    warn: |_, account| {
        let annotations = account.at("metadata.annotations");
        let enforced = annotations.key("kubernetes.io/enforce-mountable-secrets").if_set();
        enforced
            .when(enforced.before().is_null())
            .warn("deprecated in v1.32+; prefer separate namespaces to isolate access to mounted secrets");
    },
    deletion: Deletion::RETURNS_OBJECT,
    columns: &[NAME, Column::size("Secrets", "How many Secrets it lists.", "secrets").untyped(), AGE],
    ..Declaration::PLAIN
};
