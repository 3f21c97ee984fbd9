//! RuntimeClasses.

use k8s_openapi::api::node::v1::RuntimeClass;
use std::collections::BTreeSet;

use troupe_model::Json;
use troupe_model::names::dns_label;

use crate::check::{Field, labels, resources};
use crate::nodes::NodeAccess;
use crate::pod::scheduling::toleration;
use crate::table::{AGE, Column, NAME};
use crate::{Declaration, Names, WriteContext};

pub static RUNTIME_CLASS: Declaration = Declaration {
    names: Names::of::<RuntimeClass>(),
    nodes: NodeAccess::ALL,
    strict_finalizers: false,
    validate,
    warn: |_, class| labels::warn_of_node_labels(class.at("scheduling.nodeSelector")),
    creates_on_update: true,
    needs_version_to_update: true,
    columns: &[NAME, Column::text("Handler", "The runtime's name for it.", "handler", ""), AGE],
    ..Declaration::PLAIN
};

fn validate(_: &WriteContext, class: Field) {
    class.at("handler").immutable().is(dns_label);
    class.shown_as("overhead.podFixed", "overhead").if_set().then(resources::overhead);
    class.at("scheduling.nodeSelector").then(labels::labels);
    let mut seen = BTreeSet::new();
    class.shown_as("scheduling.tolerations", "scheduling.tolerations.tolerations").each(toleration);
    class.at("scheduling.tolerations").each(|it| {
        it.duplicate_if(!seen.insert(["key", "operator", "value", "effect"].map(|name| it.value[name].text())));
    });
}
