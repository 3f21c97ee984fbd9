//! Turns a pod's PriorityClass into a number.

use k8s_openapi::api::scheduling::v1::PriorityClass;
use serde_json::Value;
use troupe_model::pod::Pod;
use troupe_model::{Json, Object, Status};

use super::{AdmissionVerb, Attributes};
use crate::attempt::Attempt;

fn default_class<'a>(attempt: &'a Attempt) -> Option<(&'a Object, &'a PriorityClass)> {
    let classes = attempt
        .cluster
        .all::<PriorityClass>(None)
        .filter_map(|object| Some((&**object, object.decoded::<PriorityClass>().ok()?)));
    classes.filter(|(_, class)| class.global_default == Some(true)).min_by_key(|(_, class)| class.value)
}

pub fn resolve(attempt: &mut Attempt, change: &Attributes, pod: &mut Value) -> Result<(), Status> {
    if !change.writes::<Pod>() {
        return Ok(());
    }
    let spec = pod.slot("spec");
    if let Some(old) = change.old {
        ["priority", "preemptionPolicy"]
            .into_iter()
            .for_each(|field| spec.set_default(field, old["spec"][field].clone()));
        return Ok(());
    }
    let class = match spec["priorityClassName"].as_str() {
        Some(name) => {
            let missing = || attempt.forbid(format_args!("no PriorityClass with name {name} was found"));
            Some(attempt.cluster.find::<PriorityClass>("", name).ok_or_else(missing)?.decoded::<PriorityClass>()?)
        }
        None => default_class(attempt).map(|(object, class)| {
            spec.set("priorityClassName", object.key.name.as_str());
            class
        }),
    };
    let value = Value::from(class.map_or(0, |class| class.value));
    let policy =
        Value::from(class.and_then(|class| class.preemption_policy.as_deref()).unwrap_or("PreemptLowerPriority"));
    for (field, what, computed) in [
        ("priority", "integer value of priority", value),
        ("preemptionPolicy", "string value of PreemptionPolicy", policy),
    ] {
        if !spec[field].is_null() && spec[field] != computed {
            let [given, computed] = [&spec[field], &computed].map(|value| value.to_string().replace('"', ""));
            return Err(attempt.forbid(format_args!("the {what} ({given}) must not be provided in pod spec; priority admission controller computed {computed} from the given PriorityClass name")));
        }
        spec.set(field, computed);
    }
    Ok(())
}

pub fn keep_one_default(attempt: &mut Attempt, change: &Attributes, class: &Value) -> Result<(), Status> {
    if change.writes::<PriorityClass>()
        && class["globalDefault"].flag()
        && let Some((other, _)) = default_class(attempt).filter(|(other, _)| other.key != attempt.key)
    {
        return Err(attempt.forbid(format_args!(
            "PriorityClass {} is already marked as default. Only one default can exist",
            other.key.name
        )));
    }
    Ok(())
}

pub fn keep_system_classes(attempt: &mut Attempt, change: &Attributes, _: &Value) -> Result<(), Status> {
    if change.verb == AdmissionVerb::Delete
        && change.resource.is::<PriorityClass>()
        && attempt.key.name.starts_with("system-")
    {
        return Err(attempt.forbid("this is a system priority class and cannot be deleted"));
    }
    Ok(())
}
