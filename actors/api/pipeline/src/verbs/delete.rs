//! Deletion. An object that has a grace period or a finalizer is only marked, and goes when neither is left.

use serde_json::{Value, json};
use troupe_model::{Json, Object, Status};

use crate::admission::{self, AdmissionVerb};
use crate::attempt::{Attempt, Handled};
use crate::request::DeleteOptions;

pub async fn delete(attempt: &mut Attempt<'_>, options: &DeleteOptions) -> Result<Handled, Status> {
    let (stored, old) = attempt.existing().await?;
    options.preconditions.check(&attempt.key, &stored)?;
    admission::admit(attempt, AdmissionVerb::Delete, Some(&old), &mut Value::Null).await?;
    if options.propagation.is_none() {
        attempt.warnings.extend(attempt.request.served.declaration.deletion.warning.map(String::from));
    }
    remove(attempt, &stored, &old, old.clone(), options).await
}

/// Deletes `stored`, or marks it. What is marked is `object`, which the caller may have changed from `old`.
pub async fn remove(
    attempt: &mut Attempt<'_>,
    stored: &Object,
    old: &Value,
    mut object: Value,
    options: &DeleteOptions,
) -> Result<Handled, Status> {
    let served = &attempt.request.served;
    let deletion = &served.declaration.deletion;
    deletion.mark(&mut object, options.grace_seconds, options.propagation, attempt.now);
    let due = deletion.is_due(&object);
    if due && !(deletion.is_graceful() && object != *old) {
        attempt.store(Some((stored, old)), None).await?;
        if !deletion.returns_object {
            let resource = &attempt.key.resource;
            let mut details = json!({"name": attempt.key.name, "kind": resource.plural, "uid": stored.meta.uid});
            details.set("group", Some(resource.group.as_str()).filter(|group| !group.is_empty()));
            return Ok(Handled::success(200, "details", details));
        }
        object = old.clone();
    } else if object != *old {
        attempt.store(Some((stored, old)), Some(&object)).await?;
        attempt.then_deletes = due;
    }
    served.to_requested(&mut object)?;
    Ok(Handled::written(if options.accepts_later && !due { 202 } else { 200 }, object))
}
