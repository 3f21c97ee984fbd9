//! ConfigMaps.

use k8s_openapi::api::core::v1::ConfigMap;
use troupe_model::Json;
use troupe_model::pki::PublicKeys;

use crate::check::Field;
use crate::check::formats::{byte_count, data_key};
use crate::nodes::{Edge, NodeAccess, Vertex};
use crate::table::{AGE, Column, NAME};
use crate::{Declaration, Names, WriteContext};

/// The most data that a ConfigMap or a Secret may hold.
pub const MAX_BYTES: usize = 1 << 20;

pub static CONFIG_MAP: Declaration = Declaration {
    names: Names::of::<ConfigMap>().short(&["cm"]),
    nodes: NodeAccess::NEEDED.leading_to(|map| {
        let to_every_node = || Edge { from: Vertex::EVERY_NODE, to: map.key.clone().into() };
        Vec::from_iter(PublicKeys::is_at(&map.key).then(to_every_node))
    }),
    validate,
    columns: &[
        NAME,
        Column::new("Data", "How many keys it has.", |map| {
            map["data"].entries().chain(map["binaryData"].entries()).count().into()
        }),
        AGE,
    ],
    ..Declaration::PLAIN
};

fn validate(_: &WriteContext, map: Field) {
    let mut bytes = 0;
    for (key, entry) in map.at("data").entries() {
        entry.text_is(key, data_key);
        let twice = entry.when(!map["binaryData"][key].is_null());
        twice.report(|path| path.invalid(key, "duplicate of key present in binaryData"));
        bytes += entry.size();
    }
    for (key, entry) in map.at("binaryData").entries() {
        entry.text_is(key, data_key);
        bytes += byte_count(entry.value);
    }
    map.key("").when(bytes > MAX_BYTES).report(|path| path.too_long(MAX_BYTES));
    validate_frozen(map, &["data", "binaryData"]);
}

/// Once `immutable` is set, neither it nor the fields `names` can change.
pub fn validate_frozen(object: Field, names: &[&str]) {
    for name in ["immutable"].iter().chain(names).filter(|_| object.before()["immutable"].flag()) {
        object.at(name).if_changed().forbidden("field is immutable when `immutable` is set");
    }
}
