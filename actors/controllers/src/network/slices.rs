//! Packs endpoints into EndpointSlices with few writes, since every write goes to every node.

use std::collections::BTreeMap;

use k8s_openapi::api::discovery::v1::{Endpoint, EndpointPort, EndpointSlice};
use serde_json::{Value, json};
use troupe_model::json::merge_difference;
use troupe_model::network::SERVICE_NAME_LABEL;
use troupe_model::{Action, Json, Key, Object, names};

use super::backends::labels_of;
use crate::framework::{Context, Plan, PlanResult};

const SLICE_SIZE: usize = 100;
const MANAGED_BY: &str = "endpointslice.kubernetes.io/managed-by";

/// An endpoint's first address and the name of its target: pods on the host's network share addresses.
type EndpointIdentity = (String, Option<String>);

/// Endpoints that can share a slice.
struct SliceGroup {
    family: String,
    ports: Vec<EndpointPort>,
    endpoints: BTreeMap<EndpointIdentity, Endpoint>,
}

/// One slice as it is to be.
struct Draft<'a> {
    stored: Option<(&'a Object, &'a EndpointSlice)>,
    endpoints: Vec<Endpoint>,
}

/// What the slices of one owner should list.
#[derive(Default)]
pub struct DesiredSlices(Vec<SliceGroup>);

impl DesiredSlices {
    pub fn add(&mut self, family: &str, ports: Vec<EndpointPort>, endpoint: Endpoint) {
        self.group(family, ports).endpoints.entry(identity(&endpoint)).or_insert(endpoint);
    }

    /// Asks for an empty slice if the family has no endpoint, so that readers can tell none from not yet known.
    pub fn at_least_a_placeholder(&mut self, family: &str) {
        if self.0.iter().all(|group| group.family != family) {
            self.group(family, Vec::new());
        }
    }

    fn group(&mut self, family: &str, ports: Vec<EndpointPort>) -> &mut SliceGroup {
        match self.0.iter().position(|group| group.family == family && group.ports == ports) {
            Some(place) => &mut self.0[place],
            None => self.0.push_mut(SliceGroup { family: family.into(), ports, endpoints: BTreeMap::new() }),
        }
    }

    /// Makes the slices that `manager` keeps for `owner` list exactly this, and carry `labels`.
    pub fn plan(
        self,
        owner: &Object,
        manager: &str,
        mut labels: Value,
        context: &Context,
        plan: &mut Plan,
    ) -> PlanResult {
        labels.set(MANAGED_BY, manager);
        labels.set(SERVICE_NAME_LABEL, owner.key.name.as_str());
        let managed = context.children::<EndpointSlice>(owner).filter(|slice| !slice.meta.is_deleting());
        let managed = managed.filter(|slice| slice.meta.labels.get(MANAGED_BY) == Some(manager));
        let mut spare: Vec<(&Object, &EndpointSlice)> =
            managed.map(|it| Ok((it, it.decoded()?))).collect::<PlanResult<_>>()?;

        let mut drafts = Vec::new();
        for mut group in self.0 {
            let packed = group.pack(&mut spare);
            drafts.push((group, packed));
        }
        let prefix = format!("{}-", owner.key.name);
        let mut entropy = context.entropy;
        for (group, packed) in drafts {
            for Draft { stored, endpoints } in packed {
                let recycled = || spare.extract_if(.., |(_, slice)| slice.address_type == group.family).next();
                if let Some((object, slice)) = stored.or_else(recycled) {
                    let relabelled = merge_difference(&labels_of(object), &labels);
                    if relabelled.is_some() || slice.endpoints != endpoints || ports(slice) != group.ports {
                        let metadata = json!({"labels": relabelled.unwrap_or(json!({}))});
                        plan.act(Action::patch(
                            object,
                            json!({"metadata": metadata, "endpoints": endpoints, "ports": group.ports}),
                        ));
                    }
                    continue;
                }
                let key = Key::of::<EndpointSlice>(&owner.key.namespace, &names::generate(&prefix, entropy));
                entropy = entropy.wrapping_add(1);
                let metadata =
                    json!({"generateName": prefix, "labels": labels, "ownerReferences": [owner.as_controller()]});
                let slice = json!({"metadata": metadata, "addressType": group.family, "endpoints": endpoints, "ports": group.ports});
                plan.act(Action::create(key, slice)).on_failure(
                    owner,
                    "FailedToUpdateEndpointSlices",
                    "Error creating an EndpointSlice",
                );
            }
        }
        // An endpoint that moves is listed twice for a moment, rather than not at all.
        plan.then();
        for (unused, _) in spare {
            plan.act(Action::delete(unused));
        }
        Ok(())
    }
}

impl SliceGroup {
    /// Leaves endpoints in the slices that have them, and takes those slices out of `spare`.
    fn pack<'a>(&mut self, spare: &mut Vec<(&'a Object, &'a EndpointSlice)>) -> Vec<Draft<'a>> {
        let mut drafts = Vec::new();
        spare.retain(|&(object, slice)| {
            let listed =
                slice.endpoints.iter().filter(|_| slice.address_type == self.family && ports(slice) == self.ports);
            let endpoints: Vec<_> = listed.filter_map(|endpoint| self.endpoints.remove(&identity(endpoint))).collect();
            let unused = endpoints.is_empty();
            if !unused {
                drafts.push(Draft { stored: Some((object, slice)), endpoints });
            }
            unused
        });
        // Newcomers go first where a write is due anyway.
        drafts.sort_by_key(|draft| draft.stored.is_some_and(|(_, slice)| slice.endpoints == draft.endpoints));
        let mut newcomers = std::mem::take(&mut self.endpoints).into_values();
        for draft in &mut drafts {
            draft.endpoints.extend(newcomers.by_ref().take(SLICE_SIZE.saturating_sub(draft.endpoints.len())));
        }
        while newcomers.len() > 0 || drafts.is_empty() {
            drafts.push(Draft { stored: None, endpoints: newcomers.by_ref().take(SLICE_SIZE).collect() });
        }
        drafts
    }
}

fn identity(endpoint: &Endpoint) -> EndpointIdentity {
    let target = endpoint.target_ref.as_ref().and_then(|target| target.name.clone());
    (endpoint.addresses.first().cloned().unwrap_or_default(), target)
}

fn ports(slice: &EndpointSlice) -> &[EndpointPort] {
    slice.ports.as_deref().unwrap_or_default()
}
