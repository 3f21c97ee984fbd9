//! Fills a ClusterRole that has an `aggregationRule` with the rules of the roles that it selects.

use k8s_openapi::api::rbac::v1::ClusterRole;
use serde_json::{Value, json};
use troupe_model::{Action, Delta, Json, Key, Object, Selector, Snapshot};

use crate::framework::{Context, Controller, Plan, PlanResult, Watch};

pub const CONTROLLER: Controller =
    Controller::of_objects("clusterrole-aggregation-controller", &[Watch::on::<ClusterRole>(wakes)], decide);

fn selectors(role: &ClusterRole) -> impl Iterator<Item = Selector> {
    role.aggregation_rule.iter().flat_map(|rule| rule.cluster_role_selectors.iter().flatten()).map(Selector::from)
}

fn wakes(delta: &Delta, cluster: &Snapshot) -> Vec<Key> {
    let picks = |selector: Selector| delta.sides().any(|side| selector.matches(&side.meta.labels));
    let concerned = cluster
        .all::<ClusterRole>(None)
        .filter(|role| role.key == delta.key || role.decoded().is_ok_and(|role| selectors(role).any(picks)));
    concerned.map(|role| role.key.clone()).collect()
}

fn decide(role: &Object, context: &Context, plan: &mut Plan) -> PlanResult {
    let typed: &ClusterRole = role.decoded()?;
    if typed.aggregation_rule.is_none() {
        return Ok(());
    }
    let mut rules: Vec<Value> = Vec::new();
    for selector in selectors(typed) {
        for (source, _) in context.all::<ClusterRole>(None)? {
            if source.key != role.key && selector.matches(&source.meta.labels) {
                for rule in source.field(&["rules"]).items() {
                    if !rules.contains(rule) {
                        rules.push(rule.clone());
                    }
                }
            }
        }
    }
    // Order means nothing, and roles that select each other would reorder each other for ever.
    let held = role.field(&["rules"]);
    if rules.len() != held.items().len() || rules.iter().any(|rule| !held.items().contains(rule)) {
        plan.act(Action::patch(role, json!({"rules": rules})));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::check::*;

    #[test]
    #[rustfmt::skip]
    fn selected_rules_are_gathered_once() {
        let role = |name, verbs: &[&str]| {
            object("ClusterRole", name, json!({"rules": verbs.iter().map(|verb| json!({"verbs": [verb]})).collect::<Vec<_>>()}))
        };
        let part = |name, verbs| role(name, verbs).labelled("part", "yes");
        let whole = |verbs| part("whole", verbs).with(json!({"aggregationRule": {"clusterRoleSelectors": [{"matchLabels": {"part": "yes"}}]}}));
        check(&CONTROLLER, [
            ("gathered", vec![whole(&[]), part("a", &["get"]), part("b", &["get", "list"]), role("c", &["delete"])],
                &["patch clusterroles/whole rules.0.verbs.0=get rules.1.verbs.0=list !rules.2"]),
            ("up to date", vec![whole(&["get"]), part("a", &["get"])], &[]),
            ("withdrawn", vec![whole(&["get"])], &["patch rules=[]"]),
        ]);
    }
}
