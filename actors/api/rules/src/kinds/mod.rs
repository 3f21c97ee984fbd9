//! The row of each kind, and the table that finds it.

mod address_range;
mod admission_policy;
mod api_service;
mod autoscaler;
mod certificate_request;
pub mod claim;
mod component_status;
mod config_map;
mod controller_revision;
mod cron_job;
mod custom;
mod daemon_set;
mod definition;
mod deployment;
mod devices;
mod disruption_budget;
mod endpoint_slice;
mod endpoints;
mod event;
mod flow_control;
mod ingress;
mod job;
mod lease;
mod limit_range;
mod namespace;
mod network_policy;
mod node;
mod persistent_volume;
mod pod;
mod pod_template;
mod priority_class;
mod rbac;
mod replica_set;
pub mod requests;
mod resource_quota;
mod runtime_class;
mod secret;
mod service;
mod service_account;
mod stateful_set;
mod storage_class;
mod storage_driver;
mod webhooks;
mod workload;

use serde_json::Value;
use troupe_model::kinds::Kind;

use crate::Rules;
use crate::edit::get;

/// The rules of a kind. One that is not built in gets those of custom resources.
pub fn of(kind: &Kind) -> &'static Rules {
    built_in(&kind.api_version, &kind.resource.plural).unwrap_or(&custom::RULES)
}

fn built_in(api_version: &str, plural: &str) -> Option<&'static Rules> {
    Some(match (api_version, plural) {
        ("v1", "bindings") => &requests::BINDING,
        ("v1", "componentstatuses") => &component_status::RULES,
        ("v1", "configmaps") => &config_map::RULES,
        ("v1", "endpoints") => &endpoints::RULES,
        ("v1", "events") => &event::RULES,
        ("v1", "limitranges") => &limit_range::RULES,
        ("v1", "namespaces") => &namespace::RULES,
        ("v1", "nodes") => &node::RULES,
        ("v1", "persistentvolumeclaims") => &claim::RULES,
        ("v1", "persistentvolumes") => &persistent_volume::RULES,
        ("v1", "pods") => &pod::RULES,
        ("v1", "podtemplates") => &pod_template::RULES,
        ("v1", "replicationcontrollers") => &replica_set::REPLICATION_CONTROLLER,
        ("v1", "resourcequotas") => &resource_quota::RULES,
        ("v1", "secrets") => &secret::RULES,
        ("v1", "serviceaccounts") => &service_account::RULES,
        ("v1", "services") => &service::RULES,
        ("admissionregistration.k8s.io/v1", "mutatingwebhookconfigurations") => &webhooks::MUTATING,
        ("admissionregistration.k8s.io/v1", "validatingadmissionpolicies") => &admission_policy::POLICY,
        ("admissionregistration.k8s.io/v1", "validatingadmissionpolicybindings") => &admission_policy::BINDING,
        ("admissionregistration.k8s.io/v1", "validatingwebhookconfigurations") => &webhooks::VALIDATING,
        ("apiextensions.k8s.io/v1", "customresourcedefinitions") => &definition::RULES,
        ("apiregistration.k8s.io/v1", "apiservices") => &api_service::RULES,
        ("apps/v1", "controllerrevisions") => &controller_revision::RULES,
        ("apps/v1", "daemonsets") => &daemon_set::RULES,
        ("apps/v1", "deployments") => &deployment::RULES,
        ("apps/v1", "replicasets") => &replica_set::RULES,
        ("apps/v1", "statefulsets") => &stateful_set::RULES,
        ("authentication.k8s.io/v1", "selfsubjectreviews") => &requests::UNCHECKED,
        ("authentication.k8s.io/v1", "tokenreviews") => &requests::UNCHECKED,
        ("authorization.k8s.io/v1", "localsubjectaccessreviews") => &requests::LOCAL_ACCESS_REVIEW,
        ("authorization.k8s.io/v1", "selfsubjectaccessreviews") => &requests::SELF_ACCESS_REVIEW,
        ("authorization.k8s.io/v1", "selfsubjectrulesreviews") => &requests::UNCHECKED,
        ("authorization.k8s.io/v1", "subjectaccessreviews") => &requests::ACCESS_REVIEW,
        ("autoscaling/v1", "horizontalpodautoscalers") => &autoscaler::OLDER_RULES,
        ("autoscaling/v2", "horizontalpodautoscalers") => &autoscaler::RULES,
        ("batch/v1", "cronjobs") => &cron_job::RULES,
        ("batch/v1", "jobs") => &job::RULES,
        ("certificates.k8s.io/v1", "certificatesigningrequests") => &certificate_request::RULES,
        ("coordination.k8s.io/v1", "leases") => &lease::RULES,
        ("discovery.k8s.io/v1", "endpointslices") => &endpoint_slice::RULES,
        ("events.k8s.io/v1", "events") => &event::NEWER_RULES,
        ("flowcontrol.apiserver.k8s.io/v1", "flowschemas") => &flow_control::SCHEMA,
        ("flowcontrol.apiserver.k8s.io/v1", "prioritylevelconfigurations") => &flow_control::LEVEL,
        ("networking.k8s.io/v1", "ingressclasses") => &ingress::CLASS,
        ("networking.k8s.io/v1", "ingresses") => &ingress::RULES,
        ("networking.k8s.io/v1", "ipaddresses") => &address_range::IP_ADDRESS,
        ("networking.k8s.io/v1", "networkpolicies") => &network_policy::RULES,
        ("networking.k8s.io/v1", "servicecidrs") => &address_range::SERVICE_CIDR,
        ("node.k8s.io/v1", "runtimeclasses") => &runtime_class::RULES,
        ("policy/v1", "poddisruptionbudgets") => &disruption_budget::RULES,
        ("rbac.authorization.k8s.io/v1", "clusterrolebindings") => &rbac::CLUSTER_ROLE_BINDING,
        ("rbac.authorization.k8s.io/v1", "clusterroles") => &rbac::CLUSTER_ROLE,
        ("rbac.authorization.k8s.io/v1", "rolebindings") => &rbac::ROLE_BINDING,
        ("rbac.authorization.k8s.io/v1", "roles") => &rbac::ROLE,
        ("resource.k8s.io/v1", "deviceclasses") => &devices::CLASS,
        ("resource.k8s.io/v1", "resourceclaims") => &devices::claim::RULES,
        ("resource.k8s.io/v1", "resourceclaimtemplates") => &devices::claim::TEMPLATE,
        ("resource.k8s.io/v1", "resourceslices") => &devices::slice::RULES,
        ("scheduling.k8s.io/v1", "priorityclasses") => &priority_class::RULES,
        ("storage.k8s.io/v1", "csidrivers") => &storage_driver::DRIVER,
        ("storage.k8s.io/v1", "csinodes") => &storage_driver::NODE,
        ("storage.k8s.io/v1", "csistoragecapacities") => &storage_driver::CAPACITY,
        ("storage.k8s.io/v1", "storageclasses") => &storage_class::RULES,
        ("storage.k8s.io/v1", "volumeattachments") => &storage_driver::ATTACHMENT,
        ("storage.k8s.io/v1", "volumeattributesclasses") => &storage_class::ATTRIBUTES_CLASS,
        _ => return None,
    })
}

/// The metadata and spec of a Pod, or of the template in a built-in workload. `kind` is a name such as `Deployment`.
pub fn pod_spec<'a>(kind: &str, object: &'a Value) -> Option<(&'a Value, &'a Value)> {
    let pod = match kind {
        "Pod" => object,
        _ => get(object, of(troupe_model::kinds::BUILT_IN.iter().find(|row| row.name == kind)?).template?),
    };
    Some((&pod["metadata"], pod.get("spec")?))
}
