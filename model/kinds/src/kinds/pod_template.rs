//! PodTemplates.

use super::workload::{CONTAINERS, IMAGES};
use crate::declaration::Generation;
use crate::pod::validate_template;
use crate::table::{self, Column, NAME};
use crate::{Declaration, Deletion, Names};
use k8s_openapi::api::core::v1::PodTemplate;

pub static POD_TEMPLATE: Declaration = Declaration {
    names: Names::of::<PodTemplate>(),
    template: Some("template"),
    generation: Generation::With(&["template"]),
    validate: |_, object| validate_template(object.at("template")),
    deletion: Deletion::RETURNS_OBJECT,
    columns: &[
        NAME,
        CONTAINERS.narrow(),
        IMAGES.narrow(),
        Column::new("Pod Labels", "The template's labels.", |object| {
            table::labels(&object["template"]["metadata"]["labels"])
        }),
    ],
    ..Declaration::PLAIN
};
