//! Dynamic resource allocation: DeviceClasses here, and the claims and slices beside it.

pub mod claim;
pub mod slice;

use k8s_openapi::api::resource::v1::DeviceClass;
use troupe_model::field_error::Problem;

use crate::check::Field;
use crate::check::expression;
use crate::check::formats::driver_name;
use crate::declaration::WITH_SPEC;
use crate::table::{AGE, NAME};
use crate::{Declaration, Deletion, Ignored, Names};

/// The longest that most lists may be.
const MAX: usize = 32;
const MAX_TEXT_BYTES: usize = 10 << 10;

const DEVICE_KIND: Declaration = Declaration {
    deletion: Deletion::RETURNS_OBJECT,
    ignored: Ignored::Kind,
    columns: &[NAME, AGE],
    ..Declaration::PLAIN
};

pub static DEVICE_CLASS: Declaration = Declaration {
    names: Names::of::<DeviceClass>(),
    disabled: &["spec.extendedResourceName"],
    generation: WITH_SPEC,
    validate: |_, class| {
        selectors(class.at("spec.selectors"));
        class.at("spec.config").max_items(MAX).each(configuration);
    },
    ..DEVICE_KIND
};

fn selectors(selectors: Field) {
    selectors.max_items(MAX).each(|selector| {
        _ = selector.required("cel").at("expression").most_bytes(MAX_TEXT_BYTES).then(expression::stored)
    });
}

fn configuration(configuration: Field) {
    let opaque = configuration.required("opaque");
    driver_name(opaque.at("driver"));
    let parameters = opaque.at("parameters");
    let parameters = parameters
        .missing_if(!parameters.is_set(), "")
        .invalid_if(!parameters.value.is_object(), "parameters must be a valid JSON object");
    let detail = format_args!("may not be more than {MAX_TEXT_BYTES} bytes");
    parameters.when(parameters.value.to_string().len() > MAX_TEXT_BYTES).problem(Problem::TooLong, detail);
}
