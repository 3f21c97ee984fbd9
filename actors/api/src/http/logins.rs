//! Logins to the SQL views and to the feed. The store makes them; this only passes them on.

use serde_json::{Value, json};
use troupe_bus::feed::{AdmitSubscriber, ListSubscribers, RevokeSubscriber};
use troupe_history::{resolve, unknown_kind};
use troupe_model::feed::Address;
use troupe_model::history::{AdmitReader, ChangeVerb};
use troupe_model::{Status, names};

use super::history::{Parameters, value};
use crate::api::Api;

pub async fn serve(api: &Api, route: (&str, &str), asked: &Parameters) -> Result<Value, Status> {
    let bus = &api.runtime.bus;
    match route {
        ("post", "sql/login") => {
            Ok(json!({"url": bus.ask(AdmitReader { rotate: asked.parsed("rotate")?.unwrap_or_default() }).await?}))
        }
        ("post", "feed/logins") => value(bus.ask(AdmitSubscriber { name: Some(subscriber(asked)?) }).await?.login),
        ("get", "feed/logins") => value(bus.ask(ListSubscribers).await?),
        ("delete", "feed/logins") => match bus.ask(RevokeSubscriber { name: subscriber(asked)? }).await? {
            0 => Err(Status::new(404, "NotFound", format_args!("no login is named {:?}", asked.text("name")))),
            revoked => Ok(json!({"revoked": revoked})),
        },
        ("post", "feed/tail") => {
            let filter = filter(api, asked).await?;
            value((filter, bus.ask(AdmitSubscriber { name: None }).await?))
        }
        _ => Err(Status::no_such_path()),
    }
}

fn subscriber(asked: &Parameters) -> Result<String, Status> {
    let name = asked.required("name")?;
    names::dns_label(name).map_err(|why| Status::bad_request(format_args!("the name {name:?} is invalid: {why}")))?;
    Ok(name.into())
}

/// The subject that matches the kind, namespace, name and verb that were given.
async fn filter(api: &Api, asked: &Parameters) -> Result<String, Status> {
    let served = match asked.given("kind") {
        Some(word) => {
            Some(api.decide(|cluster| resolve(&api.pipeline, cluster, word).ok_or_else(|| unknown_kind(word))).await?)
        }
        None => None,
    };
    let is_namespaced = served.as_ref().is_none_or(|served| served.kind.namespaced);
    let address = Address {
        group: served.as_ref().map(|served| served.stored_as.group.as_str()),
        kind: served.as_ref().map(|served| served.kind.name.as_str()),
        namespace: asked.given("namespace").filter(|_| is_namespaced),
        name: asked.given("name"),
        verb: ChangeVerb::ALL.into_iter().find(|verb| verb.name() == asked.text("verb")),
    };
    Ok(address.subject())
}
