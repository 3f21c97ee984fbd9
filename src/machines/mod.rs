//! The nodes of `troupe up --nodes N`. Each is a `troupe join` in namespaces that look like a machine of its own.

mod cgroups;
mod namespaces;
mod network;

use std::convert::Infallible;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use futures::future::try_join_all;
use troupe_model::node::JoinToken;

pub use self::network::{connect, route};
use crate::directory::{self, DataDirectory};
use crate::error::{Error, Result};
use crate::servers::{ChildServer, Servers};
use crate::settings::Settings;
use crate::{host, systemd};

/// What `troupe join` says once it serves.
pub const JOINED: &str = "is a node of the cluster at";
pub const TOKEN_LIFETIME: Duration = Duration::from_secs(90);
const DIRECTORY: &str = "machines";

#[derive(Clone, Debug)]
pub struct LocalMachine {
    number: u8,
    /// Holds what is known of its namespaces, and its data directory.
    home: PathBuf,
}

impl LocalMachine {
    pub fn new(directory: &DataDirectory, number: u8) -> Self {
        Self { number, home: directory.join(DIRECTORY).join(number.to_string()) }
    }

    /// Every machine that has been made in `directory`.
    pub fn all(directory: &DataDirectory) -> Result<Vec<Self>> {
        let names = directory::names_in(&directory.join(DIRECTORY))?;
        Ok(names.iter().filter_map(|name| Some(Self::new(directory, name.to_str()?.parse().ok()?))).collect())
    }

    pub fn name(&self) -> String {
        format!("node-{}", self.number)
    }

    pub fn data_dir(&self) -> PathBuf {
        self.home.join("data")
    }

    /// Becomes this binary again, with `arguments`, inside the machine.
    pub fn run(&self, settings: &Settings, arguments: &[OsString]) -> Result<Infallible> {
        let binary = host::this_binary()?;
        namespaces::enter(self)?;
        let mut command = Command::new(&binary);
        command.args(arguments).env_remove("TROUPE_DATABASE_URL").env_remove("TROUPE_NATS_URL");
        command.env("TROUPE_DATA_DIR", self.data_dir()).env("TROUPE_NODE_NAME", self.name());
        command.env("TROUPE_ADVERTISE", network::address(settings, self.number).to_string());
        Err(Error::file("run", &binary)(command.exec()))
    }

    /// A process that will [`Self::run`] one subcommand.
    fn process(
        &self,
        settings: &Settings,
        subcommand: &'static [&'static str],
        token: Option<&JoinToken>,
    ) -> Result<ChildServer> {
        let binary = host::this_binary()?;
        let number = self.number.to_string();
        // Variables, because anyone can read a command line.
        let variables: [(_, Option<OsString>); 6] = [
            ("TROUPE_DATA_DIR", Some(settings.data_dir.clone().into())),
            ("TROUPE_CONFIG", settings.file.clone().map(Into::into)),
            ("TROUPE_REGISTRY_CONFIG", settings.registry_config.clone().map(Into::into)),
            ("TROUPE_CNI_CONFIG", settings.cni_config.clone().map(Into::into)),
            ("TROUPE_CONTAINERD_CONFIG", Some(settings.containerd_config.clone().into())),
            ("TROUPE_TOKEN", token.map(|token| token.to_string().into())),
        ];
        let command = Box::new(move || {
            let mut command = Command::new(&binary);
            command.args(["machine", &number]).args(subcommand).env_remove(systemd::NOTIFY_SOCKET);
            command.envs(variables.iter().filter_map(|(name, value)| Some((name, value.as_ref()?))));
            Ok(command)
        });
        Ok(ChildServer { name: self.name(), ready_line: Some(JOINED), command })
    }
}

/// Keeps a node running in each of `machines`.
pub async fn start(settings: &Settings, servers: &Servers, machines: &[LocalMachine], token: &JoinToken) -> Result<()> {
    let start = async |machine: &LocalMachine| servers.keep(machine.process(settings, &["join"], Some(token))?).await;
    try_join_all(machines.iter().map(start)).await.map(drop)
}

/// Runs `last` in every machine of `directory`, which must end all that runs there, and then takes the machines away.
pub async fn dissolve(
    settings: &Settings,
    directory: &DataDirectory,
    servers: &Servers,
    last: &'static [&'static str],
) -> Result<()> {
    let machines = LocalMachine::all(directory)?;
    if machines.is_empty() {
        return Ok(());
    }
    // After a reboot they have to be made again, for their runtimes to be asked what is left.
    connect(settings, &machines)?;
    let remove = async |machine: &LocalMachine| {
        servers.run_to_end(machine.process(settings, last, None)?).await?;
        namespaces::dissolve(machine).await
    };
    try_join_all(machines.iter().map(remove)).await?;
    network::disconnect(&machines)
}
