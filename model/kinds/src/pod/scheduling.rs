//! Where a pod may run: affinity, tolerations, spreading and gates.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use troupe_model::Json;
use troupe_model::names::{dns_label, label_value, qualified_name};

use crate::check::{Field, labels};
use crate::edit::{discard, each};

pub const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
pub const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";
pub const POD_AFFINITIES: [&str; 2] = ["affinity.podAffinity", "affinity.podAntiAffinity"];
pub const TAINT_EFFECTS: &[&str] = &["NoSchedule", "PreferNoSchedule", "NoExecute"];

pub fn validate(spec: Field) {
    spec.at("nodeSelector").then(labels::labels);
    spec.optional("affinity.nodeAffinity").then(|affinity| {
        affinity.optional(REQUIRED).then(labels::node_selector);
        affinity.at(PREFERRED).each(|term| {
            weight(term);
            labels::node_selector_term(term.at("preference"));
        });
    });
    for path in POD_AFFINITIES {
        let affinity = spec.optional(path);
        affinity.at(REQUIRED).each(affinity_term);
        affinity.at(PREFERRED).each(|term| {
            weight(term);
            affinity_term(term.at("podAffinityTerm"));
        });
    }
    let mut gates = BTreeSet::new();
    spec.at("schedulingGates").each(|gate| {
        gate.inline("name").is(qualified_name).unique(&mut gates);
    });
    spread(spec.at("topologySpreadConstraints"));
    spec.at("tolerations").each(toleration);
}

fn weight(term: Field) {
    term.at("weight").number(|weight| (1..=100).contains(&weight), "must be in the range 1-100");
}

fn affinity_term(term: Field) {
    term.optional("labelSelector").then(labels::selector);
    term.optional("namespaceSelector").then(labels::selector);
    for namespace in term["namespaces"].texts() {
        term.at("namespace").text_is(namespace, dns_label);
    }
    label_keys(term, "matchLabelKeys");
    label_keys(term, "mismatchLabelKeys");
    let mismatched: BTreeSet<&str> = term.value["mismatchLabelKeys"].texts().collect();
    term.at("matchLabelKeys").each(|key| {
        key.invalid_if(mismatched.contains(key.text()), "exists in both matchLabelKeys and mismatchLabelKeys");
    });
    keys_not_in_selector(term);
    term.at("topologyKey").or_missing("can not be empty");
    term.at("topologyKey").is(qualified_name);
}

fn label_keys(term: Field, name: &str) {
    let keys = term.filled(name);
    keys.forbidden_if(!term.has("labelSelector"), "must not be specified when labelSelector is not set")
        .all_are(qualified_name);
}

/// A key of `matchLabelKeys` is merged into the selector once, so a second use is the author's own.
fn keys_not_in_selector(term: Field) {
    term.filled("matchLabelKeys").then(|keys| {
        let selector = &term.value["labelSelector"];
        let mut used: BTreeSet<&str> = selector["matchLabels"].entries().map(|(key, _)| key).collect();
        let expressions = selector["matchExpressions"].items().iter().map(|expression| expression["key"].text());
        let repeated: BTreeSet<&str> = expressions.filter(|key| !used.insert(key)).collect();
        for (index, key) in keys.value.items().iter().enumerate() {
            let detail = "exists in both matchLabelKeys and labelSelector";
            term.item(index).holding(key).invalid_if(repeated.contains(key.text()), detail);
        }
    });
}

fn spread(constraints: Field) {
    let pair = |constraint: Field| {
        format!("{{{}, {}}}", constraint["topologyKey"].text(), constraint["whenUnsatisfiable"].text())
    };
    let last: BTreeMap<String, usize> = constraints.items().map(pair).zip(0..).collect();
    for (index, constraint) in constraints.items().enumerate() {
        constraint.at("maxSkew").above_zero();
        constraint.at("topologyKey").or_missing("can not be empty");
        let action = constraint.at("whenUnsatisfiable");
        action.one_of(&["DoNotSchedule", "ScheduleAnyway"]);
        let repeated = last.get(&pair(constraint)) != Some(&index);
        constraint
            .at("{topologyKey, whenUnsatisfiable}")
            .when(repeated)
            .report(|path| path.duplicate(pair(constraint)));
        let domains = constraint.optional("minDomains");
        domains.above_zero();
        let detail = format_args!("can only use minDomains if whenUnsatisfiable=DoNotSchedule, not {}", action.text());
        domains.invalid_if(action.text() != "DoNotSchedule", detail);
        constraint.optional("nodeAffinityPolicy").one_of(&["Honor", "Ignore"]);
        constraint.optional("nodeTaintsPolicy").one_of(&["Honor", "Ignore"]);
        label_keys(constraint, "matchLabelKeys");
        keys_not_in_selector(constraint);
        constraint.optional("labelSelector").then(labels::selector);
    }
}

pub fn toleration(toleration: Field) {
    let operator = toleration.at("operator");
    let effect = toleration.at("effect");
    toleration.filled("key").is(qualified_name);
    operator.invalid_if(
        !toleration.has("key") && operator.text() != "Exists",
        "operator must be Exists when `key` is empty, which means \"match all values and all keys\"",
    );
    let expires_in_vain = toleration.has("tolerationSeconds") && effect.text() != "NoExecute";
    effect.invalid_if(expires_in_vain, "effect must be 'NoExecute' when `tolerationSeconds` is set");
    let value = toleration.shown_as("value", "operator");
    match operator.text() {
        "" | "Equal" => value.is(label_value),
        "Exists" => value.invalid_if(value.is_set(), "value must be empty when `operator` is 'Exists'"),
        _ => operator.one_of(&["Equal", "Exists"]),
    };
    effect.if_set().one_of(TAINT_EFFECTS);
}

pub fn preemption_policy(policy: Field) {
    policy.or_missing("").one_of(&["PreemptLowerPriority", "Never"]);
}

/// Turns a new pod's `matchLabelKeys` and `mismatchLabelKeys` into requirements on its own labels' values.
pub fn merge_label_keys(spec: &mut Value, labels: &Value) {
    let merge = |term: &mut Value| {
        for (list, operator) in [("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn")] {
            let known = term[list].texts().filter_map(|key| Some((key, labels.get(key)?)));
            let added: Vec<Value> =
                known.map(|(key, value)| json!({"key": key, "operator": operator, "values": [value]})).collect();
            for requirement in added {
                each(term, "labelSelector", |selector| selector.push("matchExpressions", requirement.clone()));
            }
        }
    };
    for path in POD_AFFINITIES {
        each(spec, path, |affinity| {
            each(affinity, REQUIRED, merge);
            each(affinity, PREFERRED, |term| each(term, "podAffinityTerm", merge));
        });
    }
    each(spec, "topologySpreadConstraints", merge);
}

pub fn discard_node_affinity(spec: &mut Value) {
    discard(spec, "affinity.nodeAffinity");
    if spec["affinity"].entries().next().is_none() {
        spec.remove("affinity");
    }
}
