//! `troupe run`: some of the actors, against servers that are already running.

use std::collections::BTreeSet;

use super::session::Session;
use crate::error::Result;
use crate::folder;
use crate::roles::Role;
use crate::settings::Settings;
use crate::{bus, terminal};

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
            let database_url = session.folder.setting_or_file(&settings.database_url, folder::DATABASE_URL)?;
            let bus = bus::connect(settings, &session.folder).await?;
            if let Some(runtime) = runtime {
                session.servers().await?.keep(runtime).await?;
            }
            let stage = session.perform(bus, database_url.as_deref()).await?;
            terminal::answer(format_args!("Running as {}", stage.process));
            Ok(())
        })
        .await
}
