//! The declaration of each kind, and the list of them all.

pub mod custom;
mod workload;

use std::collections::HashMap;
use std::sync::LazyLock;

use troupe_model::kinds::CRDS;
use troupe_model::{Json, Resource, Snapshot};

use crate::Declaration;

/// Each line names a file of this directory, and the declarations in it.
macro_rules! kinds {
    ($($file:ident: $($declaration:path),+;)*) => {
        $(pub(crate) mod $file;)*

        fn declared() -> Vec<&'static Declaration> {
            [$({
                use $file::*;
                vec![$(&$declaration),+]
            }),*].concat()
        }
    };
}

// Discovery has the API groups and their versions in the order in which they first come here.
kinds! {
    component_status: COMPONENT_STATUS;
    config_map: CONFIG_MAP;
    endpoints: ENDPOINTS;
    limit_range: LIMIT_RANGE;
    namespace: NAMESPACE;
    node: NODE;
    persistent_volume: PERSISTENT_VOLUME;
    pod: POD;
    pod_template: POD_TEMPLATE;
    pvc: PVC;
    resource_quota: RESOURCE_QUOTA;
    secret: SECRET;
    service: SERVICE;
    service_account: SERVICE_ACCOUNT;
    api_service: API_SERVICE;
    controller_revision: CONTROLLER_REVISION;
    daemon_set: DAEMON_SET;
    deployment: DEPLOYMENT;
    replica_set: REPLICA_SET, REPLICATION_CONTROLLER;
    stateful_set: STATEFUL_SET;
    event: CORE_EVENT, EVENT;
    reviews: BINDING, SELF_REVIEW, TOKEN_REVIEW, ACCESS_REVIEW, LOCAL_ACCESS_REVIEW, SELF_ACCESS_REVIEW, SELF_RULES_REVIEW;
    autoscaler: AUTOSCALER_V2, AUTOSCALER_V1;
    cron_job: CRON_JOB;
    job: JOB;
    csr: CSR;
    ingress: INGRESS, INGRESS_CLASS;
    network_policy: NETWORK_POLICY;
    service_cidr: SERVICE_CIDR, IP_ADDRESS;
    disruption_budget: DISRUPTION_BUDGET;
    rbac: CLUSTER_ROLE, CLUSTER_ROLE_BINDING, ROLE, ROLE_BINDING;
    storage_class: STORAGE_CLASS, VOLUME_ATTRIBUTES_CLASS;
    storage_driver: CSI_DRIVER, CSI_NODE, CSI_STORAGE_CAPACITY, VOLUME_ATTACHMENT;
    admission_policy: POLICY, POLICY_BINDING;
    webhooks: MUTATING, VALIDATING;
    crd: CRD;
    priority_class: PRIORITY_CLASS;
    lease: LEASE;
    runtime_class: RUNTIME_CLASS;
    endpoint_slice: ENDPOINT_SLICE;
    devices: DEVICE_CLASS, claim::RESOURCE_CLAIM, claim::RESOURCE_CLAIM_TEMPLATE, slice::RESOURCE_SLICE;
    flow_control: FLOW_SCHEMA, PRIORITY_LEVEL;
}

/// Every built-in kind, in the order of discovery. A resource is stored in the first version that it has here.
pub static BUILT_IN: LazyLock<Vec<&'static Declaration>> = LazyLock::new(|| {
    let listed = declared();
    let rank = |api_version| listed.iter().position(|first| first.names.api_version == api_version);
    let mut sorted = listed.clone();
    sorted.sort_by_cached_key(|declared| (rank(declared.names.api_version), declared.names.plural));
    sorted
});

/// The declaration of a built-in resource, in its preferred version.
pub fn declaration_of(resource: &Resource) -> Option<&'static Declaration> {
    static BY_RESOURCE: LazyLock<HashMap<Resource, &Declaration>> =
        LazyLock::new(|| BUILT_IN.iter().rev().map(|declared| (declared.names.resource(), *declared)).collect());
    BY_RESOURCE.get(resource).copied()
}

/// Where objects of a built-in or custom kind are kept, and whether they have a namespace.
pub fn resource_of(cluster: &Snapshot, group: &str, kind: &str) -> Option<(Resource, bool)> {
    let mut built_in = BUILT_IN.iter().map(|declared| &declared.names);
    if let Some(names) = built_in.find(|names| names.kind == kind && names.group == group) {
        return Some((names.storage(), names.namespaced));
    }
    cluster.list(&CRDS, None).find_map(|crd| {
        let (plural, _) = crd.key.name.split_once('.').filter(|(_, defined)| *defined == group)?;
        let namespaced = || crd.field(&["spec", "scope"]).text() == "Namespaced";
        (crd.field(&["spec", "names", "kind"]) == kind).then(|| (Resource::new(group, plural), namespaced()))
    })
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use serde_json::json;
    use troupe_schema::Schema;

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

    #[test]
    fn every_kind_is_declared_once_and_is_in_the_field_table() {
        let mut seen = HashSet::new();
        for kind in BUILT_IN.iter().map(|declared| declared.names.to_kind()) {
            assert!(seen.insert((kind.api_version.clone(), kind.name.clone())), "{}", kind.name);
            assert!(Schema::built_in(&kind.api_version, &kind.name).is_some(), "{}", kind.name);
            let has_list = Schema::built_in(&kind.api_version, &kind.list_name).is_some();
            assert_eq!(has_list, kind.verbs.contains(&"list"), "{}", kind.name);
            for (api_version, body) in kind.subresources.iter().filter_map(|subresource| subresource.body()) {
                assert!(Schema::built_in(api_version, body).is_some(), "{body}");
            }
        }
    }
}
