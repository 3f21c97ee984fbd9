//! Reads APIServices: which of them have a backend, and where that is.

use std::cmp::Reverse;

use k8s_openapi::api::core::v1::Service;
use k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1::APIService;
use smol_str::SmolStr;
use troupe_kinds::BUILT_IN;
use troupe_model::{Key, Object, Snapshot, Status};
use troupe_pipeline::registry::custom::priority;

pub const AVAILABLE: &str = "Available";

/// All that a call depends on. What was learned of one backend says nothing of another that differs in any of it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Backend {
    pub group: SmolStr,
    pub version: SmolStr,
    pub service: Key,
    pub port: i32,
    /// `None` under `insecureSkipTLSVerify`.
    pub ca_bundle: Option<Vec<u8>>,
}

impl Backend {
    pub fn api_version(&self) -> String {
        format!("{}/{}", self.group, self.version)
    }

    /// Where its resources are listed, and what their paths begin with.
    pub fn path(&self) -> String {
        format!("/apis/{}", self.api_version())
    }

    #[cfg(test)]
    pub fn of_the_farm() -> Self {
        let service = Key::of::<Service>("default", "farm");
        Self { group: "farm.test".into(), version: "v1".into(), service, port: 443, ca_bundle: None }
    }
}

/// An APIService that has a backend.
#[derive(Debug)]
pub struct ApiService {
    pub backend: Backend,
    pub group_priority: i32,
    pub version_priority: i32,
    pub is_available: bool,
}

impl ApiService {
    /// `None` for one that is served locally. A built-in group always is: no backend may stand in for RBAC or pods.
    pub fn of(object: &Object) -> Option<Self> {
        let APIService { spec, status, .. } = object.decoded::<APIService>().ok()?;
        let spec = spec.as_ref()?;
        let service = spec.service.as_ref()?;
        let group = spec.group.as_deref().filter(|group| BUILT_IN.iter().all(|kind| kind.names.group != *group))?;
        let is_verified = spec.insecure_skip_tls_verify != Some(true);
        let mut conditions = status.iter().flat_map(|status| status.conditions.iter().flatten());
        Some(Self {
            backend: Backend {
                group: group.into(),
                version: spec.version.as_deref()?.into(),
                service: Key::of::<Service>(service.namespace.as_deref()?, service.name.as_deref()?),
                port: service.port?,
                ca_bundle: is_verified.then(|| spec.ca_bundle.clone().unwrap_or_default().0),
            },
            group_priority: spec.group_priority_minimum,
            version_priority: spec.version_priority,
            is_available: conditions.any(|condition| condition.type_ == AVAILABLE && condition.status == "True"),
        })
    }

    pub fn key(group: &str, version: &str) -> Key {
        Key::of::<APIService>("", &format!("{version}.{group}"))
    }

    pub fn find(cluster: &Snapshot, group: &str, version: &str) -> Option<Self> {
        // A version with a dot in it could spell the name of another group's APIService.
        Self::of(cluster.get(&Self::key(group, version))?).filter(|found| found.backend.group == group)
    }

    /// Of each group, the preferred version comes first.
    pub fn all(cluster: &Snapshot) -> Vec<Self> {
        let mut all = Vec::from_iter(cluster.all::<APIService>(None).filter_map(|object| Self::of(object)));
        all.sort_by(|left, right| left.rank().cmp(&right.rank()));
        all
    }

    fn rank(&self) -> impl Ord {
        (Reverse(self.version_priority), priority(&self.backend.version))
    }

    /// Its backend, or 503.
    pub fn available(self) -> Result<Backend, Status> {
        if self.is_available { Ok(self.backend) } else { Err(self.unavailable()) }
    }

    pub fn unavailable(&self) -> Status {
        let Backend { group, version, .. } = &self.backend;
        Status::unavailable(format_args!("the APIService {version}.{group} is not available"))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use troupe_kinds::fixture;

    use super::*;

    fn api_service(group: &str, version: &str, priority: i32, service: &Value) -> Value {
        json!({
            "apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService",
            "metadata": {"name": format!("{version}.{group}")},
            "spec": {"group": group, "version": version, "versionPriority": priority, "service": service},
        })
    }

    #[test]
    fn only_a_group_that_is_not_built_in_has_a_backend() {
        let service = json!({"namespace": "default", "name": "farm", "port": 443});
        let cluster = fixture::cluster([
            api_service("", "v1", 1, &service),
            api_service("apps", "v9", 1, &service),
            api_service("farm.test", "v1", 1, &service),
            api_service("farm.test", "v1alpha1", 2, &service),
            api_service("farm.test", "v2", 1, &service),
            api_service("local.test", "v1", 1, &Value::Null),
        ]);
        let found = Vec::from_iter(ApiService::all(&cluster).iter().map(|it| it.backend.api_version()));
        assert_eq!(found, ["farm.test/v1alpha1", "farm.test/v2", "farm.test/v1"]);
        assert!(ApiService::find(&cluster, "farm.test", "v1").is_some());
        assert!(ApiService::find(&cluster, "test", "v1.farm").is_none());
    }
}
