//! The table of kinds: what each is called, where it lives and what can be done to it.

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use crate::{Json, Resource, Snapshot};

pub const CUSTOM_RESOURCE_DEFINITIONS: Resource = Resource::fixed("apiextensions.k8s.io", "customresourcedefinitions");

pub const ALL_VERBS: &[&str] = &["create", "delete", "deletecollection", "get", "list", "patch", "update", "watch"];
const ONE_AT_A_TIME: &[&str] = &["create", "delete", "get", "list", "patch", "update", "watch"];

/// One resource in one API version. Custom resources get rows of the same type.
#[derive(Clone, Debug, PartialEq)]
pub struct Kind {
    pub resource: Resource,
    pub version: SmolStr,
    /// `v1`, `apps/v1`.
    pub api_version: SmolStr,
    /// `Deployment`.
    pub name: SmolStr,
    pub list_name: SmolStr,
    pub singular: SmolStr,
    pub namespaced: bool,
    pub verbs: &'static [&'static str],
    pub short_names: Vec<SmolStr>,
    pub categories: Vec<SmolStr>,
    pub subresources: Vec<Subresource>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Subresource {
    Approval,
    Attach,
    Binding,
    EphemeralContainers,
    Eviction,
    Exec,
    Finalize,
    Log,
    PortForward,
    Proxy,
    Resize,
    Scale,
    Status,
    Token,
}

impl Subresource {
    /// Its segment in a path.
    pub fn name(self) -> &'static str {
        match self {
            Self::Approval => "approval",
            Self::Attach => "attach",
            Self::Binding => "binding",
            Self::EphemeralContainers => "ephemeralcontainers",
            Self::Eviction => "eviction",
            Self::Exec => "exec",
            Self::Finalize => "finalize",
            Self::Log => "log",
            Self::PortForward => "portforward",
            Self::Proxy => "proxy",
            Self::Resize => "resize",
            Self::Scale => "scale",
            Self::Status => "status",
            Self::Token => "token",
        }
    }

    pub fn verbs(self) -> &'static [&'static str] {
        match self {
            Self::Approval | Self::EphemeralContainers | Self::Resize | Self::Scale | Self::Status => {
                &["get", "patch", "update"]
            }
            Self::Attach | Self::Exec | Self::PortForward => &["create", "get"],
            Self::Binding | Self::Eviction | Self::Token => &["create"],
            Self::Finalize => &["update"],
            Self::Log => &["get"],
            Self::Proxy => &["create", "delete", "get", "patch", "update"],
        }
    }

    /// The `apiVersion` and `kind` of its body, where that is not the object itself.
    pub fn body(self) -> Option<(&'static str, &'static str)> {
        match self {
            Self::Binding => Some(("v1", "Binding")),
            Self::Eviction => Some(("policy/v1", "Eviction")),
            Self::Scale => Some(("autoscaling/v1", "Scale")),
            Self::Token => Some(("authentication.k8s.io/v1", "TokenRequest")),
            _ => None,
        }
    }
}

impl Kind {
    pub fn new(api_version: &str, name: &str, plural: &str, namespaced: bool) -> Self {
        Self {
            resource: Resource::new(group_of(api_version), plural),
            version: api_version.rsplit('/').next().unwrap_or_default().into(),
            api_version: api_version.into(),
            name: name.into(),
            list_name: format!("{name}List").into(),
            singular: name.to_lowercase().into(),
            namespaced,
            verbs: ALL_VERBS,
            short_names: Vec::new(),
            categories: Vec::new(),
            subresources: Vec::new(),
        }
    }

    pub fn has(&self, subresource: Subresource) -> bool {
        self.subresources.contains(&subresource)
    }

    /// Whether objects of this kind are kept. Reviews and bindings are only answered.
    pub fn is_stored(&self) -> bool {
        self.verbs.contains(&"watch")
    }

    /// Where its objects are kept. The two Event APIs share one store.
    pub fn stored_as(&self) -> Resource {
        match self.resource.group.as_str() {
            "events.k8s.io" => Resource::fixed("", "events"),
            _ => self.resource.clone(),
        }
    }

    fn only(self, verbs: &'static [&'static str]) -> Self {
        Self { verbs, ..self }
    }

    fn short(self, names: &[&str]) -> Self {
        Self { short_names: names.iter().copied().map(SmolStr::from).collect(), ..self }
    }

    fn category(self, category: &str) -> Self {
        Self { categories: vec![category.into()], ..self }
    }

    fn with(self, subresources: &[Subresource]) -> Self {
        Self { subresources: subresources.to_vec(), ..self }
    }
}

/// The group of an `apiVersion`: `""` for `v1`.
pub fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

/// Where objects of a built-in or custom kind are kept, and whether they have a namespace.
pub fn resource_of(cluster: &Snapshot, group: &str, kind: &str) -> Option<(Resource, bool)> {
    if let Some(found) = BUILT_IN.iter().find(|row| row.name == kind && row.resource.group == group) {
        return Some((found.stored_as(), found.namespaced));
    }
    cluster.list(&CUSTOM_RESOURCE_DEFINITIONS, None).find_map(|definition| {
        let (plural, _) = definition.key.name.split_once('.').filter(|(_, defined)| *defined == group)?;
        let namespaced = || definition.field(&["spec", "scope"]).text() == "Namespaced";
        (definition.field(&["spec", "names", "kind"]) == kind).then(|| (Resource::new(group, plural), namespaced()))
    })
}

/// Every built-in kind, in the order of discovery. A resource is stored in the first version listed for it.
#[rustfmt::skip]
pub static BUILT_IN: LazyLock<Vec<Kind>> = LazyLock::new(|| {
    use Subresource::*;
    let namespaced = |api_version, name, plural| Kind::new(api_version, name, plural, true);
    let cluster = |api_version, name, plural| Kind::new(api_version, name, plural, false);
    vec![
        namespaced("v1", "Binding", "bindings").only(&["create"]),
        cluster("v1", "ComponentStatus", "componentstatuses").only(&["get", "list"]).short(&["cs"]),
        namespaced("v1", "ConfigMap", "configmaps").short(&["cm"]),
        namespaced("v1", "Endpoints", "endpoints").short(&["ep"]),
        namespaced("v1", "Event", "events").short(&["ev"]),
        namespaced("v1", "LimitRange", "limitranges").short(&["limits"]),
        cluster("v1", "Namespace", "namespaces").only(ONE_AT_A_TIME).short(&["ns"]).with(&[Finalize, Status]),
        cluster("v1", "Node", "nodes").short(&["no"]).with(&[Proxy, Status]),
        namespaced("v1", "PersistentVolumeClaim", "persistentvolumeclaims").short(&["pvc"]).with(&[Status]),
        cluster("v1", "PersistentVolume", "persistentvolumes").short(&["pv"]).with(&[Status]),
        namespaced("v1", "Pod", "pods")
            .short(&["po"]).category("all").with(&[Attach, Binding, EphemeralContainers, Eviction, Exec, Log, PortForward, Proxy, Resize, Status]),
        namespaced("v1", "PodTemplate", "podtemplates"),
        namespaced("v1", "ReplicationController", "replicationcontrollers")
            .short(&["rc"]).category("all").with(&[Scale, Status]),
        namespaced("v1", "ResourceQuota", "resourcequotas").short(&["quota"]).with(&[Status]),
        namespaced("v1", "Secret", "secrets"),
        namespaced("v1", "ServiceAccount", "serviceaccounts").short(&["sa"]).with(&[Token]),
        namespaced("v1", "Service", "services").short(&["svc"]).category("all").with(&[Proxy, Status]),
        cluster("apiregistration.k8s.io/v1", "APIService", "apiservices").category("api-extensions").with(&[Status]),
        namespaced("apps/v1", "ControllerRevision", "controllerrevisions"),
        namespaced("apps/v1", "DaemonSet", "daemonsets").short(&["ds"]).category("all").with(&[Status]),
        namespaced("apps/v1", "Deployment", "deployments").short(&["deploy"]).category("all").with(&[Scale, Status]),
        namespaced("apps/v1", "ReplicaSet", "replicasets").short(&["rs"]).category("all").with(&[Scale, Status]),
        namespaced("apps/v1", "StatefulSet", "statefulsets").short(&["sts"]).category("all").with(&[Scale, Status]),
        namespaced("events.k8s.io/v1", "Event", "events").short(&["ev"]),
        cluster("authentication.k8s.io/v1", "SelfSubjectReview", "selfsubjectreviews").only(&["create"]),
        cluster("authentication.k8s.io/v1", "TokenReview", "tokenreviews").only(&["create"]),
        namespaced("authorization.k8s.io/v1", "LocalSubjectAccessReview", "localsubjectaccessreviews")
            .only(&["create"]),
        cluster("authorization.k8s.io/v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews").only(&["create"]),
        cluster("authorization.k8s.io/v1", "SelfSubjectRulesReview", "selfsubjectrulesreviews").only(&["create"]),
        cluster("authorization.k8s.io/v1", "SubjectAccessReview", "subjectaccessreviews").only(&["create"]),
        namespaced("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers")
            .short(&["hpa"]).category("all").with(&[Status]),
        namespaced("autoscaling/v1", "HorizontalPodAutoscaler", "horizontalpodautoscalers")
            .short(&["hpa"]).category("all").with(&[Status]),
        namespaced("batch/v1", "CronJob", "cronjobs").short(&["cj"]).category("all").with(&[Status]),
        namespaced("batch/v1", "Job", "jobs").category("all").with(&[Status]),
        cluster("certificates.k8s.io/v1", "CertificateSigningRequest", "certificatesigningrequests")
            .short(&["csr"]).with(&[Approval, Status]),
        cluster("networking.k8s.io/v1", "IngressClass", "ingressclasses"),
        namespaced("networking.k8s.io/v1", "Ingress", "ingresses").short(&["ing"]).with(&[Status]),
        cluster("networking.k8s.io/v1", "IPAddress", "ipaddresses").short(&["ip"]),
        namespaced("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies").short(&["netpol"]),
        cluster("networking.k8s.io/v1", "ServiceCIDR", "servicecidrs").with(&[Status]),
        namespaced("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets").short(&["pdb"]).with(&[Status]),
        cluster("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "clusterrolebindings"),
        cluster("rbac.authorization.k8s.io/v1", "ClusterRole", "clusterroles"),
        namespaced("rbac.authorization.k8s.io/v1", "RoleBinding", "rolebindings"),
        namespaced("rbac.authorization.k8s.io/v1", "Role", "roles"),
        cluster("storage.k8s.io/v1", "CSIDriver", "csidrivers"),
        cluster("storage.k8s.io/v1", "CSINode", "csinodes"),
        namespaced("storage.k8s.io/v1", "CSIStorageCapacity", "csistoragecapacities"),
        cluster("storage.k8s.io/v1", "StorageClass", "storageclasses").short(&["sc"]),
        cluster("storage.k8s.io/v1", "VolumeAttachment", "volumeattachments").with(&[Status]),
        cluster("storage.k8s.io/v1", "VolumeAttributesClass", "volumeattributesclasses").short(&["vac"]),
        cluster("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", "mutatingwebhookconfigurations")
            .category("api-extensions"),
        cluster("admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicy", "validatingadmissionpolicies")
            .category("api-extensions").with(&[Status]),
        cluster("admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings")
            .category("api-extensions"),
        cluster("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", "validatingwebhookconfigurations")
            .category("api-extensions"),
        cluster("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions")
            .short(&["crd", "crds"]).category("api-extensions").with(&[Status]),
        cluster("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses").short(&["pc"]),
        namespaced("coordination.k8s.io/v1", "Lease", "leases"),
        cluster("node.k8s.io/v1", "RuntimeClass", "runtimeclasses"),
        namespaced("discovery.k8s.io/v1", "EndpointSlice", "endpointslices"),
        cluster("resource.k8s.io/v1", "DeviceClass", "deviceclasses"),
        namespaced("resource.k8s.io/v1", "ResourceClaim", "resourceclaims").with(&[Status]),
        namespaced("resource.k8s.io/v1", "ResourceClaimTemplate", "resourceclaimtemplates"),
        cluster("resource.k8s.io/v1", "ResourceSlice", "resourceslices"),
        cluster("flowcontrol.apiserver.k8s.io/v1", "FlowSchema", "flowschemas").with(&[Status]),
        cluster("flowcontrol.apiserver.k8s.io/v1", "PriorityLevelConfiguration", "prioritylevelconfigurations")
            .with(&[Status]),
    ]
});

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixture;

    #[test]
    fn a_kind_leads_to_its_store() {
        let cluster = fixture::cluster([json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": {"name": "geese.farm.test"}, "spec": {"scope": "Cluster", "names": {"kind": "Goose"}},
        })]);
        assert_eq!(resource_of(&cluster, "apps", "ReplicaSet"), Some((Resource::new("apps", "replicasets"), true)));
        assert_eq!(resource_of(&cluster, "events.k8s.io", "Event"), Some((Resource::new("", "events"), true)));
        assert_eq!(resource_of(&cluster, "farm.test", "Goose"), Some((Resource::new("farm.test", "geese"), false)));
        assert_eq!(resource_of(&cluster, "other.test", "Goose"), None);
    }
}
