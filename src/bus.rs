//! Finding NATS, and the right way to log in to it.

use troupe_bus::accounts::{Account, Accounts};
use troupe_bus::{Bus, BusError};

use crate::directory::{self, DataDirectory};
use crate::error::{Error, Result};
use crate::settings::Settings;

/// Connects to the NATS in the settings, or else to the one that `troupe up` used in this directory.
pub async fn connect(settings: &Settings, directory: &DataDirectory) -> Result<Bus> {
    let url = directory.setting_or_file(&settings.nats_url, directory::NATS_URL)?;
    let url = url.ok_or(Error::NoServer { server: "NATS", variable: "TROUPE_NATS_URL" })?;
    let has_key =
        settings.bus_key_file.is_some() || directory.join(directory::SECRETS).join(directory::BUS_KEY).exists();
    if !has_key || url.contains('@') {
        return Ok(Bus::connect(&url).await?);
    }
    Ok(accounts(settings, directory, url)?.connect(Account::Control).await?)
}

pub fn accounts(settings: &Settings, directory: &DataDirectory, url: String) -> Result<Accounts> {
    let read_key = {
        let directory = directory.clone();
        let file = settings.bus_key_file.clone();
        move || directory.keys(directory::BUS_KEY, file.as_deref()).map(|keys| keys[0])
    };
    read_key()?;
    let here = std::net::SocketAddr::new(settings.address(), 0).to_string();
    let public_url = url.replace("//127.0.0.1:", &format!("//{}", here.trim_end_matches('0')));
    Ok(Accounts::new(move || read_key().map_err(|error| BusError::Credentials(error.to_string())), url, public_url))
}
