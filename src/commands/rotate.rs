//! `troupe rotate`: new keys for a cluster that goes on running.

use troupe_model::pki::RenewCertificates;
use troupe_pki::root::RootKeys;

use super::backup::with_database;
use crate::directory::{self, DataDirectory};
use crate::error::{Error, Result};
use crate::servers::nats;
use crate::settings::Settings;
use crate::{bus, terminal};

/// The new key is on disk before anything is sealed with it, and the old ones stay, so no crash can lock anyone out.
pub async fn root_key(settings: &Settings) -> Result<()> {
    let directory = DataDirectory::in_use(&settings.data_dir)?;
    let file = settings.root_key_file.as_deref();
    if file.is_none() {
        directory.add_key(directory::ROOT_KEY)?;
    }
    let keys = directory.keys(directory::ROOT_KEY, file)?;
    if let (Some(file), [_]) = (file, &keys[..]) {
        let remedy = "put a line from `openssl rand -base64 32` at its top, in every copy, and run this again";
        return Err(Error::system("rotate the root key")(format!("{} holds no new key: {remedy}", file.display())));
    }
    let keys = RootKeys::new(&keys).map_err(Error::system("rotate the root key"))?;
    let seal_again = |name: &str, sealed: &str| keys.seal_again(sealed, name).map_err(|error| error.to_string());
    let reseal = async |url: &str| {
        troupe_store::keys::reseal(url, seal_again).await.map_err(Error::system("rotate the root key"))
    };
    with_database(settings, &directory, reseal).await?;
    terminal::answer("The cluster's keys are sealed under the first root key. The others open only older backups.");
    Ok(())
}

pub async fn certificates(settings: &Settings) -> Result<()> {
    let directory = DataDirectory::in_use(&settings.data_dir)?;
    let bus = bus::connect(settings, &directory).await?;
    bus.broadcast(RenewCertificates).await?;
    terminal::answer("Every api actor has been told to serve with a new certificate.");
    if let Some(accounts) = bus.accounts()
        && nats::renew_certificate(settings, &directory, accounts)?
    {
        terminal::answer("So has NATS.");
    }
    Ok(())
}
