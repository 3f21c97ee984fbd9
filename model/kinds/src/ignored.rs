//! What Troupe stores and does not act on. Each entry gives a warning, and has a row in docs/compatibility.md.

use k8s_openapi::api::core::v1::PersistentVolume;
use serde_json::Value;
use troupe_model::Json;

use crate::Declaration;

pub enum Ignored {
    /// Nothing acts on the kind at all.
    Kind,
    /// In a path, `*` is each item of a list, and `=` names the one value that is meant.
    Fields(&'static [&'static str]),
}

/// The ignored fields of a pod's spec, wherever it stands.
const POD_FIELDS: &[&str] = &[
    "containers.*.volumeMounts.*.recursiveReadOnly=Enabled",
    "hostUsers=false",
    "resourceClaims",
    "securityContext.seLinuxChangePolicy",
];

/// Types of volume that no node can mount, in a pod or in a PersistentVolume.
#[rustfmt::skip]
const VOLUMES: &[&str] = &[
    "awsElasticBlockStore", "azureDisk", "azureFile", "cephfs", "cinder", "fc", "flexVolume", "flocker",
    "gcePersistentDisk", "gitRepo", "glusterfs", "iscsi", "photonPersistentDisk", "portworxVolume", "quobyte", "rbd",
    "scaleIO", "storageos", "vsphereVolume",
];

impl Declaration {
    /// The parts of `object` that will have no effect.
    pub fn ignored_in(&self, object: &Value) -> Vec<String> {
        let mut found = match self.ignored {
            Ignored::Kind => vec![format!("this {}", self.names.kind)],
            Ignored::Fields(paths) => {
                paths.iter().filter(|path| is_set(object, path)).map(ToString::to_string).collect()
            }
        };
        let pod = self.pod_spec(object).map_or(&Value::Null, |(_, spec)| spec);
        found.extend(POD_FIELDS.iter().filter(|path| is_set(pod, path)).map(|path| format!("the pod's spec.{path}")));
        let own_source = object.get("spec").filter(|_| self.names.resource().is::<PersistentVolume>());
        let types = pod["volumes"].items().iter().chain(own_source).flat_map(Json::entries).map(|(name, _)| name);
        found.extend(types.filter(|name| VOLUMES.contains(name)).map(|name| format!("a volume of the type {name}")));
        found
    }
}

fn is_set(value: &Value, path: &str) -> bool {
    match (path.split_once('.'), path.split_once('=')) {
        _ if value.is_null() => false,
        (Some(("*", rest)), _) => value.items().iter().any(|item| is_set(item, rest)),
        (Some((field, rest)), _) => is_set(&value[field], rest),
        (None, Some((field, meant))) => {
            value[field] == meant || value[field].as_bool().is_some_and(|flag| meant.parse() == Ok(flag))
        }
        (None, None) => !value[path].is_null(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::BUILT_IN;

    #[test]
    fn only_what_is_set_is_warned_of() {
        let workload = |spec| json!({"spec": {"template": {"spec": spec}}});
        let warned =
            |kind, object: Value| BUILT_IN.iter().find(|it| it.names.kind == kind).unwrap().ignored_in(&object);
        assert_eq!(warned("Deployment", workload(json!({"hostUsers": false}))), ["the pod's spec.hostUsers=false"]);
        assert_eq!(warned("Deployment", workload(json!({"hostUsers": true}))), [""; 0]);
        assert_eq!(warned("FlowSchema", json!({})), ["this FlowSchema"]);
        let volumes = json!({"volumes": [{"name": "a", "nfs": {}}, {"name": "b", "rbd": {}}]});
        assert_eq!(warned("Job", workload(volumes)), ["a volume of the type rbd"]);
    }

    #[test]
    fn every_warning_has_a_row_in_the_manual() {
        let manual = include_str!("../../../docs/compatibility.md");
        let declared = BUILT_IN.iter().flat_map(|declared| match declared.ignored {
            Ignored::Kind => std::slice::from_ref(&declared.names.kind),
            Ignored::Fields(paths) => paths,
        });
        for name in declared.chain(POD_FIELDS).chain(VOLUMES) {
            assert!(manual.contains(&format!("`{}`", name.replace(".*", "[*]").replace('=', ": "))), "{name}");
        }
    }
}
