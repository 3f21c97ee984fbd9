//! The hard rules once more, as plainly as they can be put: on JSON, with nothing counted ahead or remembered.
//!
//! It knows the forms that the random clusters use, and no others.

use std::collections::BTreeSet;

use troupe_model::Selector;

use super::*;

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

pub struct Oracle {
    namespaces: Vec<Value>,
    pub nodes: Vec<Value>,
    pub pods: Vec<Value>,
}

fn labels(object: &Value) -> &Value {
    &object["metadata"]["labels"]
}

fn cpu(pod: &Value) -> i64 {
    pod["spec"]["containers"][0]["resources"]["requests"]["cpu"].text().parse().unwrap()
}

fn host_port(pod: &Value) -> Option<i64> {
    pod["spec"]["containers"][0]["ports"][0]["hostPort"].as_i64()
}

fn terms<'a>(pod: &'a Value, kind: &str) -> &'a [Value] {
    pod["spec"]["affinity"][kind][REQUIRED].items()
}

fn wants(pod: &Value, node: &Value) -> bool {
    pod["spec"]["nodeSelector"].entries().all(|(name, value)| labels(node)[name] == *value)
}

fn tolerates(pod: &Value, node: &Value) -> bool {
    node["spec"]["taints"].items().is_empty() || !pod["spec"]["tolerations"].items().is_empty()
}

fn share_domain(term: &Value, one: &Value, another: &Value) -> bool {
    let key = term["topologyKey"].text();
    !labels(one)[key].is_null() && labels(one)[key] == labels(another)[key]
}

pub fn is_terminating(pod: &Value) -> bool {
    !pod["metadata"]["deletionTimestamp"].is_null()
}

impl Oracle {
    pub fn new(snapshot: &Snapshot) -> Self {
        let all = |plural| snapshot.list(&Resource::new("", plural), None).map(|it| it.to_value().unwrap()).collect();
        Self { namespaces: all("namespaces"), nodes: all("nodes"), pods: all("pods") }
    }

    pub fn node(&self, name: &Value) -> Option<&Value> {
        self.nodes.iter().find(|node| node["metadata"]["name"] == *name)
    }

    /// Each pod that is on a node, with that node.
    fn placed(&self) -> impl Iterator<Item = (&Value, &Value)> {
        self.pods.iter().filter_map(|pod| Some((pod, self.node(&pod["spec"]["nodeName"])?)))
    }

    fn selects(&self, owner: &Value, term: &Value, pod: &Value) -> bool {
        let namespace = &pod["metadata"]["namespace"];
        let in_scope = match &term["namespaceSelector"] {
            Value::Null => owner["metadata"]["namespace"] == *namespace,
            selector => (self.namespaces.iter())
                .any(|it| it["metadata"]["name"] == *namespace && Selector::from_json(selector).matches(labels(it))),
        };
        in_scope && Selector::from_json(&term["labelSelector"]).matches(labels(pod))
    }

    pub fn allows(&self, pod: &Value, node: &Value) -> bool {
        let mates: Vec<_> = self.placed().filter(|(_, on)| *on == node).map(|(mate, _)| mate).collect();
        let allocatable = |name: &str| node["status"]["allocatable"][name].text().parse::<i64>().unwrap();
        !node["spec"]["unschedulable"].flag()
            && tolerates(pod, node)
            && wants(pod, node)
            && (mates.len() as i64) < allocatable("pods")
            && (cpu(pod) == 0 || cpu(pod) + mates.iter().map(|mate| cpu(mate)).sum::<i64>() <= allocatable("cpu"))
            && (host_port(pod).is_none() || mates.iter().all(|mate| host_port(mate) != host_port(pod)))
            && self.has_partners(pod, node)
            && self.keeps_apart(pod, node)
            && self.keeps_skew(pod, node)
    }

    fn has_partners(&self, pod: &Value, node: &Value) -> bool {
        let terms = terms(pod, "podAffinity");
        let is_partner = |other| terms.iter().all(|term| self.selects(pod, term, other));
        let partners = || self.placed().filter(|(other, _)| is_partner(other)).map(|(_, on)| on);
        let first = is_partner(pod) && !partners().any(|on| terms.iter().any(|term| share_domain(term, on, on)));
        terms
            .iter()
            .all(|term| share_domain(term, node, node) && (first || partners().any(|on| share_domain(term, node, on))))
    }

    fn keeps_apart(&self, pod: &Value, node: &Value) -> bool {
        self.placed().all(|(other, on)| {
            let avoids = |one, another| {
                terms(one, "podAntiAffinity")
                    .iter()
                    .any(|it| self.selects(one, it, another) && share_domain(it, node, on))
            };
            !avoids(pod, other) && !avoids(other, pod)
        })
    }

    fn keeps_skew(&self, pod: &Value, node: &Value) -> bool {
        let constraints = pod["spec"]["topologySpreadConstraints"].items();
        constraints.iter().all(|constraint| {
            let domain = |node: &Value| labels(node)[constraint["topologyKey"].text()].text().to_owned();
            let eligible = |node: &Value| {
                constraints.iter().all(|each| share_domain(each, node, node))
                    && (constraint["nodeAffinityPolicy"] == "Ignore" || wants(pod, node))
                    && (constraint["nodeTaintsPolicy"] != "Honor" || tolerates(pod, node))
            };
            let count = |wanted: &String| {
                let counted =
                    self.placed().filter(|(other, _)| self.selects(pod, constraint, other) && !is_terminating(other));
                counted.filter(|(_, on)| eligible(on) && domain(on) == *wanted).count() as i64
            };
            let domains: BTreeSet<_> = self.nodes.iter().filter(|node| eligible(node)).map(domain).collect();
            let enough = domains.len() as i64 >= constraint["minDomains"].integer();
            let least = domains.iter().map(count).min().filter(|_| enough).unwrap_or(0);
            let own = i64::from(self.selects(pod, constraint, pod));
            eligible(node) && count(&domain(node)) + own - least <= constraint["maxSkew"].integer()
        })
    }
}
