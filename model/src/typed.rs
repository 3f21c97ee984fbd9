//! The kinds that actors read as Rust values.

use k8s_openapi::api::{
    admissionregistration, apps, autoscaling, batch, certificates, coordination, core, discovery, networking, node,
    policy, rbac, scheduling, storage,
};

use crate::Resource;

/// A kind that a cached object can be decoded into.
pub trait Typed: k8s_openapi::Resource + Send + Sync + Sized + 'static {
    const RESOURCE: Resource = Resource::fixed(Self::GROUP, Self::URL_PATH_SEGMENT);

    /// Not generic, so that each large decoder is compiled once, here, and not in every actor.
    fn decode(json: &str) -> serde_json::Result<Box<Self>>;
}

macro_rules! typed {
    ($($kind:ty,)*) => {$(
        impl Typed for $kind {
            #[inline(never)]
            fn decode(json: &str) -> serde_json::Result<Box<Self>> {
                serde_json::from_str(json)
            }
        }
    )*};
}

typed! {
    admissionregistration::v1::MutatingWebhookConfiguration,
    admissionregistration::v1::ValidatingWebhookConfiguration,
    apps::v1::ControllerRevision,
    apps::v1::DaemonSet,
    apps::v1::Deployment,
    apps::v1::ReplicaSet,
    apps::v1::StatefulSet,
    autoscaling::v2::HorizontalPodAutoscaler,
    batch::v1::CronJob,
    batch::v1::Job,
    certificates::v1::CertificateSigningRequest,
    coordination::v1::Lease,
    core::v1::ConfigMap,
    core::v1::Endpoints,
    core::v1::Event,
    core::v1::LimitRange,
    core::v1::Namespace,
    core::v1::Node,
    core::v1::PersistentVolume,
    core::v1::PersistentVolumeClaim,
    core::v1::Pod,
    core::v1::ReplicationController,
    core::v1::ResourceQuota,
    core::v1::Secret,
    core::v1::Service,
    core::v1::ServiceAccount,
    discovery::v1::EndpointSlice,
    networking::v1::Ingress,
    networking::v1::IngressClass,
    node::v1::RuntimeClass,
    policy::v1::PodDisruptionBudget,
    rbac::v1::ClusterRole,
    rbac::v1::ClusterRoleBinding,
    rbac::v1::Role,
    rbac::v1::RoleBinding,
    scheduling::v1::PriorityClass,
    storage::v1::StorageClass,
}
