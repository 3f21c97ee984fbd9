//! Nothing is made in a namespace that is missing or going, and the cluster's own namespaces stay.

use k8s_openapi::api::core::v1::Namespace;
use serde_json::Value;
use troupe_model::store::Guard;
use troupe_model::{Key, Status};

use super::{AdmissionVerb, Attributes};
use crate::attempt::Attempt;

const PERMANENT: [&str; 3] = ["default", "kube-system", "kube-public"];

pub fn require_active(attempt: &mut Attempt, change: &Attributes, _: &mut Value) -> Result<(), Status> {
    if change.verb == AdmissionVerb::Delete
        && change.resource.is::<Namespace>()
        && PERMANENT.contains(&attempt.key.name.as_str())
    {
        return Err(attempt.forbid("this namespace may not be deleted"));
    }
    if change.verb != AdmissionVerb::Create
        || attempt.key.namespace.is_empty()
        || change.resource.group == "authorization.k8s.io"
    {
        return Ok(());
    }
    let key = Key::of::<Namespace>("", &attempt.key.namespace);
    let namespace = attempt.cluster.get(&key).ok_or_else(|| Status::not_found(&key))?;
    if namespace.meta.is_deleting() {
        let name = &key.name;
        return Err(attempt
            .forbid(format_args!("unable to create new content in namespace {name} because it is being terminated"))
            .with_cause(
                "NamespaceTerminating",
                "metadata.namespace",
                format_args!("namespace {name} is being terminated"),
            ));
    }
    // So that nothing slips in after the namespace's controller has emptied it.
    attempt.guard(Guard { revision: Some(namespace.revision), key });
    Ok(())
}
