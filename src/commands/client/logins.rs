//! Named logins, which `troupe sql` and `troupe feed` issue, list and revoke alike.

use http::Method;
use serde::de::DeserializeOwned;
use serde_json::Value;
use troupe_model::logins::{LoginSummary, Service};
use troupe_model::time;

use super::api::{ApiClient, QueryParameters};
use super::arguments::{LoginCommand, NewLogin};
use crate::error::Result;
use crate::terminal::{answer, note, table};

fn path(service: Service) -> String {
    format!("{}/logins", service.name())
}

pub async fn issue<T: DeserializeOwned>(client: &ApiClient, service: Service, login: &NewLogin) -> Result<T> {
    // An empty variable in a script must not make a login that sees everything.
    if login.namespace.iter().any(String::is_empty) {
        return Err(client.failed("a namespace cannot be empty"));
    }
    let query = vec![("name", login.name.clone()), ("namespaces", login.namespace.join(","))];
    client.call(Method::POST, &path(service), &query).await
}

pub async fn manage(client: &ApiClient, service: Service, command: LoginCommand) -> Result<()> {
    match command {
        LoginCommand::Revoke { name } => {
            client.call::<Value>(Method::DELETE, &path(service), &vec![("name", name.clone())]).await?;
            note(format_args!("{name} can no longer connect"));
        }
        LoginCommand::Logins => {
            let logins: Vec<LoginSummary> = client.call(Method::GET, &path(service), &QueryParameters::new()).await?;
            let rows = logins.into_iter().map(|LoginSummary { name, issued, namespaces }| {
                let namespaces = match namespaces {
                    None => "(all)".into(),
                    Some(names) if names.is_empty() => "(none)".into(),
                    Some(names) => names.join(","),
                };
                [name, time::seconds(issued), namespaces]
            });
            answer(table(["NAME", "ISSUED", "NAMESPACES"], rows).trim_end());
        }
    }
    Ok(())
}
