//! Accepts the names of a CustomResourceDefinition, and establishes it, unless another of its group has them.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use troupe_bus::shell::{self, Reconciler, Turn};
use troupe_bus::{Client, Stage};
use troupe_model::kinds::CUSTOM_RESOURCE_DEFINITIONS;
use troupe_model::{Action, Event, Json, Key, Object, Resource, Snapshot, Status, Timestamp, time};

const NAME: &str = "crd-naming-controller";
/// The fields of `names` that must be unique, in two separate spaces, each with the reason given for a clash.
const UNIQUE: [&[(&str, &str)]; 2] = [
    &[("plural", "PluralConflict"), ("singular", "SingularConflict"), ("shortNames", "ShortNamesConflict")],
    &[("kind", "KindConflict"), ("listKind", "ListKindConflict")],
];

pub fn start(stage: &Stage) {
    stage.supervisor.spawn("api/definitions", stage.clone(), |stage| async move {
        let term = |fence| {
            shell::run(&stage.cache, Arc::new(Naming(Client::new(&stage, NAME, Some(fence)))), futures::stream::empty())
        };
        Err::<(), _>(stage.leases.hold("definitions", term).await)
    });
}

struct Naming(Client);

impl Reconciler for Naming {
    type Key = Key;
    type Error = Status;

    /// One at a time, so that two definitions cannot both be given a name.
    const CONCURRENCY: usize = 1;

    fn watches(&self, resource: &Resource) -> bool {
        *resource == CUSTOM_RESOURCE_DEFINITIONS
    }

    fn wakes(&self, event: &Event, cluster: &Snapshot) -> Vec<Key> {
        let accepted =
            |side: &Option<Arc<Object>>| side.as_ref().map(|object| object.field(&["status", "acceptedNames"]));
        let freed_names = event.before.is_some() && accepted(&event.before) != accepted(&event.after);
        let neighbours = others_of_group(&event.key, cluster).filter(|_| freed_names);
        neighbours.map(|other| other.key.clone()).chain([event.key.clone()]).collect()
    }

    async fn reconcile(&self, turn: Turn<Key>) -> Result<Option<Duration>, Status> {
        if let Some(action) =
            turn.cluster.get(&turn.key).and_then(|found| decide(found, &turn.cluster, Timestamp::now()))
        {
            self.0.send(action, turn.cause).await?;
        }
        Ok(None)
    }
}

fn others_of_group<'a>(key: &'a Key, cluster: &'a Snapshot) -> impl Iterator<Item = &'a Arc<Object>> {
    let group = |key: &'a Key| key.name.split_once('.').map(|(_, group)| group);
    cluster
        .list(&CUSTOM_RESOURCE_DEFINITIONS, None)
        .filter(move |other| other.key != *key && group(&other.key) == group(key))
}

fn words(field: &Value) -> impl Iterator<Item = &str> {
    field.as_str().into_iter().chain(field.texts())
}

fn decide(definition: &Object, cluster: &Snapshot, now: Timestamp) -> Option<Action> {
    let (wanted, before) = (definition.field(&["spec", "names"]), definition.field(&["status"]));
    let taken: Vec<Value> =
        others_of_group(&definition.key, cluster).map(|other| other.field(&["status", "acceptedNames"])).collect();
    let (mut after, mut clash) = (before.clone(), None);
    after.slot("acceptedNames").set("categories", wanted["categories"].clone());
    for space in UNIQUE {
        let is_taken = |word: &&str| {
            taken.iter().any(|names| space.iter().any(|(field, _)| words(&names[field]).any(|held| held == *word)))
        };
        for (field, reason) in space {
            match words(&wanted[field]).find(is_taken) {
                Some(word) => clash = Some((*reason, format!("{word:?} is already in use"))),
                None => after.slot("acceptedNames").set(field, wanted[field].clone()),
            }
        }
    }
    let established =
        before["conditions"].items().iter().any(|found| found["type"] == "Established" && found["status"] == "True");
    let mut set = |kind, holds, reason, message: &str| set_condition(&mut after, kind, holds, reason, message, now);
    match &clash {
        Some((reason, message)) => set("NamesAccepted", false, reason, message),
        None => set("NamesAccepted", true, "NoConflicts", "no conflicts found"),
    }
    if established || clash.is_none() {
        set("Established", true, "InitialNamesAccepted", "the initial names have been accepted");
    } else {
        set("Established", false, "NotAccepted", "not all names are accepted");
    }
    Action::set_status(definition, &before, &after)
}

/// Sets one of `status.conditions`. Its time moves only when it turns from true to false or back.
pub fn set_condition(status: &mut Value, kind: &str, holds: bool, reason: &str, message: &str, now: Timestamp) {
    let mut wanted =
        json!({"type": kind, "status": if holds { "True" } else { "False" }, "lastTransitionTime": time::seconds(now)});
    for (field, text) in [("reason", reason), ("message", message)] {
        wanted.set(field, Some(text).filter(|text| !text.is_empty()));
    }
    match status.items_mut("conditions").iter_mut().find(|found| found["type"] == kind) {
        Some(found) => {
            if found["status"] == wanted["status"] {
                wanted.set("lastTransitionTime", found.remove("lastTransitionTime"));
            }
            *found = wanted;
        }
        None => status.push("conditions", wanted),
    }
}

#[cfg(test)]
mod tests {
    use troupe_model::fixture;

    use super::*;

    fn definition(name: &str, names: Value, status: Value) -> Value {
        json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": name},
            "spec": {"names": names}, "status": status,
        })
    }

    #[test]
    fn a_name_that_the_group_has_given_out_is_refused() {
        let names = json!({"plural": "geese", "kind": "Goose", "shortNames": ["g"]});
        for (neighbour, reasons) in [
            ("goats.farm.test", ["ShortNamesConflict", "NotAccepted"]),
            ("goats.zoo.test", ["NoConflicts", "InitialNamesAccepted"]),
        ] {
            let mut cluster =
                fixture::cluster([definition(neighbour, Value::Null, json!({"acceptedNames": {"singular": "g"}}))]);
            let geese = fixture::put(&mut cluster, definition("geese.farm.test", names.clone(), json!({})));
            let status = decide(&geese, &cluster, Timestamp::UNIX_EPOCH).unwrap().body()["status"].clone();
            assert_eq!([0, 1].map(|index| status["conditions"][index]["reason"].text()), reasons);
            assert_eq!(status["acceptedNames"]["kind"], "Goose");

            let settled = fixture::put(&mut cluster, definition("geese.farm.test", names.clone(), status));
            assert_eq!(decide(&settled, &cluster, Timestamp::MAX), None);
        }
    }
}
