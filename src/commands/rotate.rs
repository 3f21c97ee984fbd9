//! `troupe rotate`: new keys for a cluster that goes on running.

use std::time::Duration;

use troupe_bus::Backoff;
use troupe_model::pki::{RenewCertificates, Rotate, SigningKey};
use troupe_pki::root::RootKeys;

use super::backup::with_database;
use crate::arguments::Rotation;
use crate::directory::{self, DataDirectory};
use crate::error::{Error, Result};
use crate::servers::nats;
use crate::settings::Settings;
use crate::{bus, terminal};

/// How long NATS has to come back with a new bus key.
const RESTART_TIMEOUT: Duration = Duration::from_secs(60);

pub async fn rotate(settings: &Settings, rotation: Rotation) -> Result<()> {
    let directory = DataDirectory::in_use(&settings.data_dir)?;
    let (step, outcome) = match rotation {
        Rotation::RootKey => return root_key(settings, &directory).await,
        Rotation::Certificates => return certificates(settings, &directory).await,
        Rotation::BusKey => return bus_key(settings, &directory).await,
        Rotation::Ca { finish: false, .. } => (
            Rotate::Begin(SigningKey::Ca),
            "A new CA signs from now on. Nodes and the data directory's kubeconfig follow by themselves.\n\
             Replace every other kubeconfig, and then run `troupe rotate ca --finish`.",
        ),
        Rotation::Ca { finish: true, force } => {
            (Rotate::Finish { key: SigningKey::Ca, force }, "Only the newest CA is trusted.")
        }
        Rotation::TokenKey { finish: false } => (
            Rotate::Begin(SigningKey::Tokens),
            "A new key signs tokens from now on. Pods and token Secrets get new ones by themselves.\n\
             Replace the tokens that are kept elsewhere, and then run `troupe rotate token-key --finish`.",
        ),
        Rotation::TokenKey { finish: true } => {
            (Rotate::Finish { key: SigningKey::Tokens, force: false }, "Only the newest key's tokens are accepted.")
        }
        Rotation::SecretsKey => {
            (Rotate::SecretsKey, "Every Secret is sealed with a new key. Earlier join tokens no longer work.")
        }
    };
    bus::connect(settings, &directory).await?.ask(step).await.map_err(Error::system("rotate the key"))?;
    terminal::answer(outcome);
    Ok(())
}

/// The new key is on disk before anything is sealed with it, and the old ones stay, so no crash can lock anyone out.
async fn root_key(settings: &Settings, directory: &DataDirectory) -> Result<()> {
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
    with_database(settings, directory, reseal).await?;
    terminal::answer("The cluster's keys are sealed under the first root key. The others open only older backups.");
    Ok(())
}

async fn certificates(settings: &Settings, directory: &DataDirectory) -> Result<()> {
    let bus = bus::connect(settings, directory).await?;
    bus.broadcast(RenewCertificates).await?;
    terminal::answer("Every api actor has been told to serve with a new certificate.");
    if let Some(accounts) = bus.accounts()
        && nats::renew_certificate(settings, directory, accounts)?
    {
        terminal::answer("So has NATS.");
    }
    Ok(())
}

/// Processes read the key whenever they connect, so all that is left to do is to have NATS start again with it.
async fn bus_key(settings: &Settings, directory: &DataDirectory) -> Result<()> {
    let failed = |cause: String| Error::system("rotate the bus key")(cause);
    let is_own = settings.nats_url.is_none() && directory.join(nats::HOME).exists();
    match &settings.bus_key_file {
        None if !directory.join(directory::SECRETS).join(directory::BUS_KEY).exists() => {
            return Err(failed("this data directory has none".into()));
        }
        None => directory.replace_key(directory::BUS_KEY)?,
        Some(file) if bus::connect(settings, directory).await.is_ok() => {
            let remedy = "replace it with a line from `openssl rand -base64 32`, in every copy, and run this again";
            return Err(failed(format!("{} holds no new key: {remedy}", file.display())));
        }
        Some(_) => {}
    }
    if !is_own {
        terminal::answer(
            "Give every control-plane process the new key. Then run `troupe nats-config` again, and restart all NATS \
             servers together with what it writes.",
        );
        return Ok(());
    }
    if nats::start_afresh(directory)? {
        let is_back = async {
            for failures in 1.. {
                tokio::time::sleep(Backoff::RECONNECT.after(failures)).await;
                if bus::connect(settings, directory).await.is_ok() {
                    break;
                }
            }
        };
        let late = |_| failed("NATS has not come back: see `troupe status`".into());
        tokio::time::timeout(RESTART_TIMEOUT, is_back).await.map_err(late)?;
    }
    terminal::answer("NATS has new keys. Nodes follow by themselves. Issue the feed's logins again.");
    Ok(())
}
