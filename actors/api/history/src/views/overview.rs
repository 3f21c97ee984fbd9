//! Home: what is wrong, the namespaces, and how full the nodes are.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use k8s_openapi::api::core::v1::{Namespace, Node, Pod};
use serde::Serialize;
use smol_str::SmolStr;
use troupe_model::history::Subject;
use troupe_model::problems::Problem;
use troupe_model::{Key, Resource, Status, Timestamp, Typed, time};

use super::digest::{Digest, DigestCache, NodeLoad};
use super::frame::Frame;
use super::health::Health;
use crate::diagnosis::known_resources;
use crate::scene::Scene;
use crate::state::Scope;
use crate::survey::{look, problem};

const MAX_PROBLEMS: usize = 50;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Overview {
    pub frame: Frame,
    /// When the problems and the nodes were looked at, if the cluster may have changed since.
    pub as_of: Option<Timestamp>,
    /// The newest first.
    pub problems: Vec<Problem>,
    pub problem_count: usize,
    pub namespaces: Vec<NamespaceSummary>,
    /// Whether the user sees only the namespaces in which they have rights.
    pub is_confined: bool,
    /// The unwell ones first, and then the fullest.
    pub nodes: Vec<NodeLoad>,
    pub node_count: usize,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NamespaceSummary {
    pub name: SmolStr,
    /// `None` for a user who may not list them.
    pub pods: Option<usize>,
    pub problems: usize,
    pub is_deleting: bool,
}

pub fn overview(scene: &Scene, digests: &DigestCache, max_nodes: usize) -> Result<Overview, Status> {
    let (cluster, time) = (scene.cluster(), scene.state.time);
    let digest =
        if scene.state.is_past() { Arc::new(Digest::of(cluster, time)) } else { digests.recent(cluster, time) };
    let scope = scene.viewer.scope("")?;
    let namespaces = scene.namespaces(&scope);
    let names = BTreeSet::from_iter(namespaces.iter().map(|it| it.key.name.as_str()));
    let mut problems = problems(scene, &digest, &names);
    problems.sort_by_key(|problem| std::cmp::Reverse(problem.since));

    let lists_all_pods = scene.lists(&Pod::RESOURCE, "");
    let summaries = Vec::from_iter(namespaces.iter().map(|namespace| {
        let name = &namespace.key.name;
        let pods = digest.pods_by_namespace.get(name).copied().unwrap_or_default();
        NamespaceSummary {
            name: name.clone(),
            pods: (lists_all_pods || scene.lists(&Pod::RESOURCE, name)).then_some(pods),
            problems: problems.iter().filter(|problem| problem.object.namespace == name.as_str()).count(),
            is_deleting: namespace.meta.is_deleting(),
        }
    }));

    let mut nodes = Vec::from_iter(scene.lists(&Node::RESOURCE, "").then_some(&digest.nodes).into_iter().flatten());
    let node_count = nodes.len();
    let fullness = |node: &NodeLoad| if lists_all_pods { node.fullness() } else { 0.0 };
    let is_fine = |node: &NodeLoad| node.node.health != Health::Unwell;
    nodes.sort_by(|one, other| is_fine(one).cmp(&is_fine(other)).then(fullness(other).total_cmp(&fullness(one))));
    let shown = |node: &NodeLoad| NodeLoad { requested: node.requested.filter(|_| lists_all_pods), ..node.clone() };

    let is_hidden = |resource: &&Resource| {
        let in_each = || !resource.is::<Node>() && names.iter().all(|name| scene.lists(resource, name));
        !scene.lists(resource, "") && !in_each()
    };
    let problem_count = problems.len() + if lists_all_pods { digest.survey.omitted } else { 0 };
    problems.truncate(MAX_PROBLEMS);
    Ok(Overview {
        frame: Frame::of(scene, "", known_resources().filter(is_hidden)),
        as_of: Some(digest.made).filter(|_| !digest.is_exact(cluster, time)),
        problems,
        problem_count,
        namespaces: summaries,
        is_confined: scope != Scope::Cluster,
        nodes: nodes.into_iter().take(max_nodes).map(shown).collect(),
        node_count,
    })
}

/// The digest's problems, where the user would be told the same. Elsewhere the user's own survey is made.
fn problems(scene: &Scene, digest: &Digest, namespaces: &BTreeSet<&str>) -> Vec<Problem> {
    let (cluster, registry) = (scene.cluster(), &scene.viewer.pipeline.registry);
    let key_of = |it: &Subject| registry.owner_key(cluster, &it.namespace, &it.api_version, &it.kind, &it.name);
    let unread = digest.consulted.iter().filter(|collection| !scene.shows("get", collection));
    let mut unread = HashSet::<&str>::from_iter(unread.map(|collection| collection.namespace.as_str()));
    // The digest may tell of an earlier namespace of such a name. A creationTimestamp has whole seconds.
    let newer = cluster.all::<Namespace>(None).filter(|it| time::after(it.meta.created, 1) > digest.made);
    unread.extend(newer.map(|namespace| namespace.key.name.as_str()));
    let is_listed = |key: &Key| scene.lists(&key.resource, &key.namespace);
    let mut told = Vec::new();
    let mut doubtful = BTreeSet::new();
    scene.examining(|examiner| {
        for found in &digest.survey.problems {
            let places = [&found.object, &found.root].map(|subject| subject.namespace.as_str());
            let key = key_of(&found.object).filter(is_listed);
            if key.is_some() && !places.iter().chain(&[""]).any(|place| unread.contains(place)) {
                told.push(found.clone());
                continue;
            }
            doubtful.extend(places.into_iter().filter(|place| namespaces.contains(place)));
            let homeless = key.filter(|key| key.namespace.is_empty()).and_then(|key| cluster.get(&key));
            told.extend(homeless.and_then(|object| examiner.examine(object)).as_ref().map(problem));
        }
        told.retain(|found| !doubtful.contains(found.object.namespace.as_str()));
        for namespace in doubtful {
            told.extend(look(examiner, namespace, &|resource| scene.lists(resource, namespace)).problems);
        }
    });
    let mut seen = HashSet::new();
    told.retain(|found| seen.insert(found.object.uid.clone()));
    told
}
