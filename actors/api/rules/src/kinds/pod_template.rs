//! PodTemplates.

use super::workload::{CONTAINERS, IMAGES};
use crate::Rules;
use crate::pod::validate_template;
use crate::rules::Generation;
use crate::table::{self, Column, NAME};

pub static RULES: Rules = Rules {
    template: Some("template"),
    generation: Generation::With(&["template"]),
    validate: |_, object| validate_template(object.at("template")),
    returns_deleted_object: true,
    columns: &[
        NAME,
        CONTAINERS.narrow(),
        IMAGES.narrow(),
        Column::new("Pod Labels", "The template's labels.", |object| {
            table::labels(&object["template"]["metadata"]["labels"])
        }),
    ],
    ..Rules::PLAIN
};
