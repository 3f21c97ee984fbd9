//! The NATS server that Troupe runs when it is given none.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::process::Command;

use nix::sys::signal::Signal;
use troupe_bus::accounts::Accounts;

use super::{ChildServer, Servers};
use crate::directory::{self, DataDirectory};
use crate::error::Result;
use crate::process::Process;
use crate::settings::Settings;
use crate::{bus, host};

const NAME: &str = "nats-server";
const IDENTITY: &str = "nats.pem";
/// Where it keeps its streams.
pub const HOME: &str = "nats";
/// Where, among the secrets, it keeps its accounts.
const ACCOUNTS: &str = "nats-accounts";

pub struct Nats {
    binary: PathBuf,
    /// Beside the API, since joined nodes need both.
    listen: SocketAddr,
    url: String,
    hosts: Vec<String>,
    accounts: Accounts,
    directory: DataDirectory,
}

impl Nats {
    /// Checks that it can run, and starts nothing.
    pub fn prepare(settings: &Settings, directory: &DataDirectory) -> Result<Self> {
        let binary = host::find_binary("nats-server", "nats-server", &host::binary_directories())?;
        let listen = SocketAddr::new(settings.listen.ip(), settings.nats_port);
        host::check_port(listen, "TROUPE_NATS_PORT")?;
        let local = if listen.ip().is_unspecified() { (Ipv4Addr::LOCALHOST, listen.port()).into() } else { listen };
        let url = format!("tls://{local}");
        let accounts = bus::accounts(settings, directory, url.clone())?;
        Ok(Self { binary, listen, url, hosts: hosts(settings), accounts, directory: directory.clone() })
    }

    /// Gives its URL once it serves.
    pub async fn start(self, servers: &Servers) -> Result<String> {
        let url = self.url.clone();
        let command = Box::new(move || self.command());
        servers.keep(ChildServer { name: NAME.into(), ready_line: Some("Server is ready"), command }).await?;
        Ok(url)
    }

    fn command(&self) -> Result<Command> {
        let secrets = self.directory.subdirectory(directory::SECRETS)?;
        let [settings, identity, known] = ["nats.conf", IDENTITY, ACCOUNTS].map(|name| secrets.join(name));
        directory::write_private(&identity, &self.accounts.server_identity(self.hosts.clone())?)?;
        let text = format!("listen: \"{}\"\n{}", self.listen, self.accounts.server_settings(&identity, &known)?);
        directory::write_private(&settings, &text)?;
        let mut command = Command::new(&self.binary);
        command
            .arg("--config")
            .arg(settings)
            .args(["--jetstream", "--store_dir"])
            .arg(self.directory.subdirectory(HOME)?);
        command.env_clear().envs([("GOGC", "50"), ("GOMEMLIMIT", "128MiB")]);
        Ok(command)
    }
}

fn hosts(settings: &Settings) -> Vec<String> {
    let addresses = [Ipv4Addr::LOCALHOST.into(), settings.listen.ip(), settings.address()];
    addresses.iter().map(ToString::to_string).chain(["localhost".into()]).collect()
}

/// Has the directory's own server take a new certificate, and keep its clients. False if none is running.
pub fn renew_certificate(settings: &Settings, directory: &DataDirectory, accounts: &Accounts) -> Result<bool> {
    let Some(server) = running(directory)? else { return Ok(false) };
    directory::write_private(
        &directory.join(directory::SECRETS).join(IDENTITY),
        &accounts.server_identity(hosts(settings))?,
    )?;
    server.send(Signal::SIGHUP).map(|()| true)
}

/// Ends the directory's own server, which its keeper starts again, and drops what belonged to the earlier bus key.
/// False if none is running.
pub fn start_afresh(directory: &DataDirectory) -> Result<bool> {
    let server = running(directory)?;
    // Held still, it writes nothing more, and its successor does not start too soon.
    server.iter().try_for_each(|server| server.send(Signal::SIGSTOP))?;
    let cleared = [directory.join(HOME).join("jetstream"), directory.join(directory::SECRETS).join(ACCOUNTS)];
    let cleared = cleared.iter().try_for_each(|path| directory::remove(path));
    server.iter().try_for_each(|server| server.send(Signal::SIGKILL))?;
    cleared.map(|()| server.is_some())
}

fn running(directory: &DataDirectory) -> Result<Option<Process>> {
    Ok(super::recorded(directory)?.into_iter().find(|(name, _)| name == NAME).and_then(|(_, process)| process))
}
