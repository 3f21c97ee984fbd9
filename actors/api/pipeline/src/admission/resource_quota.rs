//! Charges a write to its namespace's quotas, in the same commit: no two writes can spend the same allowance.

use k8s_openapi::api::core::v1::{Pod, ResourceQuota};
use serde_json::Value;
use troupe_model::kinds::Subresource;
use troupe_model::quota::{self, QuotaUsage};
use troupe_model::{Json, Object, Status};

use super::Attributes;
use crate::attempt::Attempt;

pub fn charge(attempt: &mut Attempt, change: &Attributes, object: &Value) -> Result<(), Status> {
    let charged = change.is_write() || change.subresource == Some(Subresource::Resize);
    if !charged || attempt.key.namespace.is_empty() || !attempt.request.served.kind.is_stored() {
        return Ok(());
    }
    let cluster = attempt.cluster.clone();
    for stored in cluster.all::<ResourceQuota>(Some(&attempt.key.namespace)) {
        let mut quota = stored.to_value()?;
        // A quota that counts quotas cannot be written twice in one commit. Its controller counts the update.
        if stored.key == attempt.key
            || !quota::tracks(&quota, change.resource)
            || !quota::in_scope(&quota, change.resource, object)
        {
            continue;
        }
        let name = &stored.key.name;
        if change.creates::<Pod>() {
            let missing = quota::missing_requests(&quota, object);
            let missing: Vec<_> =
                missing.iter().map(|(amount, containers)| format!("{amount} for: {}", containers.join(","))).collect();
            if !missing.is_empty() {
                return Err(attempt.forbid(format_args!("failed quota: {name}: must specify {}", missing.join("; "))));
            }
        }
        let hard = quota::amounts(&quota["spec"]["hard"]);
        let used = quota::amounts(&quota["status"]["used"]);
        let old = change.old.filter(|old| quota::in_scope(&quota, change.resource, old));
        let before = old.map(|old| quota::usage(change.resource, old, attempt.now)).unwrap_or_default();
        let mut more = quota::usage(change.resource, object, attempt.now);
        more.retain(|amount, wanted| {
            *wanted = *wanted - before.get(amount).copied().unwrap_or_default();
            hard.contains_key(amount) && !wanted.is_zero() && !wanted.is_negative()
        });
        if let Some(amount) = more.keys().find(|amount| !used.contains_key(*amount)) {
            attempt.refusal_may_pass = true;
            return Err(attempt.forbid(format_args!("status unknown for quota: {name}, resources: {amount}")));
        }
        if let Some(excess) = excess(&more, &used, &hard) {
            return Err(attempt.forbid(format_args!("exceeded quota: {name}, {excess}")));
        }
        for (amount, wanted) in &more {
            quota.slot("status").slot("used").set(amount, (used[amount] + *wanted).to_string());
        }
        if !more.is_empty() {
            attempt.store_also(stored, Object::encode(&quota));
        }
    }
    Ok(())
}

/// What `more` would take beyond `hard`, in words. Both other maps have all of its names.
fn excess(more: &QuotaUsage, used: &QuotaUsage, hard: &QuotaUsage) -> Option<String> {
    let exceeded: Vec<&String> = more.keys().filter(|name| used[*name] + more[*name] > hard[*name]).collect();
    let listed = |amounts: &QuotaUsage| {
        exceeded.iter().map(|name| format!("{name}={}", amounts[*name])).collect::<Vec<_>>().join(",")
    };
    (!exceeded.is_empty())
        .then(|| format!("requested: {}, used: {}, limited: {}", listed(more), listed(used), listed(hard)))
}
