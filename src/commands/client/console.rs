//! `troupe console`: serves the web console until it is stopped, and opens a browser on it.

use std::io::{self, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::process::Stdio;

use http::Method;
use serde_json::Value;
use tempfile::NamedTempFile;
use tokio::process::Command;
use troupe_console::Console;
use troupe_model::{Json, names};

use super::api::ApiClient;
use super::arguments::ConsoleArguments;
use crate::commands::session::listen_for_stop;
use crate::error::{Error, Result};
use crate::settings::Settings;
use crate::terminal;

const ACTION: &str = "open the console";
/// With one usual port, a link to a view works for a colleague who runs a console of their own.
const USUAL_PORT: u16 = 8760;

pub async fn console(settings: &Settings, arguments: ConsoleArguments) -> Result<()> {
    let ConsoleArguments { port, no_browser, namespace, access } = arguments;
    let client = ApiClient::new(settings, &access, ACTION).await?;
    if let Some(Err(why)) = namespace.as_deref().map(names::dns_label) {
        return Err(client.failed(format!("the namespace is invalid: {why}")));
    }
    let catalog: Value = client.call(Method::GET, "views/catalog", &Vec::new()).await?;
    let stop = listen_for_stop()?;
    let console = bind(port, ApiClient::patient(settings, &access, ACTION).await?.kube).await?;
    let url = console.url(&namespace.map_or("/".into(), |name| format!("/namespaces/{name}")));
    terminal::answer(&url);
    let user = catalog["user"].text();
    terminal::note(format_args!("Whoever has that address acts as {user} on {}. Ctrl-C ends it.", client.server));
    let _redirect = if no_browser { None } else { open_browser(&url).inspect_err(no_browser_opened).ok() };
    tokio::select! {
        never = console.serve() => match never {},
        () = stop => Ok(()),
    }
}

async fn bind(asked: Option<u16>, kube: kube::Client) -> Result<Console> {
    let port = asked.unwrap_or(USUAL_PORT);
    let bound = match Console::bind(port, kube.clone()).await {
        Err(_) if asked.is_none() => Console::bind(0, kube).await,
        bound => bound,
    };
    let address = SocketAddr::from((Ipv4Addr::LOCALHOST, port));
    bound.map_err(|source| Error::Port { address, variable: "--port", source })
}

/// Every user of the machine can read a command line, so the browser is given a private file that leads to the URL.
fn open_browser(url: &str) -> io::Result<NamedTempFile> {
    let mut redirect = tempfile::Builder::new().prefix("troupe-console-").suffix(".html").tempfile()?;
    writeln!(redirect, r#"<!doctype html><meta http-equiv="refresh" content="0; url={url}"><title>Troupe</title>"#)?;
    let browser = std::env::var_os("BROWSER").filter(|name| !name.is_empty()).unwrap_or("xdg-open".into());
    let mut command = Command::new(browser);
    // In a group of its own, the browser outlives a Ctrl-C.
    command.arg(redirect.path()).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
    command.spawn()?;
    Ok(redirect)
}

fn no_browser_opened(error: &io::Error) {
    terminal::note(format_args!("No browser could be started ({error}), so open it yourself."));
}
