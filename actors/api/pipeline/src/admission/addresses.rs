//! Keeps one namespace from taking the addresses and host names on which others are served.

use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::networking::v1::Ingress;
use serde_json::Value;
use troupe_model::ingress::{self, HostOwners, SHARE_HOSTS};
use troupe_model::{Json, Object, Revision, Status};

use super::Attributes;
use crate::attempt::Attempt;
use crate::auth::Access;

/// Every node sends a Service the traffic for its `externalIPs`, whoever has those addresses. An address in its status
/// does the same, so the one right covers both.
pub fn check_external_ips(attempt: &mut Attempt, change: &Attributes, service: &Value) -> Result<(), Status> {
    let reach = |service: &Value| ["externalIPs", "ports"].map(|field| service["spec"][field].clone());
    let has_any = change.writes::<Service>() && !service["spec"]["externalIPs"].items().is_empty();
    let may = || attempt.authorizer().allows(&attempt.request.user, Access::to("update", &attempt.key, "status"));
    if has_any && change.old.map(reach) != Some(reach(service)) && !may() {
        return Err(attempt.forbid(
            "spec.externalIPs can take any address in or beyond the cluster, so setting them or their ports needs the \
             right to update services/status",
        ));
    }
    Ok(())
}

/// Routing goes by age, which would let an old Ingress be edited to take a newer one's host.
pub fn check_hosts(attempt: &mut Attempt, change: &Attributes, object: &Value) -> Result<(), Status> {
    if !change.writes::<Ingress>() {
        return Ok(());
    }
    let is_ours = |object: &Value| {
        ingress::is_built_in(
            &Object::new(attempt.key.clone(), Revision::default(), Object::encode(object)),
            &attempt.cluster,
        )
    };
    if !is_ours(object) {
        return Ok(());
    }
    let had = change.old.filter(|old| is_ours(old)).map(|old| ingress::hosts(&old["spec"])).unwrap_or_default();
    let owners = HostOwners::of(&ingress::built_in(&attempt.cluster));
    if let Some(host) =
        ingress::hosts(&object["spec"]).difference(&had).find(|it| !owners.allows(&attempt.key.namespace, it))
    {
        let what = if host.is_empty() { "requests for no particular host".into() } else { format!("the host {host}") };
        return Err(attempt.forbid(format_args!(
            "another namespace is served on {what}, and can share that with the annotation {SHARE_HOSTS}"
        )));
    }
    let guard = ingress::unmet_guard(&object["metadata"]["annotations"]);
    attempt
        .warnings
        .extend(guard.map(|name| format!("Troupe cannot do what {name} asks, so this Ingress answers 403")));
    Ok(())
}
