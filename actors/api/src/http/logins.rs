//! Logins to the SQL views and to the feed. The store makes them; this only passes them on.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use troupe_bus::feed::AdmitSubscriber;
use troupe_history::{resolve, unknown_kind};
use troupe_model::feed::Address;
use troupe_model::history::ChangeVerb;
use troupe_model::logins::{AdmitReader, ListLogins, NamedLogin, RevokeLogin, Service};
use troupe_model::{Status, names};

use super::parameters::{Parameters, value};
use crate::api::Api;

const MAX_NAMESPACES: usize = 256;

pub async fn serve(api: &Api, (verb, path): (&str, &str), asked: &Parameters) -> Result<Value, Status> {
    let bus = &api.runtime.bus;
    let (service, rest) = path.split_once('/').ok_or_else(Status::no_such_path)?;
    let service = Service::ALL.into_iter().find(|it| it.name() == service).ok_or_else(Status::no_such_path)?;
    match (verb, service, rest) {
        ("post", Service::Sql, "login") => Ok(
            json!({"url": bus.ask(AdmitReader::Shared { rotate: asked.parsed("rotate")?.unwrap_or_default() }).await?}),
        ),
        ("post", Service::Sql, "logins") => Ok(json!({"url": bus.ask(AdmitReader::Named(named(asked)?)).await?})),
        ("post", Service::Feed, "logins") => value(bus.ask(AdmitSubscriber(Some(named(asked)?))).await?.login),
        ("get", _, "logins") => value(bus.ask(ListLogins(service)).await?),
        ("delete", _, "logins") => match bus.ask(RevokeLogin { service, name: named(asked)?.name }).await? {
            0 => Err(Status::new(404, "NotFound", format_args!("no login is named {:?}", asked.text("name")))),
            revoked => Ok(json!({"revoked": revoked})),
        },
        ("post", Service::Feed, "tail") => {
            let filter = filter(api, asked).await?;
            value((filter, bus.ask(AdmitSubscriber(None)).await?))
        }
        _ => Err(Status::no_such_path()),
    }
}

fn named(asked: &Parameters) -> Result<NamedLogin, Status> {
    let label = |name: &str| match names::dns_label(name) {
        Ok(()) => Ok(name.to_owned()),
        Err(why) => Err(Status::bad_request(format_args!("the name {name:?} is invalid: {why}"))),
    };
    let namespaces = asked.given("namespaces").into_iter().flat_map(|names| names.split(','));
    let namespaces: BTreeSet<_> = namespaces.map(label).collect::<Result<_, _>>()?;
    if namespaces.len() > MAX_NAMESPACES {
        return Err(Status::bad_request(format_args!("a login can have at most {MAX_NAMESPACES} namespaces")));
    }
    Ok(NamedLogin { name: label(asked.required("name")?)?, namespaces: Vec::from_iter(namespaces) })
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
