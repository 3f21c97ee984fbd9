//! The host's own network tools. Their scripts are made of numbers and addresses, never of users' text.

use std::path::PathBuf;
use std::process::Stdio;

use serde::de::DeserializeOwned;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use crate::error::{Error, cannot};

/// Often missing from `PATH` outside a root login.
const SYSTEM_DIRECTORIES: [&str; 2] = ["/usr/sbin", "/sbin"];
const MAX_COMPLAINT_BYTES: usize = 500;

pub const NFT: Binary = Binary { name: "nft", package: "nftables", script_arguments: &["-f", "-"] };
pub const IP: Binary = Binary { name: "ip", package: "iproute2", script_arguments: &["-force", "-batch", "-"] };
pub const BRIDGE: Binary = Binary { name: "bridge", ..IP };
/// iptables over nftables, and over the kernel's older tables. A host can have rules in both.
pub const IPTABLES: Binary = Binary { name: "iptables-nft", package: "iptables", script_arguments: &[] };
pub const IPTABLES_LEGACY: Binary = Binary { name: "iptables-legacy", ..IPTABLES };
pub const FIREWALL_CMD: Binary = Binary { name: "firewall-cmd", package: "firewalld", script_arguments: &[] };

#[derive(Clone, Copy)]
pub struct Binary {
    pub name: &'static str,
    package: &'static str,
    script_arguments: &'static [&'static str],
}

impl Binary {
    pub fn locate(self) -> Result<PathBuf, Error> {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let directories = std::env::split_paths(&path).chain(SYSTEM_DIRECTORIES.map(PathBuf::from));
        let found = directories.map(|directory| directory.join(self.name)).find(|file| file.is_file());
        found.ok_or(Error::Missing { binary: self.name, package: self.package })
    }

    /// Runs a script, unless it is empty.
    pub async fn apply(self, script: &str) -> Result<(), Error> {
        if !script.is_empty() {
            self.run(self.script_arguments, script).await?;
        }
        Ok(())
    }

    /// Whether the kernel would take an nftables script. Nothing is changed.
    pub async fn would_apply(self, script: &str) -> Result<(), Error> {
        self.run(&[&["--check"], self.script_arguments].concat(), script).await.map(drop)
    }

    /// Reads an answer that is printed as JSON.
    pub async fn query<T: DeserializeOwned>(self, arguments: &[&str]) -> Result<T, Error> {
        serde_json::from_slice(&self.run(arguments, "").await?)
            .map_err(|error| Error::Refused { binary: self.name, complaint: format!("unreadable answer: {error}") })
    }

    pub async fn output(self, arguments: &[&str]) -> Result<String, Error> {
        Ok(String::from_utf8_lossy(&self.run(arguments, "").await?).into())
    }

    async fn run(self, arguments: &[&str], input: &str) -> Result<Vec<u8>, Error> {
        let failed = || cannot(format!("run `{}`", self.name));
        let mut command = Command::new(self.locate()?);
        command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.kill_on_drop(true).spawn().map_err(failed())?;
        let stdin = child.stdin.take();
        let write = async move {
            match stdin {
                Some(mut stdin) => stdin.write_all(input.as_bytes()).await,
                None => Ok(()),
            }
        };
        let (written, output) = tokio::join!(write, child.wait_with_output());
        let output = output.map_err(failed())?;
        if !output.status.success() {
            let said = String::from_utf8_lossy(&output.stderr);
            let words = said.split_whitespace().flat_map(|word| word.chars().chain([' ']));
            let complaint = format!("{}({})", words.take(MAX_COMPLAINT_BYTES).collect::<String>(), output.status);
            return Err(Error::Refused { binary: self.name, complaint });
        }
        written.map(|()| output.stdout).map_err(failed())
    }
}
