//! Accepts the names of a CustomResourceDefinition, and establishes it, unless another of its group has them.
//!
//! A key is a whole API group, so that two CRDs cannot both be given a name.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::Value;
use troupe_model::kinds::CRDS;
use troupe_model::{Condition, Json, Key};

use crate::framework::{Context, Controller, Plan, PlanResult, Report, Watch};

/// The fields of `names` that must be unique, each with the space that it shares and the reason given for a clash.
const UNIQUE: [(&str, NameScope, &str); 5] = [
    ("plural", NameScope::Resources, "PluralConflict"),
    ("singular", NameScope::Resources, "SingularConflict"),
    ("shortNames", NameScope::Resources, "ShortNamesConflict"),
    ("kind", NameScope::Kinds, "KindConflict"),
    ("listKind", NameScope::Kinds, "ListKindConflict"),
];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum NameScope {
    Resources,
    Kinds,
}

pub const CONTROLLER: Controller = Controller::of_keys(
    "crd-naming-controller",
    &[Watch::on_any(|resource| *resource == CRDS, |delta, _| vec![CRDS.key("", group_of(&delta.key))])],
    decide,
);

/// A CRD without its schemas, which are nearly all of it.
#[derive(Deserialize)]
struct Outline {
    spec: Naming,
    #[serde(default)]
    status: Value,
}

#[derive(Deserialize)]
struct Naming {
    names: Value,
}

impl k8s_openapi::Resource for Outline {
    const API_VERSION: &str = "apiextensions.k8s.io/v1";
    const GROUP: &str = "apiextensions.k8s.io";
    const KIND: &str = "CustomResourceDefinition";
    const VERSION: &str = "v1";
    const URL_PATH_SEGMENT: &str = "customresourcedefinitions";
    type Scope = k8s_openapi::ClusterResourceScope;
}

fn group_of(crd: &Key) -> &str {
    crd.name.split_once('.').map_or("", |(_, group)| group)
}

fn words(field: &Value) -> impl Iterator<Item = &str> {
    field.as_str().into_iter().chain(field.texts())
}

/// Which CRD of a group holds each name.
#[derive(Default)]
struct Holders<'a>(HashMap<(NameScope, String), &'a Key>);

impl<'a> Holders<'a> {
    fn grant(&mut self, crd: &'a Key, accepted: &Value) {
        for (field, space, _) in UNIQUE {
            self.0.extend(words(&accepted[field]).map(|word| ((space, word.to_owned()), crd)));
        }
    }

    fn is_anothers(&self, space: NameScope, word: &str, crd: &Key) -> bool {
        self.0.get(&(space, word.to_owned())).is_some_and(|holder| *holder != crd)
    }
}

/// A name that is given up stays taken until that has been written, which wakes the group again.
fn decide(group: &Key, context: &Context, plan: &mut Plan) -> PlanResult {
    let crds = context.cluster.list(&CRDS, None).filter(|crd| group_of(&crd.key) == group.name);
    let crds = crds.map(|crd| Ok((crd, crd.decoded::<Outline>()?))).collect::<PlanResult<Vec<_>>>()?;
    let mut holders = Holders::default();
    crds.iter().for_each(|(crd, outline)| holders.grant(&crd.key, &outline.status["acceptedNames"]));

    for (crd, Outline { spec: Naming { names: wanted }, status }) in crds {
        let mut report = Report::over(crd, status.clone(), context.now);
        let mut accepted = report.get("acceptedNames").clone();
        accepted.set("categories", wanted["categories"].clone());
        let mut clash = None;
        for (field, space, reason) in UNIQUE {
            match words(&wanted[field]).find(|word| holders.is_anothers(space, word, &crd.key)) {
                Some(word) => {
                    clash = Some(Condition::new("NamesAccepted", false, reason, format!("{word:?} is already in use")))
                }
                None => accepted.set(field, wanted[field].clone()),
            }
        }
        holders.grant(&crd.key, &accepted);
        report.set("acceptedNames", accepted);
        let established = match clash.is_none() || report.condition("Established")["status"] == "True" {
            true => Condition::new("Established", true, "InitialNamesAccepted", "the initial names have been accepted"),
            false => Condition::new("Established", false, "NotAccepted", "not all names are accepted"),
        };
        report.set_condition(clash.unwrap_or(Condition::new(
            "NamesAccepted",
            true,
            "NoConflicts",
            "no conflicts found",
        )));
        report.set_condition(established);
        plan.act_if(report.action());
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::framework::check::*;

    #[test]
    #[rustfmt::skip]
    fn a_name_is_given_out_once_in_a_group() {
        let crd = |name, kind: &str| object("CustomResourceDefinition", name, json!({"spec": {"names": {"kind": kind, "shortNames": ["g"]}}}));
        let condition = |name, reason, message| json!({"type": name, "status": "True", "reason": reason, "message": message});
        let settled = crd("goats.farm.test", "Goat").status(json!({
            "acceptedNames": {"kind": "Goat", "shortNames": ["g"]},
            "conditions": [
                condition("NamesAccepted", "NoConflicts", "no conflicts found"),
                condition("Established", "InitialNamesAccepted", "the initial names have been accepted"),
            ],
        }));
        const ACCEPTED: &str = "status NamesAccepted.reason=NoConflicts Established.status=True";
        const REFUSED: &str = "status NamesAccepted.reason=ShortNamesConflict Established.status=False";
        check(&CONTROLLER, [
            ("settled", vec![settled.clone()], &[]),
            ("taken", vec![settled.clone(), crd("geese.farm.test", "Goose")], &[REFUSED]),
            ("in another group", vec![settled, crd("geese.zoo.test", "Goose")], &[ACCEPTED]),
            ("both are new", vec![crd("geese.farm.test", "Goose"), crd("goats.farm.test", "Goat")], &[ACCEPTED, REFUSED]),
        ]);
    }
}
