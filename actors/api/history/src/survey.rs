//! All that is unwell in a namespace or the cluster, one cause each.

use std::collections::{HashMap, HashSet};

use k8s_openapi::api::core::v1::{Event, Namespace, Node, Pod};
use troupe_model::history::Subject;
use troupe_model::problems::{Problem, Survey};
use troupe_model::{Key, Resource, Status, Timestamp, User};
use troupe_pipeline::auth::{Access, Authorizer};

use crate::diagnosis::{Examiner, Trouble, known_resources};

const MAX_PROBLEMS: usize = 1000;

/// An empty `namespace` means all, and what has none. It takes time in proportion to the objects there.
pub fn survey(authorizer: Authorizer, user: &User, namespace: &str, now: Timestamp) -> Result<Survey, Status> {
    require_some_view(authorizer, user, namespace)?;
    let may = |verb, key: &Key| authorizer.allows(user, Access::to(verb, key, ""));
    let may_get = |key: &Key| may("get", key);
    Ok(look(&Examiner::new(authorizer.cluster, now, &may_get), namespace, &|it| may("list", &it.key(namespace, ""))))
}

/// Questions about a whole namespace are for those who may list something there.
pub(crate) fn require_some_view(authorizer: Authorizer, user: &User, namespace: &str) -> Result<(), Status> {
    let may_list = |resource: &Resource| authorizer.allows(user, Access::to("list", &resource.key(namespace, ""), ""));
    match authorizer.cluster.resources().any(may_list) {
        true => Ok(()),
        false => authorizer.require(user, Access::to("list", &Key::of::<Pod>(namespace, ""), "")),
    }
}

pub(crate) fn look(examiner: &Examiner, namespace: &str, may_list: &dyn Fn(&Resource) -> bool) -> Survey {
    let &Examiner { cluster, now, may_get, .. } = examiner;
    let scope = Some(namespace).filter(|name| !name.is_empty());
    let resources = cluster.resources().filter(|resource| !resource.is::<Event>() && may_list(resource));
    let mut objects = Vec::from_iter(resources.flat_map(|resource| cluster.list(resource, scope)));
    objects.extend(cluster.find::<Namespace>("", namespace).filter(|it| may_get(&it.key)));
    // An owner speaks for its dependents. A Node does not, though it owns its static pods.
    let owners: HashSet<_> = objects.iter().filter(|it| !it.key.is::<Node>()).map(|it| &it.meta.uid).collect();
    let tops = objects.iter().filter(|it| !it.meta.owners.iter().any(|owner| owners.contains(&owner.uid)));
    let troubles = Vec::from_iter(tops.filter_map(|it| examiner.examine(it)).filter(|it| it.is_unwell(now)));
    let omitted = troubles.len().saturating_sub(MAX_PROBLEMS);
    // The namespaces take turns, so that one with many troubles does not crowd out the others.
    let mut turns = HashMap::<_, usize>::new();
    let mut ranked = Vec::from_iter(troubles.iter().map(|trouble| {
        (*turns.entry(&trouble.subject().key.namespace).and_modify(|turn| *turn += 1).or_default(), trouble)
    }));
    ranked.sort_by_key(|(turn, _)| *turn);
    let mut problems = Vec::from_iter(ranked.into_iter().take(MAX_PROBLEMS).map(|(_, trouble)| problem(trouble)));
    problems.sort_by_cached_key(|it| (it.object.namespace.clone(), it.object.name.clone()));
    let hidden =
        known_resources().filter(|resource| !may_list(resource) && (scope.is_none() || !resource.is::<Node>()));
    Survey { problems, omitted, hidden: hidden.map(ToString::to_string).collect() }
}

pub(crate) fn problem(trouble: &Trouble) -> Problem {
    Problem {
        object: Subject::of(trouble.subject()),
        root: Subject::of(&trouble.root),
        reason: trouble.reason.clone(),
        message: trouble.message(),
        evidence: trouble.evidence.clone(),
        advice: trouble.advice.clone(),
        since: trouble.since,
    }
}
