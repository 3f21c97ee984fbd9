//! The NATS server that Troupe runs when it is given none.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::process::Command;

use troupe_bus::accounts::Accounts;

use super::{Server, Servers};
use crate::error::Result;
use crate::folder::{self, DataFolder};
use crate::settings::Settings;
use crate::{bus, host};

pub struct Nats {
    program: PathBuf,
    /// Beside the API, since joined nodes need both.
    listen: SocketAddr,
    url: String,
    hosts: Vec<String>,
    accounts: Accounts,
    folder: DataFolder,
}

impl Nats {
    /// Checks that it can run, and starts nothing.
    pub fn prepare(settings: &Settings, folder: &DataFolder) -> Result<Self> {
        let program = host::find_program("nats-server", "nats-server", &host::program_folders())?;
        let listen = SocketAddr::new(settings.listen.ip(), settings.nats_port);
        host::check_port(listen, "TROUPE_NATS_PORT")?;
        let local = if listen.ip().is_unspecified() { (Ipv4Addr::LOCALHOST, listen.port()).into() } else { listen };
        let url = format!("tls://{local}");
        let hosts = vec!["localhost".into(), local.ip().to_string(), settings.address().to_string()];
        let accounts = bus::accounts(settings, folder, url.clone())?;
        Ok(Self { program, listen, url, hosts, accounts, folder: folder.clone() })
    }

    /// Gives its URL once it serves.
    pub async fn start(self, servers: &Servers) -> Result<String> {
        let url = self.url.clone();
        let command = Box::new(move || self.command());
        servers.keep(Server { name: "nats-server".into(), ready_line: Some("Server is ready"), command }).await?;
        Ok(url)
    }

    fn command(&self) -> Result<Command> {
        let secrets = self.folder.subfolder(folder::SECRETS)?;
        let [settings, identity, known] = ["nats.conf", "nats.pem", "nats-accounts"].map(|name| secrets.join(name));
        folder::write_private(&identity, &self.accounts.server_identity(self.hosts.clone())?)?;
        let text = format!("listen: \"{}\"\n{}", self.listen, self.accounts.server_settings(&identity, &known)?);
        folder::write_private(&settings, &text)?;
        let mut command = Command::new(&self.program);
        command.arg("--config").arg(settings).args(["--jetstream", "--store_dir"]).arg(self.folder.subfolder("nats")?);
        command.env_clear().envs([("GOGC", "50"), ("GOMEMLIMIT", "128MiB")]);
        Ok(command)
    }
}
