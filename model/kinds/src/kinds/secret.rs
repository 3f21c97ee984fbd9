//! Secrets. No error or warning here shows a value.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use k8s_openapi::api::core::v1::Secret;
use serde_json::{Map, Value};
use troupe_model::Json;

use super::config_map::{MAX_BYTES, validate_frozen};
use crate::check::Field;
use crate::check::formats::{byte_count, bytes, data_key};
use crate::declaration::selectable;
use crate::nodes::NodeAccess;
use crate::table::{AGE, Column, NAME};
use crate::{Declaration, Names, WriteContext};

pub static SECRET: Declaration = Declaration {
    names: Names::of::<Secret>(),
    is_sealed: true,
    nodes: NodeAccess::NEEDED,
    defaults: |secret| {
        secret.set_default("type", "Opaque");
        encode_string_data(secret);
    },
    prepare: |_, secret| encode_string_data(secret),
    validate,
    warn,
    columns: &[
        NAME,
        Column::text("Type", "What it is for.", "type", ""),
        Column::new("Data", "How many keys it has.", |secret| secret["data"].entries().count().into()),
        AGE,
    ],
    selectable: &[selectable("type", &["type"], "")],
    ..Declaration::PLAIN
};

fn encode_string_data(secret: &mut Value) {
    for (key, text) in secret.remove("stringData").entries() {
        secret.slot("data").set(key, BASE64_STANDARD.encode(text.text()));
    }
}

fn validate(_: &WriteContext, secret: Field) {
    let data = secret.at("data");
    for (key, entry) in data.entries() {
        entry.text_is(key, data_key);
    }
    let size: usize = data.value.entries().map(|(_, value)| byte_count(value)).sum();
    data.when(size > MAX_BYTES).report(|path| path.too_long(MAX_BYTES));
    let lacks = |key: &str| data.value.get(key).is_none();
    let needs = |keys: [&str; 2], missing: &dyn Fn(&str) -> bool| {
        keys.map(|key| data.key(key).missing_if(missing(key), "").is_live())
    };
    match secret["type"].text() {
        "kubernetes.io/service-account-token" => {
            _ = secret.at("metadata.annotations").key("kubernetes.io/service-account.name").or_missing("")
        }
        "kubernetes.io/dockercfg" => json_object(data.key(".dockercfg")),
        "kubernetes.io/dockerconfigjson" => json_object(data.key(".dockerconfigjson")),
        "kubernetes.io/basic-auth" => _ = needs(["username", "password"], &|_| lacks("username") && lacks("password")),
        "kubernetes.io/ssh-auth" => _ = data.key("ssh-privatekey").or_missing(""),
        "kubernetes.io/tls" => _ = needs(["tls.crt", "tls.key"], &lacks),
        _ => {}
    }
    secret.at("type").immutable();
    validate_frozen(secret, &["data"]);
}

fn json_object(entry: Field) {
    let is_object = serde_json::from_slice::<Option<Map<String, Value>>>(&bytes(entry.value)).is_ok();
    let entry = entry.missing_if(!entry.is_set(), "").when(!is_object);
    entry.report(|path| path.invalid("<secret contents redacted>", "must be a JSON object"));
}

fn warn(_: &WriteContext, secret: Field) {
    let has_pem = |key: &str| bytes(&secret["data"][key]).windows(11).any(|start| start == b"-----BEGIN ");
    if secret["type"] == "kubernetes.io/tls"
        && let Some((_, input)) = [("tls.crt", "certificate"), ("tls.key", "key")].iter().find(|(key, _)| !has_pem(key))
    {
        secret.say(format_args!("tls: failed to find any PEM data in {input} input"));
    }
}
