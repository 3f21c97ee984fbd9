//! The `scale` subresource: a small view of any object that has replicas.

use serde_json::{Value, json};
use troupe_model::{FieldError, FieldPath, Json, Status};
use troupe_schema::managed;

use super::write;
use crate::admission::{self, AdmissionVerb};
use crate::attempt::{Attempt, Handled};
use crate::registry::Served;
use crate::request::{Operation, PatchKind};

/// The dotted path that a custom resource gives under `name`, or the one that built-in kinds use.
fn path<'a>(served: &'a Served, name: &str, built_in: &'static str) -> impl Iterator<Item = &'a str> + use<'a> {
    served.custom.as_ref().map_or(built_in, |custom| custom.scale[name].text()).split('.').skip(1)
}

/// The Scale of `object`.
pub fn view(served: &Served, object: &Value) -> Value {
    let at = |name, built_in| path(served, name, built_in).fold(object, |value, field| &value[field]);
    let mut scale = json!({
        "apiVersion": "autoscaling/v1", "kind": "Scale", "spec": {},
        "status": {"replicas": at("statusReplicasPath", ".status.replicas").integer()},
    });
    for field in ["name", "namespace", "uid", "resourceVersion", "creationTimestamp"] {
        scale.slot("metadata").set(field, object["metadata"][field].clone());
    }
    scale
        .slot("spec")
        .set("replicas", at("specReplicasPath", ".spec.replicas").as_i64().filter(|replicas| *replicas != 0));
    let selector = match at("labelSelectorPath", ".spec.selector") {
        selector if served.custom.is_some() => selector.text().to_owned(),
        selector => (served.declaration.selector)(selector).to_string(),
    };
    scale.slot("status").set("selector", Some(selector).filter(|selector| !selector.is_empty()));
    scale
}

/// What is wrong with the counts that the Scale of a custom resource would show.
pub fn validate_paths(served: &Served, object: &Value) -> impl Iterator<Item = FieldError> {
    ["specReplicasPath", "statusReplicasPath"].into_iter().filter_map(move |name| {
        let shown = served.custom.as_ref()?.scale[name].as_str()?;
        let count = path(served, name, "").fold(object, |value, field| &value[field]);
        let fits = count.is_null() || count.as_i64().is_some_and(|count| (0..=i32::MAX.into()).contains(&count));
        (!fits).then(|| FieldPath::Root.child(shown).invalid(count, "should be a non-negative integer"))
    })
}

pub async fn change(attempt: &mut Attempt<'_>) -> Result<Handled, Status> {
    let request = attempt.request;
    let served = &attempt.request.served;
    let (stored, old) = attempt.existing().await?;
    let old_scale = view(served, &old);
    let mut scale = match &request.operation {
        // Who owns the replicas is recorded on the object itself, below.
        Operation::Patch(PatchKind::Apply { .. }, applied) => {
            attempt.require_typed(applied)?;
            attempt.receive(applied.clone())?
        }
        _ => write::wanted(attempt, &attempt.body_schema()?, Some(&old_scale))?,
    };
    write::require_current(attempt, &stored, &scale)?;
    if served.custom.is_none() {
        attempt.require_valid(&troupe_kinds::validate_scale(&scale))?;
    }
    admission::admit(attempt, AdmissionVerb::Update, Some(&old_scale), &mut scale).await?;

    let replicas = scale["spec"]["replicas"].integer();
    let with_replicas = |mut object: Value| {
        *path(served, "specReplicasPath", ".spec.replicas").fold(&mut object, Json::slot) = replicas.into();
        object
    };
    let manager = write::manager(attempt);
    let mut object = if let Operation::Patch(PatchKind::Apply { force }, _) = request.operation {
        let applied =
            json!({"apiVersion": old["apiVersion"], "kind": old["kind"], "metadata": {"name": attempt.key.name}});
        managed::apply(&served.schema, Some(&old), with_replicas(applied), &manager, force)?
    } else {
        let mut object = with_replicas(old.clone());
        // A Scale leaves out a zero, so whoever scales to zero does not come to own the field.
        if replicas == 0 && object != old {
            let steps: Vec<&str> = path(served, "specReplicasPath", ".spec.replicas").collect();
            if let Some((field, parents)) = steps.split_last() {
                parents.iter().copied().fold(&mut object, Json::slot).remove(field);
            }
        }
        managed::record_update(&served.schema, Some(&old), &mut object, &manager);
        with_replicas(object)
    };
    write::prepare(attempt, Some(&old), &mut object)?;
    let answer = write::replace(attempt, &stored, old, object).await?;
    Ok(Handled { body: view(served, &answer.body), ..answer })
}
