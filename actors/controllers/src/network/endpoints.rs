//! Lists the pods of each Service that has a selector in the older form, one Endpoints object.

use k8s_openapi::api::core::v1::{EndpointAddress, EndpointPort, EndpointSubset, Endpoints, Pod, Service};
use serde_json::json;
use troupe_model::json::merge_difference;
use troupe_model::{Action, Delta, Json, Key, Snapshot};

use super::backends::{self, Selecting, labels_of};
use crate::framework::{Context, Controller, Plan, PlanResult, Watch, annotation, wake};

const NAME: &str = "endpoint-controller";
const MANAGED_BY: &str = "endpoints.kubernetes.io/managed-by";
const OVER_CAPACITY: &str = "endpoints.kubernetes.io/over-capacity";
const CAPACITY: usize = 1000;

pub const CONTROLLER: Controller = Controller::of_keys(
    NAME,
    &[Watch::on::<Service>(wake::itself), Watch::on::<Pod>(backends::services), Watch::on::<Endpoints>(edited)],
    decide,
);

/// Endpoints made by hand may come before their Service, and must not be taken for left over.
fn edited(delta: &Delta, cluster: &Snapshot) -> Vec<Key> {
    let service = Key::of::<Service>(&delta.key.namespace, &delta.key.name);
    let ours = delta.after.as_ref().is_some_and(|endpoints| endpoints.meta.labels.get(MANAGED_BY) == Some(NAME));
    (ours || cluster.get(&service).is_some()).then_some(service).into_iter().collect()
}

fn decide(key: &Key, context: &Context, plan: &mut Plan) -> PlanResult {
    let stored = context.find::<Endpoints>(&key.namespace, &key.name)?;
    let Some(object) = context.get(key)? else {
        if let Some((left_over, _)) = stored.filter(|(object, _)| !object.meta.is_deleting()) {
            plan.act(Action::delete(left_over));
        }
        return Ok(());
    };
    let Some(service) = Selecting::of(object)? else { return Ok(()) };
    let (subsets, truncated) = subsets(&service, context)?;
    let mut labels = service.labels();
    let truncated = truncated.then_some("truncated");
    labels.set(MANAGED_BY, NAME);

    let action = match stored {
        None => {
            let annotations = truncated.map(|truncated| json!({OVER_CAPACITY: truncated}));
            let endpoints = json!({"metadata": {"labels": labels, "annotations": annotations}, "subsets": subsets});
            Action::create(Key::of::<Endpoints>(&key.namespace, &key.name), endpoints)
        }
        Some((object, endpoints)) => {
            let relabelled = merge_difference(&labels_of(object), &labels);
            if relabelled.is_none()
                && endpoints.subsets.as_deref().unwrap_or_default() == subsets
                && annotation(&endpoints.metadata, OVER_CAPACITY) == truncated
            {
                return Ok(());
            }
            let metadata =
                json!({"labels": relabelled.unwrap_or(json!({})), "annotations": {OVER_CAPACITY: truncated}});
            Action::patch(object, json!({"metadata": metadata, "subsets": subsets}))
        }
    };
    plan.act(action).on_failure(object, "FailedToUpdateEndpoint", "Failed to update endpoint");
    Ok(())
}

/// The addresses grouped by their ports, and whether some did not fit. Those that are not ready are left out first.
fn subsets(service: &Selecting, context: &Context) -> PlanResult<(Vec<EndpointSubset>, bool)> {
    let mut backends = service.backends(service.families().first().copied().unwrap_or_default(), context)?;
    let portless = service.spec.ports.as_ref().is_none_or(Vec::is_empty);
    backends.retain(|it| (service.publishes_unready() || !it.pod.is_deleting()) && (portless || !it.ports.is_empty()));
    backends.sort_by_key(|backend| (!backend.pod.is_ready(), backend.address));
    let truncated = backends.len() > CAPACITY;

    let mut subsets: Vec<EndpointSubset> = Vec::new();
    for backend in backends.into_iter().take(CAPACITY) {
        let address = EndpointAddress {
            ip: backend.address.into(),
            node_name: backend.pod.node().map(Into::into),
            target_ref: Some(backend.reference()),
            hostname: backend.hostname,
        };
        let ports = backend.ports.into_iter().map(|port| EndpointPort {
            name: port.name.filter(|name| !name.is_empty()),
            port: port.port.unwrap_or_default(),
            protocol: port.protocol,
            app_protocol: port.app_protocol,
        });
        let ports = (!portless).then(|| ports.collect());
        let subset = match subsets.iter().position(|subset| subset.ports == ports) {
            Some(place) => &mut subsets[place],
            None => subsets.push_mut(EndpointSubset { ports, ..EndpointSubset::default() }),
        };
        let ready = service.publishes_unready() || backend.pod.is_ready();
        let list = if ready { &mut subset.addresses } else { &mut subset.not_ready_addresses };
        list.get_or_insert_default().push(address);
    }
    Ok((subsets, truncated))
}

#[cfg(test)]
mod tests {
    use super::backends::fixtures::{backend, service};
    use super::*;
    use crate::framework::check::*;

    #[test]
    #[rustfmt::skip]
    fn endpoints_list_the_pods() {
        let by_hand = object("Endpoints", "web", json!({}));
        let ours = by_hand.clone().labelled(MANAGED_BY, NAME);
        check(&CONTROLLER, [
            ("made", vec![service(), backend(1), backend(2).in_phase("Running"), backend(3).deleting()],
                &["create endpoints/web addresses.0.ip=10.0.0.1 notReadyAddresses.0.ip=10.0.0.2 ports.0.port=8080 !ip=10.0.0.3"]),
            ("published early", vec![service().spec(json!({"publishNotReadyAddresses": true})), ours.clone(), backend(2).in_phase("Running")],
                &["patch addresses.0.ip=10.0.0.2"]),
            ("nothing new", vec![service(), ours.clone()], &[]),
            ("too many", (0..1001).map(backend).chain([service()]).collect(), &["create io/over-capacity=truncated !addresses.1000"]),
            ("left over", vec![ours], &["delete endpoints/web"]),
            ("by hand, before the Service", vec![by_hand.clone()], &[]),
            ("by hand, with no selector", vec![by_hand, service().spec(json!({"selector": null})), backend(1)], &[]),
        ]);
    }
}
