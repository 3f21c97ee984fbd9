//! `troupe run`: some of the actors, against servers that are already running.

use std::collections::BTreeSet;

use troupe_bus::Bus;

use super::session::Session;
use crate::error::{Error, Result};
use crate::folder::{self, DataFolder};
use crate::roles::Role;
use crate::settings::Settings;
use crate::terminal;

pub async fn run(settings: &Settings, roles: BTreeSet<Role>) -> Result<()> {
    let is_node = roles.contains(&Role::Kubelet);
    let session = Session::new(settings, roles)?;
    session
        .run(async |session| {
            // Any number of control processes can share a folder, but only one kubelet.
            if is_node {
                session.servers().await?;
            }
            let runtime = session.prepare()?;
            let database_url = setting_or_file(&settings.database_url, &session.folder, folder::DATABASE_URL)?;
            let bus = connect(settings, &session.folder).await?;
            if let Some(runtime) = runtime {
                session.servers().await?.keep(runtime).await?;
            }
            let stage = session.perform(bus, database_url.as_deref()).await?;
            terminal::answer(format_args!("Running as {}", stage.process));
            Ok(())
        })
        .await
}

/// Connects to the NATS in the settings, or else to the one that `troupe up` used in this folder.
pub async fn connect(settings: &Settings, folder: &DataFolder) -> Result<Bus> {
    let url = setting_or_file(&settings.nats_url, folder, folder::NATS_URL)?;
    Ok(Bus::connect(&url.ok_or(Error::NoServer { server: "NATS", variable: "TROUPE_NATS_URL" })?).await?)
}

fn setting_or_file(setting: &Option<String>, folder: &DataFolder, name: &str) -> Result<Option<String>> {
    if setting.is_some() { Ok(setting.clone()) } else { folder::read(&folder.join(name)) }
}
