//! Tells what people and their tools asked of an object from what the cluster wrote into it.

use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Namespace, PersistentVolumeClaim, Pod, Secret, Service};
use serde_json::Value;
use troupe_model::storage::{RESTORES, SELECTED_NODE};
use troupe_model::{Json, Key};

const TEMPLATE_GENERATION: &str = "deprecated.daemonset.template.generation";

/// Member names, from the top of an object.
pub type Path = &'static [&'static str];

/// Fields that a new object cannot be given, or that the cluster would misread there.
pub fn assigned(key: &Key, object: &Value) -> Vec<Path> {
    let mut paths: Vec<Path> = vec![
        &["status"],
        &["metadata", "uid"],
        &["metadata", "resourceVersion"],
        &["metadata", "generation"],
        &["metadata", "creationTimestamp"],
        &["metadata", "deletionTimestamp"],
        &["metadata", "deletionGracePeriodSeconds"],
    ];
    if key.is::<Deployment>() {
        paths.push(&["metadata", "annotations", "deployment.kubernetes.io/revision"]);
    } else if key.is::<DaemonSet>() {
        paths.push(&["metadata", "annotations", TEMPLATE_GENERATION]);
    } else if key.is::<Namespace>() {
        paths.extend::<[Path; 2]>([&["spec"], &["metadata", "annotations", REWINDING_TO]]);
    } else if key.is::<Job>() && !object["spec"]["manualSelector"].flag() {
        paths.extend::<[Path; 5]>([
            &["spec", "selector"],
            &["metadata", "labels", "controller-uid"],
            &["metadata", "labels", "batch.kubernetes.io/controller-uid"],
            &["spec", "template", "metadata", "labels", "controller-uid"],
            &["spec", "template", "metadata", "labels", "batch.kubernetes.io/controller-uid"],
        ]);
    } else if key.is::<Pod>() {
        let mut managers = object["metadata"]["managedFields"].items().iter();
        let is_pinned = managers.any(|manager| manager["fieldsV1"]["f:spec"]["f:nodeName"].is_object());
        paths.push(&["spec", "ephemeralContainers"]);
        paths.extend((!is_pinned).then_some::<Path>(&["spec", "nodeName"]));
    } else if key.is::<PersistentVolumeClaim>() {
        let is_matched = object["metadata"]["annotations"]["pv.kubernetes.io/bound-by-controller"].is_string();
        paths.extend(is_matched.then_some::<Path>(&["spec", "volumeName"]));
        paths.extend::<[Path; 6]>([
            &["metadata", "annotations", RESTORES],
            &["metadata", "annotations", "pv.kubernetes.io/bound-by-controller"],
            &["metadata", "annotations", "pv.kubernetes.io/bind-completed"],
            &["metadata", "annotations", SELECTED_NODE],
            &["metadata", "annotations", "volume.kubernetes.io/storage-provisioner"],
            &["metadata", "annotations", "volume.beta.kubernetes.io/storage-provisioner"],
        ]);
    } else if key.is::<Secret>() && object["type"] == "kubernetes.io/service-account-token" {
        paths.extend::<[Path; 2]>([&["data"], &["metadata", "annotations", "kubernetes.io/service-account.uid"]]);
    }
    paths
}

/// On a Namespace that a rewind has made anew and has not yet filled: the revision that it goes back to.
pub const REWINDING_TO: &str = "troupe.io/rewinding-to";

/// Fields that stay with an object for its life, and that a new one can ask to have back.
pub fn held(key: &Key, object: &Value) -> Vec<Path> {
    let mut paths: Vec<Path> = vec![&["metadata", "finalizers"]];
    if key.is::<Service>() && object["spec"]["clusterIP"] != "None" {
        paths.extend::<[Path; 2]>([&["spec", "clusterIP"], &["spec", "clusterIPs"]]);
    }
    paths
}

/// The object as it was asked for. Two versions that are equal here differ only by the cluster's own work.
pub fn asked(key: &Key, object: &Value) -> Value {
    let mut asked = object.clone();
    let paths = [assigned(key, object), held(key, object), vec![&["metadata", "managedFields"]]];
    paths.into_iter().flatten().for_each(|path| copy(&Value::Null, &mut asked, path));
    asked
}

/// Gives `to` the value that `from` has at `path`, or none. A map that this leaves empty goes too.
pub fn copy(from: &Value, to: &mut Value, path: &[&str]) {
    let Some((name, rest)) = path.split_first() else { return to.clone_from(from) };
    if from[name].is_null() && to[name].is_null() {
        return;
    }
    copy(&from[name], to.slot(name), rest);
    if to[name].is_null() || (!rest.is_empty() && to[name].entries().next().is_none()) {
        to.remove(name);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_the_cluster_wrote_is_not_what_was_asked() {
        let pinned = json!([{"fieldsV1": {"f:spec": {"f:nodeName": {}}}}]);
        let matched = json!({"pv.kubernetes.io/bound-by-controller": "yes"});
        let cases = [
            (
                Key::of::<Pod>("", ""),
                json!({"spec": {"nodeName": "a", "b": 1}, "status": {}}),
                json!({"spec": {"b": 1}}),
            ),
            (
                Key::of::<Pod>("", ""),
                json!({"metadata": {"managedFields": pinned}, "spec": {"nodeName": "a"}}),
                json!({"spec": {"nodeName": "a"}}),
            ),
            (Key::of::<Service>("", ""), json!({"spec": {"clusterIP": "10.96.0.9"}}), json!({})),
            (
                Key::of::<Service>("", ""),
                json!({"spec": {"clusterIP": "None"}}),
                json!({"spec": {"clusterIP": "None"}}),
            ),
            (
                Key::of::<PersistentVolumeClaim>("", ""),
                json!({"metadata": {"name": "a", "annotations": matched}, "spec": {"volumeName": "v"}}),
                json!({"metadata": {"name": "a"}}),
            ),
            (
                Key::of::<PersistentVolumeClaim>("", ""),
                json!({"spec": {"volumeName": "v"}}),
                json!({"spec": {"volumeName": "v"}}),
            ),
        ];
        for (key, object, expected) in cases {
            assert_eq!(asked(&key, &object), expected, "{object}");
        }
    }
}
