//! Properties that hold for every kind, tried on objects that are made up from the table.

use k8s_openapi::api::{apps, batch, core};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::TestRng;
use serde_json::{Value, json};
use troupe_kinds::BUILT_IN;
use troupe_model::kinds::Kind;
use troupe_model::{Json, Timestamp};

use crate::managed::{self, Manager, Resets};
use crate::shape::{ItemIdentity, Shape};
use crate::table::Form;
use crate::{Schema, body, patch, protobuf};

const TEXTS: [&str; 8] = ["", "a", "b", "no", "010", "ü: #", "two\n lines\n", "\u{1}\t'\""];

fn pick<T: Clone>(random: &mut TestRng, choices: &[T]) -> T {
    choices[random.random_range(0..choices.len())].clone()
}

/// A value of `shape`. The items of a keyed list have different keys.
fn make_up(shape: &Shape, random: &mut TestRng, depth: usize) -> Value {
    let count = if depth < 9 { random.random_range(0..3) } else { 0 };
    match shape {
        Shape::Bool => random.random_bool(0.5).into(),
        Shape::Int32 => pick(random, &[0, 1, -1, i32::MAX, i32::MIN]).into(),
        Shape::Int64 => pick(random, &[0, 300, i64::MAX, i64::MIN]).into(),
        Shape::Float => pick(random, &[0.0, 2.0, -0.25]).into(),
        Shape::Text | Shape::Free => pick(random, &TEXTS).into(),
        Shape::Bytes => pick(random, &["AA==", "aGk/"]).into(),
        Shape::List(list) => {
            let item = |place: usize| {
                let mut item = make_up(&list.item, random, depth + 1);
                let key = |shape: &Shape| {
                    if matches!(shape, Shape::Text) { json!(format!("k{place}")) } else { json!(place + 1) }
                };
                match &list.identity {
                    ItemIdentity::Keys(names) => {
                        names.iter().for_each(|name| item.set(name, key(list.item.member(name).unwrap())))
                    }
                    ItemIdentity::Value => item = key(&list.item),
                    ItemIdentity::Atomic => {}
                }
                item
            };
            (0..count).map(item).collect()
        }
        Shape::Object { record, .. } => (0..count)
            .map(|_| (pick(random, &TEXTS), make_up(record.others.as_ref().unwrap(), random, depth + 1)))
            .collect(),
        Shape::Named { message, .. } => match message.form {
            Form::Time => pick(random, &["2024-05-06T09:08:09.5+02:00", "1969-12-31T23:59:59Z"]).into(),
            Form::MicroTime => pick(random, &["2024-05-06T07:08:09.000001Z", "1969-12-31T23:59:59.500000Z"]).into(),
            Form::Quantity => pick(random, &[json!("1024Mi"), json!(0.5), json!("+1")]),
            Form::IntOrString => pick(random, &[json!(0), json!(-8), json!(""), json!("25%")]),
            Form::Raw => json!({"any": [1, null]}),
            Form::Either => make_up(&pick(random, message.declared()).shape, random, depth + 1),
            Form::Record => {
                let likelihood = 1.0 / (1.0 + depth as f64 * message.record().fields.len().max(8) as f64 / 30.0);
                let fields = message
                    .record()
                    .fields
                    .iter()
                    .filter(|field| field.facts.number != 0 && field.name != "managedFields");
                let chosen: Vec<_> = fields.filter(|_| depth < 9 && random.random_bool(likelihood)).collect();
                chosen
                    .into_iter()
                    .map(|field| (field.name.as_str(), make_up(&field.shape, random, depth + 1)))
                    .collect()
            }
        },
    }
}

fn kinds() -> impl Iterator<Item = Kind> {
    BUILT_IN.iter().map(|declared| declared.names.to_kind())
}

/// Two objects of one of the `kinds`, not yet normalized.
fn objects_of(kinds: impl Iterator<Item = Kind>) -> impl Strategy<Value = (Schema, Value, Value)> {
    select(kinds.collect::<Vec<_>>()).prop_perturb(|kind, mut random| {
        let schema = Schema::built_in(&kind.api_version, &kind.name).unwrap();
        let [first, second] = [(); 2].map(|()| {
            let mut object = make_up(schema.shape(), &mut random, 0);
            object.set("apiVersion", kind.api_version.as_str());
            object.set("kind", kind.name.as_str());
            object
        });
        (schema, first, second)
    })
}

fn objects() -> impl Strategy<Value = (Schema, Value, Value)> {
    objects_of(kinds())
}

fn normalized(schema: &Schema, mut object: Value) -> Value {
    assert_eq!(schema.normalize(&mut object), Ok(Vec::new()));
    object
}

fn without_owners(mut object: Value) -> Value {
    object.slot("metadata").remove("managedFields");
    object
}

fn manager(name: &str, seconds: i64) -> Manager<'_> {
    let now = Timestamp::from_second(seconds).unwrap();
    Manager { name, api_version: "v1", subresource: "", now, resets: Resets::default() }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default()
    })]

    #[test]
    fn normalizing_twice_changes_nothing((schema, object, _) in objects()) {
        let once = normalized(&schema, object);
        prop_assert_eq!(normalized(&schema, once.clone()), once);
    }

    #[test]
    fn actors_can_decode_what_is_normalized(
        (schema, object, _) in objects_of(kinds().filter(|kind| {
            ["Pod", "Node", "StatefulSet", "CronJob", "CustomResourceDefinition"].contains(&kind.name.as_str())
        })),
    ) {
        let object = normalized(&schema, object);
        let error = match object["kind"].text() {
            "Pod" => serde_json::from_value::<core::v1::Pod>(object).err(),
            "Node" => serde_json::from_value::<core::v1::Node>(object).err(),
            "StatefulSet" => serde_json::from_value::<apps::v1::StatefulSet>(object).err(),
            "CronJob" => serde_json::from_value::<batch::v1::CronJob>(object).err(),
            _ => serde_json::from_value::<apiextensions::v1::CustomResourceDefinition>(object).err(),
        };
        prop_assert!(error.is_none(), "{error:?}");
    }

    #[test]
    fn no_encoding_loses_anything((schema, object, _) in objects()) {
        let object = normalized(&schema, object);
        let encodings = [
            (protobuf::MEDIA_TYPE, body::to_protobuf(&object).unwrap()),
            ("application/yaml", body::to_yaml(&object).unwrap().into_bytes()),
            ("application/json", object.to_string().into_bytes()),
        ];
        for (media_type, bytes) in encodings {
            let decoded = body::decode(media_type, &bytes).unwrap().value;
            prop_assert_eq!(&normalized(&schema, decoded), &object, "{}", media_type);
        }
    }

    #[test]
    fn a_damaged_body_is_read_or_refused((schema, object, _) in objects(), damage: [(Index, u8); 2]) {
        let yaml = body::to_yaml(&object).unwrap().into_bytes();
        let binary = body::to_protobuf(&object).unwrap();
        for (media_type, mut bytes) in [(protobuf::MEDIA_TYPE, binary), ("application/yaml", yaml)] {
            damage.iter().for_each(|(place, byte)| *place.get_mut(&mut bytes) = *byte);
            let outcome = body::decode(media_type, &bytes).and_then(|mut decoded| Ok(schema.normalize(&mut decoded.value)?));
            prop_assert!(outcome.err().is_none_or(|status| status.code == 400));
        }
    }

    #[test]
    fn a_strategic_patch_is_idempotent((schema, mut object, change) in objects()) {
        // Two lists merge by a key although they are atomic, so their made-up items may lack the key.
        prop_assume!(!change["status"]["hostIPs"].is_array() && change["kind"] != "Job");
        patch::strategic(&schema, &mut object, &change).unwrap();
        let once = normalized(&schema, object.clone());
        patch::strategic(&schema, &mut object, &change).unwrap();
        prop_assert_eq!(normalized(&schema, object), once);
    }

    #[test]
    fn a_repeated_apply_writes_nothing((schema, first, second) in objects()) {
        let live = managed::apply(&schema, None, first, &manager("a", 1), false).unwrap();
        let once = managed::apply(&schema, Some(&live), second.clone(), &manager("b", 2), true).unwrap();
        prop_assert_eq!(managed::apply(&schema, Some(&once), second, &manager("b", 3), true).unwrap(), once);
    }

    #[test]
    fn an_applier_gives_up_what_it_no_longer_applies((schema, first, _) in objects()) {
        let bare = json!({"apiVersion": first["apiVersion"], "kind": first["kind"]});
        let live = managed::apply(&schema, None, first, &manager("a", 1), false).unwrap();
        let mut left = managed::apply(&schema, Some(&live), bare.clone(), &manager("a", 2), false).unwrap();
        prop_assert!(left["metadata"]["managedFields"].is_null());
        left.remove("metadata");
        prop_assert_eq!(normalized(&schema, left), normalized(&schema, bare));
    }

    #[test]
    fn an_update_changes_only_owners_and_only_once((schema, first, second) in objects()) {
        let mut old = normalized(&schema, first);
        let new = normalized(&schema, second);
        managed::record_update(&schema, None, &mut old, &manager("a", 1));
        let mut once = new.clone();
        managed::record_update(&schema, Some(&old), &mut once, &manager("b", 2));
        let mut twice = new.clone();
        managed::record_update(&schema, Some(&once), &mut twice, &manager("c", 3));
        prop_assert_eq!(&twice, &once);
        prop_assert_eq!(without_owners(once), new);
    }
}
