//! `troupe run`: some of the actors, against servers that are already running.

use std::collections::BTreeSet;

use super::session::Session;
use crate::error::Result;
use crate::roles::Role;
use crate::settings::Settings;
use crate::{bus, directory};

pub async fn run(settings: &Settings, roles: BTreeSet<Role>) -> Result<()> {
    let is_node = roles.contains(&Role::Kubelet);
    let session = Session::new(settings, roles)?;
    session
        .run(async |session| {
            // Any number of control processes can share a directory, but only one kubelet.
            if is_node {
                session.servers().await?;
            }
            let runtime = session.prepare().await?;
            let database_url = session.directory.setting_or_file(&settings.database_url, directory::DATABASE_URL)?;
            let bus = bus::connect(&session.settings, &session.directory).await?;
            session.keep_daemons(runtime)?.await?;
            let process = session.perform(bus, database_url.as_deref()).await?.process.clone();
            session.announce(format_args!("Running as {process}"))
        })
        .await
}
