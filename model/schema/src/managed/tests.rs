//! Stories of managers that share an object.

use serde_json::json;
use troupe_model::Status;

use super::*;

struct Story {
    schema: Schema,
    live: Option<Value>,
    seconds: i64,
}

impl Story {
    fn new(kind: &str) -> Self {
        Self { schema: Schema::built_in("v1", kind).unwrap(), live: None, seconds: 0 }
    }

    fn manager<'a>(&mut self, name: &'a str) -> Manager<'a> {
        self.seconds += 1;
        let now = Timestamp::from_second(self.seconds).unwrap();
        Manager {
            name,
            api_version: "v1",
            subresource: "",
            now,
            resets: Resets { top_level: &["status"], metadata: &[] },
        }
    }

    fn apply(&mut self, name: &str, applied: Value, force: bool) -> Result<&Value, Status> {
        let manager = self.manager(name);
        let object = apply(&self.schema, self.live.as_ref(), applied, &manager, force)?;
        Ok(self.live.insert(object))
    }

    fn patch(&mut self, name: &str, patch: Value) -> &Value {
        let manager = self.manager(name);
        let mut object = self.live.clone().unwrap_or_default();
        crate::patch::merge(&mut object, &patch);
        self.schema.normalize(&mut object).unwrap();
        record_update(&self.schema, self.live.as_ref(), &mut object, &manager);
        self.live.insert(object)
    }

    fn owners(&self) -> Value {
        let entries = entries::of(self.live.as_ref().unwrap());
        entries.iter().map(|entry| (entry["manager"].text(), entry["fieldsV1"].clone())).collect()
    }
}

#[test]
fn an_update_owns_what_it_changes() {
    let mut story = Story::new("Pod");
    story.patch(
        "a",
        json!({"metadata": {"name": "p"}, "spec": {"containers": [{"name": "c"}]}, "status": {"phase": "x"}}),
    );
    let container = json!({r#"k:{"name":"c"}"#: {".": {}, "f:name": {}, "f:resources": {}}});
    assert_eq!(story.owners(), json!({"a": {"f:spec": {"f:containers": container}}}));
    let before = story.live.clone().unwrap();
    assert_eq!(story.patch("b", json!({"metadata": {"managedFields": null}})), &before);
    assert_eq!(story.patch("b", json!({"metadata": {"managedFields": [{"manager": "mangled"}]}})), &before);

    story.patch("b", json!({"metadata": {"finalizers": ["x"]}, "spec": {"containers": null}}));
    assert_eq!(story.owners(), json!({"b": {"f:metadata": {"f:finalizers": {".": {}, "v:\"x\"": {}}}}}));
    story.patch("c", json!({"metadata": {"managedFields": []}, "spec": {"hostname": "h"}}));
    assert_eq!(story.owners(), json!({}));
    story.apply("d", json!({}), false).unwrap();
    assert_eq!(story.owners()["before-first-apply"]["f:spec"], json!({"f:hostname": {}}));
}

#[test]
fn old_updates_are_merged() {
    let mut story = Story::new("ConfigMap");
    for index in 0..13 {
        story.patch(&format!("m{index}"), json!({"data": {index.to_string(): ""}}));
    }
    assert_eq!(story.owners().entries().count(), 10);
    assert_eq!(
        story.owners()["ancient-changes"],
        json!({"f:data": {".": {}, "f:0": {}, "f:1": {}, "f:2": {}, "f:3": {}}})
    );
}

#[test]
fn appliers_share_conflict_and_let_go() {
    let mut story = Story::new("ConfigMap");
    let first = story.apply("one", json!({"data": {"a": "1", "b": "1"}}), false).unwrap().clone();
    assert_eq!(story.apply("one", json!({"data": {"a": "1", "b": "1"}}), false), Ok(&first));
    let refusal = story.apply("two", json!({"data": {"a": "2", "b": "2"}}), false).unwrap_err();
    assert_eq!(refusal.message, "Apply failed with 2 conflicts: conflicts with \"one\":\n- .data.a\n- .data.b");
    story.apply("two", json!({"data": {"a": "1", "b": "2"}}), true).unwrap();
    assert_eq!(story.owners(), json!({"one": {"f:data": {"f:a": {}}}, "two": {"f:data": {"f:a": {}, "f:b": {}}}}));
    assert_eq!(story.apply("two", json!({}), false).unwrap()["data"], json!({"a": "1"}));
    assert_eq!(story.apply("one", json!({}), false), Ok(&json!({"metadata": {}})));
}

#[test]
fn applied_items_take_the_applied_order() {
    for (live, applied, merged) in
        [("x", "n", "xn"), ("ax", "na", "nax"), ("abx", "ba", "bxa"), ("xayb", "anb", "xaynb")]
    {
        let finalizers = |names: &str| names.chars().map(String::from).collect::<Value>();
        let mut story = Story::new("ConfigMap");
        story.patch("a", json!({"metadata": {"finalizers": finalizers(live)}}));
        let object = story.apply("b", json!({"metadata": {"finalizers": finalizers(applied)}}), false).unwrap();
        assert_eq!(object["metadata"]["finalizers"], finalizers(merged));
    }
}

#[test]
fn kubectl_inherits_from_client_side_apply() {
    let annotations = json!({"kubectl.kubernetes.io/last-applied-configuration": r#"{"data":{"a":"1","b":"1"}}"#});
    let mut story = Story::new("ConfigMap");
    story.patch("client", json!({"metadata": {"annotations": annotations}, "data": {"a": "1", "b": "edited"}}));
    let refusal = story.apply("kubectl", json!({"data": {"a": "2", "b": "2"}}), false).unwrap_err();
    assert_eq!(refusal.message, "Apply failed with 1 conflict: conflict with \"client\" using v1: .data.b");
    let object = story.apply("kubectl", json!({"data": {"a": "2"}}), false).unwrap();
    assert_eq!(object["metadata"]["annotations"].entries().next().unwrap().1, "{\"data\":{\"a\":\"2\"}}\n");
}

#[test]
fn what_the_schema_does_not_allow_is_refused() {
    let cases = [
        (json!({"spec": {"port": 1}}), ".spec.port: field not declared in schema"),
        (
            json!({"spec": {"ports": [{"port": 1, "name": 2}]}}),
            r#".spec.ports[port=1,protocol="TCP"].name: expected string"#,
        ),
        (json!({"spec": {"ports": [{"port": 1}, {"port": 1, "protocol": "TCP"}]}}), "duplicate entries for key"),
        (json!({"metadata": {"managedFields": []}}), "must be nil"),
        (json!([]), "must be an object"),
    ];
    for (applied, cause) in cases {
        let status = Story::new("Service").apply("a", applied, false).unwrap_err();
        assert!(status.code == 400 && status.message.contains(cause), "{status}");
    }
}
