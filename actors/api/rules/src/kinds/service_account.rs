//! ServiceAccounts.

use serde_json::json;

use crate::Rules;
use crate::edit::each;
use crate::table::{AGE, Column, NAME};

pub static RULES: Rules = Rules {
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
    returns_deleted_object: true,
    columns: &[NAME, Column::size("Secrets", "How many Secrets it lists.", "secrets").untyped(), AGE],
    ..Rules::PLAIN
};
