//! The NATS server that Troupe runs when it is given none.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::process::Command;

use super::{Server, Servers};
use crate::error::Result;
use crate::folder::{self, DataFolder};
use crate::host;

pub struct Nats {
    program: PathBuf,
    address: SocketAddr,
    password: String,
    folder: DataFolder,
}

impl Nats {
    /// Checks that it can run, and starts nothing.
    pub fn prepare(folder: &DataFolder, port: u16) -> Result<Self> {
        let program = host::find_program("nats-server", "nats-server", &host::program_folders())?;
        let address = (Ipv4Addr::LOCALHOST, port).into();
        host::check_port(address, "TROUPE_NATS_PORT")?;
        Ok(Self { program, address, password: folder.password("nats")?, folder: folder.clone() })
    }

    /// Gives its URL once it serves.
    pub async fn start(self, servers: &Servers) -> Result<String> {
        let url = format!("nats://troupe:{}@{}", self.password, self.address);
        let command = Box::new(move || self.command());
        servers.keep(Server { name: "nats-server".into(), ready_line: Some("Server is ready"), command }).await?;
        Ok(url)
    }

    fn command(&self) -> Result<Command> {
        let Self { address, password, .. } = self;
        // The password goes in a file, because anyone can read a command line.
        let settings = self.folder.subfolder("secrets")?.join("nats.conf");
        let text = format!(
            "listen: \"{address}\"\nmax_payload: 8MB\nauthorization {{ user: troupe, password: \"{password}\" }}\n"
        );
        folder::write_private(&settings, &text)?;
        let mut command = Command::new(&self.program);
        command.arg("--config").arg(settings).args(["--jetstream", "--store_dir"]).arg(self.folder.subfolder("nats")?);
        command.env_clear().envs([("GOGC", "50"), ("GOMEMLIMIT", "128MiB")]);
        Ok(command)
    }
}
