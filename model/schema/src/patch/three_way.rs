//! The patch that a client-side apply sends: it sets what is wanted, and removes what was applied last and is so no more.

use std::collections::{HashMap, HashSet, VecDeque};

use serde_json::{Map, Value, json};
use troupe_model::Json;

use super::strategic::{DELETE_VALUES, DIRECTIVE, ListRules, RETAIN_KEYS, SET_ORDER};
use crate::Schema;
use crate::shape::Shape;

/// One place in the three versions of an object.
#[derive(Clone, Copy)]
struct Versions<'a> {
    last: &'a Value,
    wanted: &'a Value,
    live: &'a Value,
}

/// A strategic merge patch, or with no `schema` a JSON merge patch.
pub fn three_way(schema: Option<&Schema>, last: &Value, wanted: &Value, live: &Value) -> Value {
    members(schema.map_or(&Shape::Free, Schema::shape), Versions { last, wanted, live }, false).into()
}

/// With `retains`, the members are a union, and those that are not wanted go whoever set them.
fn members(shape: &Shape, Versions { last, wanted, live }: Versions, retains: bool) -> Map<String, Value> {
    let dropped = last.entries().filter(|(name, _)| wanted[name].is_null() && !live[name].is_null());
    let mut patch: Map<_, _> = dropped.map(|(name, _)| (name.into(), Value::Null)).collect();
    for (name, value) in wanted.entries().filter(|(name, value)| **value != live[name] || **value != last[name]) {
        let below = Versions { last: &last[name], wanted: value, live: &live[name] };
        let strategy = shape.field(name).map_or("", |field| field.facts.patch_strategy);
        let retains = strategy.contains("retainKeys");
        let rules = ListRules::of(shape.field(name));
        if value.is_object() && below.live.is_object() && strategy != "replace" {
            let change = members(shape.member(name).unwrap_or(&Shape::Free), below, retains);
            patch.extend((!change.is_empty()).then(|| (name.into(), change.into())));
        } else if value.is_array() && below.live.is_array() && rules.merges {
            patch.extend(list(name, &rules, below, retains));
        } else if value != below.live {
            patch.insert(name.into(), value.clone());
        }
    }
    let kept = || wanted.entries().filter(|(_, value)| !value.is_null()).map(|(name, _)| name);
    let has_others = live.entries().any(|(name, _)| wanted[name].is_null());
    if retains && kept().next().is_some() && (has_others || !patch.is_empty()) {
        patch.insert(RETAIN_KEYS.into(), kept().collect());
    }
    patch
}

/// The members of a patch that concern the merged list `name`.
fn list(name: &str, rules: &ListRules, versions: Versions, retains: bool) -> Vec<(String, Value)> {
    let naming = |item: &Value| if rules.key.is_empty() { item.clone() } else { json!({rules.key: item[rules.key]}) };
    // A key may come twice, as a port does for TCP and UDP. Its items are then paired in their order.
    let [mut last, mut live] = [versions.last, versions.live].map(|list| {
        let mut by_identity = HashMap::<_, VecDeque<_>>::new();
        list.items().iter().for_each(|item| by_identity.entry(rules.identity(item)).or_default().push_back(item));
        by_identity
    });
    let wanted = versions.wanted.items();
    let mut changes = Vec::new();
    for item in wanted {
        let [last, live] = [&mut last, &mut live].map(|items| items.get_mut(rules.identity(item))?.pop_front());
        let Some(live) = live else {
            changes.push(item.clone());
            continue;
        };
        let mut change =
            members(rules.item, Versions { last: last.unwrap_or(&Value::Null), wanted: item, live }, retains);
        if !change.is_empty() {
            change.insert(rules.key.into(), rules.identity(item).clone());
            changes.push(change.into());
        }
    }
    let kept: HashSet<_> = wanted.iter().map(|item| rules.identity(item)).collect();
    let dropped = versions.last.items().iter().filter(|item| !kept.contains(rules.identity(item)));
    let mut dropped: Vec<_> = dropped.map(naming).collect();
    let in_live = versions.live.items().iter().map(|item| rules.identity(item)).filter(|it| kept.contains(it));
    if changes.is_empty() && dropped.is_empty() && in_live.eq(wanted.iter().map(|item| rules.identity(item))) {
        return Vec::new();
    }
    if !rules.key.is_empty() {
        dropped.iter_mut().for_each(|item| item.set(DIRECTIVE, "delete"));
        changes.append(&mut dropped);
    }
    let order = wanted.iter().map(naming).collect();
    let parts =
        [(format!("{SET_ORDER}{name}"), order), (name.into(), changes), (format!("{DELETE_VALUES}{name}"), dropped)];
    parts.into_iter().filter(|(_, items)| !items.is_empty()).map(|(name, items)| (name, items.into())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::patch::{merge, strategic};

    #[test]
    fn what_was_applied_and_is_no_longer_wanted_goes_and_what_others_set_stays() {
        let pod = |spec: Value| json!({"spec": {"template": {"spec": spec}}});
        let main = |container: Value| pod(json!({"containers": [container]}));
        let dns = json!([{"containerPort": 53, "protocol": "UDP"}, {"containerPort": 53, "protocol": "TCP"}]);
        let finalizers = |names: &[&str]| json!({"metadata": {"finalizers": names}});
        // What was applied last, is wanted, is live, and results.
        let cases = [
            [
                json!({"spec": {"paused": true}}),
                json!({"spec": {"minReadySeconds": 1}}),
                json!({"spec": {"paused": true, "replicas": 7}}),
                json!({"spec": {"minReadySeconds": 1, "replicas": 7}}),
            ],
            [
                pod(json!({"containers": [{"name": "a"}, {"name": "b"}]})),
                pod(json!({"containers": [{"name": "c"}, {"name": "a", "image": "2"}]})),
                pod(json!({"containers": [{"name": "a", "tty": true}, {"name": "b"}, {"name": "sidecar"}]})),
                // This order is what `kubectl patch --local` makes of the same patch.
                pod(
                    json!({"containers": [{"name": "sidecar"}, {"name": "c"}, {"name": "a", "image": "2", "tty": true}]}),
                ),
            ],
            [
                Value::Null,
                json!({"spec": {"strategy": {"type": "Recreate"}}}),
                json!({"spec": {"strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1}}}}),
                json!({"spec": {"strategy": {"type": "Recreate"}}}),
            ],
            [
                Value::Null,
                pod(json!({"volumes": [{"name": "v", "emptyDir": {}}]})),
                pod(json!({"volumes": [{"name": "v", "secret": {"secretName": "s"}}]})),
                pod(json!({"volumes": [{"name": "v", "emptyDir": {}}]})),
            ],
            [
                Value::Null,
                main(json!({"name": "a", "image": "2", "ports": dns})),
                main(json!({"name": "a", "image": "1", "ports": dns})),
                main(json!({"name": "a", "image": "2", "ports": dns})),
            ],
            [finalizers(&["a", "b"]), finalizers(&["b"]), finalizers(&["a", "b", "x"]), finalizers(&["b", "x"])],
        ];
        let schema = Schema::built_in("apps/v1", "Deployment").unwrap();
        for [last, wanted, mut live, expected] in cases {
            let patch = three_way(Some(&schema), &last, &wanted, &live);
            strategic(&schema, &mut live, &patch).unwrap();
            assert_eq!(live, expected, "{patch}");
            assert_eq!(three_way(Some(&schema), &wanted, &wanted, &live), json!({}), "applying {wanted} again");
        }
    }

    #[test]
    fn without_a_schema_lists_are_replaced_whole() {
        let mut live = json!({"spec": {"items": [{"name": "a"}], "old": 1, "theirs": 2}});
        let patch = three_way(None, &json!({"spec": {"old": 1}}), &json!({"spec": {"items": [{"name": "b"}]}}), &live);
        merge(&mut live, &patch);
        assert_eq!(live, json!({"spec": {"items": [{"name": "b"}], "theirs": 2}}));
    }
}
