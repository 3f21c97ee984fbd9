//! A namespace as a map: Ingresses lead to Services, those to workloads and their pods, and those to what they use.

mod workloads;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use k8s_openapi::api::core::v1::{ConfigMap, Namespace, PersistentVolumeClaim, Secret, Service};
use k8s_openapi::api::networking::v1::Ingress;
use serde::Serialize;
use troupe_model::history::Subject;
use troupe_model::problems::Problem;
use troupe_model::{Json, Key, Object, Resource, Selector, Status, Typed};

use self::workloads::{KINDS, MapPod, POD, Workload};
use super::frame::Frame;
use super::health::{Health, Rated};
use super::listing::facts;
use crate::diagnosis::Examiner;
use crate::rewind::keeper;
use crate::scene::Scene;
use crate::survey::look;

/// In each column. The worst are kept.
const MAX_ITEMS: usize = 60;
/// The workloads share these evenly.
const MAX_PODS: usize = 600;
const MAX_PODS_OF_ONE: usize = 120;
const MAX_PROBLEMS: usize = 20;

/// What pods use, with the names of those kinds.
static DEPENDENCIES: [(Resource, &str); 3] = [
    (PersistentVolumeClaim::RESOURCE, "PersistentVolumeClaim"),
    (ConfigMap::RESOURCE, "ConfigMap"),
    (Secret::RESOURCE, "Secret"),
];
static ROUTES: [Resource; 2] = [Ingress::RESOURCE, Service::RESOURCE];

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NamespaceMap {
    pub frame: Frame,
    pub exists: bool,
    pub is_deleting: bool,
    pub problems: Vec<Problem>,
    pub problem_count: usize,
    pub ingresses: Vec<MapItem>,
    pub services: Vec<MapItem>,
    pub workloads: Vec<MapItem>,
    pub dependencies: Vec<MapItem>,
    /// How many more items there are.
    pub omitted: usize,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct MapItem {
    pub id: String,
    #[serde(flatten)]
    pub rated: Rated,
    /// Its kind's own columns.
    pub facts: Vec<(String, String)>,
    /// The items in the next column that it leads to.
    pub leads_to: BTreeSet<String>,
    /// Of a workload: some of its pods, and how many it has in each state.
    pub pods: Vec<MapPod>,
    pub tally: BTreeMap<Health, usize>,
    pub images: Vec<String>,
}

/// With a `search`, it has the items whose names hold that text, and those that are linked to such a workload.
pub fn map(scene: &Scene, namespace: &str, search: &str) -> Result<NamespaceMap, Status> {
    scene.examining(|examiner| Mapper { scene, examiner, namespace, search, omitted: 0 }.draw())
}

struct Mapper<'a> {
    scene: &'a Scene<'a>,
    examiner: &'a Examiner<'a>,
    namespace: &'a str,
    search: &'a str,
    omitted: usize,
}

impl<'a> Mapper<'a> {
    fn draw(mut self) -> Result<NamespaceMap, Status> {
        let Self { scene, examiner, namespace, .. } = self;
        let mut workloads = workloads::gather(scene, namespace);
        workloads.retain(|it| [it.top].iter().chain(&it.pods).any(|object| self.is_sought(&object.key)));
        let workloads = self.worst(workloads, |workload| Rated::of(examiner, workload.top).health);

        let selected = |service: &Arc<Object>| {
            let labels = service.field(&["spec", "selector"]);
            let selector = Selector::from_labels(labels.entries().map(|(name, value)| (name, value.text())));
            let chosen = workloads.iter().filter(|it| !selector.is_empty() && it.is_selected_by(&selector));
            chosen.map(|workload| workload.top.key.clone()).collect()
        };
        let services = self.routes(&Service::RESOURCE, selected)?;
        let is_drawn = |key: &Key| services.iter().any(|service| service.id == key.to_string());
        let ingresses = self.routes(&Ingress::RESOURCE, |it| backends(it).into_iter().filter(is_drawn).collect())?;

        let share = (MAX_PODS / workloads.len().max(1)).min(MAX_PODS_OF_ONE);
        let mut used = BTreeSet::new();
        let workloads = workloads.iter().map(|workload| self.workload(workload, share, &mut used));
        let workloads = workloads.collect::<Result<_, _>>()?;
        let dependencies = self.dependencies(used)?;

        let mut survey = look(examiner, namespace, &|resource| scene.lists(resource, namespace));
        let problem_count = survey.problems.len() + survey.omitted;
        survey.problems.truncate(MAX_PROBLEMS);
        let dependency_kinds = DEPENDENCIES.iter().map(|(resource, _)| resource);
        let drawn = ROUTES.iter().chain(&KINDS).chain([&POD]).chain(dependency_kinds);
        let own = scene.cluster().find::<Namespace>("", namespace);
        Ok(NamespaceMap {
            frame: Frame::of(scene, namespace, drawn.filter(|resource| !scene.lists(resource, namespace))),
            exists: own.is_some(),
            is_deleting: own.is_some_and(|own| own.meta.is_deleting()),
            problems: survey.problems,
            problem_count,
            ingresses,
            services,
            workloads,
            dependencies,
            omitted: self.omitted,
        })
    }

    fn is_sought(&self, key: &Key) -> bool {
        key.name.contains(self.search)
    }

    fn listed(&self, resource: &Resource) -> impl Iterator<Item = &'a Arc<Object>> + use<'a> {
        let objects = self.scene.cluster().list(resource, Some(self.namespace));
        self.scene.lists(resource, self.namespace).then_some(objects).into_iter().flatten()
    }

    /// As many as a column holds, of the lowest ranks. They keep their order, so nothing jumps when its health changes.
    fn worst<T, R: Ord>(&mut self, items: Vec<T>, rank: impl Fn(&T) -> R) -> Vec<T> {
        self.omitted += items.len().saturating_sub(MAX_ITEMS);
        let mut numbered = Vec::from_iter(items.into_iter().enumerate());
        numbered.sort_by_cached_key(|(_, item)| rank(item));
        numbered.truncate(MAX_ITEMS);
        numbered.sort_by_key(|(number, _)| *number);
        numbered.into_iter().map(|(_, item)| item).collect()
    }

    fn item(&self, object: &Arc<Object>, leads_to: &BTreeSet<Key>) -> Result<MapItem, Status> {
        Ok(MapItem {
            facts: facts(self.scene, object)?,
            leads_to: leads_to.iter().map(Key::to_string).collect(),
            ..MapItem::new(&object.key, Rated::of(self.examiner, object))
        })
    }

    fn routes(
        &mut self,
        resource: &Resource,
        targets: impl Fn(&Arc<Object>) -> BTreeSet<Key>,
    ) -> Result<Vec<MapItem>, Status> {
        let routes = self.listed(resource).map(|object| (object, targets(object)));
        let routes = routes.filter(|(object, targets)| !targets.is_empty() || self.is_sought(&object.key)).collect();
        let examiner = self.examiner;
        let routes = self.worst(routes, |(object, targets)| (Rated::of(examiner, object).health, targets.is_empty()));
        routes.iter().map(|(object, targets)| self.item(object, targets)).collect()
    }

    fn workload(&self, workload: &Workload, max_pods: usize, used: &mut BTreeSet<Key>) -> Result<MapItem, Status> {
        let drawing = workload.draw(self.examiner, max_pods);
        let is_drawn = |key: &Key| DEPENDENCIES.iter().any(|(resource, _)| *resource == key.resource);
        let is_the_clusters = |key: &Key| key.is::<ConfigMap>() && key.name == "kube-root-ca.crt";
        let needs = BTreeSet::from_iter(drawing.needs.into_iter().filter(|key| is_drawn(key) && !is_the_clusters(key)));
        let item = self.item(workload.top, &needs)?;
        used.extend(needs);
        Ok(MapItem { pods: drawing.pods, tally: drawing.tally, images: drawing.images, ..item })
    }

    /// What the workloads use, whether or not it exists, and what else people have put here.
    fn dependencies(&mut self, used: BTreeSet<Key>) -> Result<Vec<MapItem>, Status> {
        let others = DEPENDENCIES.iter().flat_map(|(resource, _)| self.listed(resource));
        let others = others.filter(|it| self.is_sought(&it.key) && keeper(it).is_none()).map(|it| &it.key);
        let keys = Vec::from_iter(BTreeSet::from_iter(used.iter().chain(others)));
        let keys = self.worst(keys, |key| !used.contains(key));
        let item = |key: &Key| {
            let is_shown = self.scene.lists(&key.resource, self.namespace) || self.scene.shows("get", key);
            match self.scene.cluster().get(key) {
                Some(object) if is_shown => self.item(object, &BTreeSet::new()),
                _ => Ok(MapItem::unseen(key, if is_shown { Health::Missing } else { Health::Hidden })),
            }
        };
        keys.into_iter().map(item).collect()
    }
}

impl MapItem {
    fn new(key: &Key, rated: Rated) -> Self {
        Self {
            id: key.to_string(),
            rated,
            facts: Vec::new(),
            leads_to: BTreeSet::new(),
            pods: Vec::new(),
            tally: BTreeMap::new(),
            images: Vec::new(),
        }
    }

    /// A dependency of which only its name is known.
    fn unseen(key: &Key, health: Health) -> Self {
        let kind = DEPENDENCIES.iter().find(|(resource, _)| *resource == key.resource).map_or("", |(_, kind)| kind);
        let object = Subject {
            api_version: "v1".into(),
            kind: kind.into(),
            namespace: key.namespace.to_string(),
            name: key.name.to_string(),
            uid: String::new(),
        };
        Self::new(key, Rated { object, health, message: None })
    }
}

fn backends(ingress: &Object) -> Vec<Key> {
    let spec = ingress.field(&["spec"]);
    let paths = spec["rules"].items().iter().flat_map(|rule| rule["http"]["paths"].items());
    let backends = paths.map(|path| &path["backend"]).chain([&spec["defaultBackend"]]);
    let names = backends.filter_map(|backend| backend["service"]["name"].as_str());
    names.map(|name| Key::of::<Service>(&ingress.key.namespace, name)).collect()
}
