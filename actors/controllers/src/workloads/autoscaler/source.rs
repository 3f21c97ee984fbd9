//! Where each metric of an autoscaler is read: from the pods' usage, or from an adapter.

use k8s_openapi::api::autoscaling::v2::{CrossVersionObjectReference, MetricIdentifier, MetricSpec};
use troupe_model::usage::{MetricSubject, ReadMetric};
use troupe_model::{Selector, Snapshot, kinds};

use crate::framework::{Context, MetricResult, Plan, UsageResult};

pub enum Reading<'a> {
    Usage(&'a UsageResult),
    Values(&'a MetricResult),
    /// It cannot even be asked for, for this reason.
    Impossible(String),
}

/// `pods` picks those of the autoscaler's target. On `None`, return, as for [`Plan::ask`].
pub fn read<'a>(
    metric: &MetricSpec,
    namespace: &str,
    pods: &Selector,
    context: &Context<'a>,
    plan: &mut Plan,
) -> Option<Reading<'a>> {
    let (identifier, subject) = match metric {
        MetricSpec { pods: Some(it), .. } => (&it.metric, Ok(MetricSubject::Pods(pods.to_string()))),
        MetricSpec { object: Some(it), .. } => (&it.metric, described(&it.described_object, context.cluster)),
        MetricSpec { external: Some(it), .. } => (&it.metric, Ok(MetricSubject::External)),
        _ => return plan.usage(namespace, context).map(Reading::Usage),
    };
    let MetricIdentifier { name, selector } = identifier;
    let selector = selector.as_ref().map(|selector| Selector::from(selector).to_string()).unwrap_or_default();
    match subject {
        Ok(subject) => {
            let request = ReadMetric { namespace: namespace.into(), name: name.clone(), selector, subject };
            plan.metric(request, context).map(Reading::Values)
        }
        Err(why) => Some(Reading::Impossible(why)),
    }
}

/// Whichever Namespace is named, it is the autoscaler's own: it must not see into another.
fn described(object: &CrossVersionObjectReference, cluster: &Snapshot) -> Result<MetricSubject, String> {
    match (kinds::group_of(object.api_version.as_deref().unwrap_or_default()), object.kind.as_str()) {
        ("", "Namespace") => Ok(MetricSubject::Namespace),
        (group, kind) => match troupe_kinds::resource_of(cluster, group, kind) {
            Some((resource, _)) => Ok(MetricSubject::Object(resource, object.name.clone())),
            None => Err(format!("no matches for kind {kind:?} in group {group:?}")),
        },
    }
}
