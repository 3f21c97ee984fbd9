//! PriorityClasses.

use k8s_openapi::api::scheduling::v1::PriorityClass;
use troupe_model::Json;

use crate::check::Field;
use crate::declaration::Generation;
use crate::pod::scheduling::preemption_policy;
use crate::table::{AGE, Column, NAME};
use crate::{Declaration, Names, WriteContext};

const HIGHEST_FOR_USERS: i64 = 1_000_000_000;
const SYSTEM_CLASSES: [(&str, i64); 2] =
    [("system-node-critical", 2_000_001_000), ("system-cluster-critical", 2_000_000_000)];

pub static PRIORITY_CLASS: Declaration = Declaration {
    names: Names::of::<PriorityClass>().short(&["pc"]),
    defaults: |class| class.set_default("preemptionPolicy", "PreemptLowerPriority"),
    generation: Generation::With(&[]),
    validate,
    columns: &[
        NAME,
        Column::number("Value", "The priority that it gives.", "value"),
        Column::flag("Global-Default", "Whether pods that name no class get it.", "globalDefault"),
        AGE,
        Column::text("PreemptionPolicy", "Whether its pods push others out.", "preemptionPolicy", ""),
    ],
    ..Declaration::PLAIN
};

fn validate(write: &WriteContext, class: Field) {
    if write.old.is_some() {
        class.at("value").if_changed().forbidden("may not be changed in an update.");
        return class.fixed(&["preemptionPolicy"]);
    }
    let name = class.at("metadata.name");
    let value = class["value"].integer();
    if name.text().starts_with("system-") {
        let is_known = SYSTEM_CLASSES.contains(&(name.text(), value)) && !class["globalDefault"].flag();
        name.forbidden_if(!is_known, format_args!(
            "priority class names with 'system-' prefix are reserved for system use only. error: {} is not a known system priority class", name.text()
        ));
    } else {
        let detail = format_args!("maximum allowed value of a user defined priority is {HIGHEST_FOR_USERS}");
        class.at("value").forbidden_if(value > HIGHEST_FOR_USERS, detail);
    }
    class.optional("preemptionPolicy").then(preemption_policy);
}
