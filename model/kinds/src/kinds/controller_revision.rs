//! ControllerRevisions.

use k8s_openapi::api::apps::v1::ControllerRevision;
use serde_json::Value;
use troupe_model::Json;
use troupe_model::kinds::group_of;

use crate::table::{AGE, Column, NAME, NONE, with_group};
use crate::{Declaration, Names};

pub static CONTROLLER_REVISION: Declaration = Declaration {
    names: Names::of::<ControllerRevision>(),
    validate: |_, revision| {
        let data = revision.at("data");
        let data = data.immutable().when(data.old.is_none()).missing_if(!data.is_set(), "data is mandatory");
        data.missing_if(!data.value.is_object(), "data must be a valid JSON object");
        revision.at("revision").not_negative();
    },
    columns: &[
        NAME,
        Column::new("Controller", "Whose revision it is.", controller),
        Column::number("Revision", "Its number.", "revision").untyped(),
        AGE,
    ],
    ..Declaration::PLAIN
};

fn controller(revision: &Value) -> Value {
    let owner = revision["metadata"]["ownerReferences"].items().iter().find(|owner| owner["controller"].flag());
    owner.map_or(NONE.into(), |owner| {
        let kind = with_group(owner["kind"].text(), group_of(owner["apiVersion"].text()));
        format!("{}/{}", kind.to_lowercase(), owner["name"].text()).into()
    })
}
