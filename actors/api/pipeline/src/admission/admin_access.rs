//! Admin access reaches devices that others are using, so only a namespace that is labelled for it may have any.

use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::api::resource::v1::{ResourceClaim, ResourceClaimTemplate};
use serde_json::Value;
use troupe_model::kinds::Subresource;
use troupe_model::{FieldPath, Json, Status};

use super::Attributes;
use crate::attempt::Attempt;

const LABEL: &str = "resource.kubernetes.io/admin-access";

pub fn require_label(attempt: &mut Attempt, change: &Attributes, object: &Value) -> Result<(), Status> {
    let Some((list, index)) = asked_at(change, object) else { return Ok(()) };
    let namespace = attempt.cluster.find::<Namespace>("", &attempt.key.namespace);
    if namespace.is_some_and(|namespace| namespace.field(&["metadata", "labels", LABEL]) == "true") {
        return Ok(());
    }
    let why = format_args!("admin access to devices requires the `{LABEL}: true` label on the containing namespace");
    attempt.require_valid(&[FieldPath::new(list).index(index).child("adminAccess").forbidden(why)])
}

/// The list, and the first item of it, in which this write asks for admin access or grants it.
fn asked_at(change: &Attributes, object: &Value) -> Option<(&'static str, usize)> {
    let requested = |spec: &Value| {
        let index = spec["devices"]["requests"].items().iter().position(|it| it["exactly"]["adminAccess"].flag())?;
        Some(("spec.devices.requests", index))
    };
    let granted = |claim: &Value| {
        let results = claim["status"]["allocation"]["devices"]["results"].items();
        Some(("status.allocation.devices.results", results.iter().position(|it| it["adminAccess"].flag())?))
    };
    if change.creates::<ResourceClaim>() {
        requested(&object["spec"])
    } else if change.creates::<ResourceClaimTemplate>() {
        requested(&object["spec"]["spec"])
    } else if change.resource.is::<ResourceClaim>() && change.subresource == Some(Subresource::Status) {
        granted(object).filter(|_| change.old.and_then(granted).is_none())
    } else {
        None
    }
}
