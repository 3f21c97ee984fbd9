//! The CNI plugins of the private containerd: the `troupe` binary answers to the names `bridge` and `loopback`.
//!
//! They do what the standard ones and `host-local` do with the configuration that [`crate::containerd`] writes, in a
//! fraction of the time, and follow no other.

mod bridge;
mod leases;
mod links;
mod results;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde_json::{Value, json};

use self::links::Links;
pub(crate) use self::results::discard_damaged_results;
use crate::error::{At, Error, Result};
use crate::host;

pub(crate) const VERSION: &str = "1.0.0";
/// The first number that the specification leaves to plugins.
const FAILED: u32 = 100;

#[derive(Clone, Copy)]
pub enum CniPlugin {
    Bridge,
    Loopback,
}

/// One link of one sandbox.
struct Attachment {
    sandbox: String,
    namespace: PathBuf,
    link: String,
}

impl CniPlugin {
    pub(crate) const ALL: [Self; 2] = [Self::Bridge, Self::Loopback];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Bridge => "bridge",
            Self::Loopback => "loopback",
        }
    }

    /// The plugin that this process was started as, if any.
    pub fn called() -> Option<Self> {
        let binary = PathBuf::from(std::env::args_os().next()?);
        Self::ALL.into_iter().find(|plugin| plugin.name() == host::name_of(&binary))
    }

    /// Answers the one request that is in the environment and on standard input.
    pub fn run(self) -> ExitCode {
        let (answer, code) = match self.answer(|name| std::env::var(name).ok(), io::stdin()) {
            Ok(answer) => (answer, ExitCode::SUCCESS),
            Err(error) => (json!({"cniVersion": VERSION, "code": FAILED, "msg": error.to_string()}), ExitCode::FAILURE),
        };
        if answer.is_null() || writeln!(io::stdout(), "{answer}").is_ok() { code } else { ExitCode::FAILURE }
    }

    fn answer(self, variable: impl Fn(&str) -> Option<String>, configuration: impl Read) -> Result<Value> {
        let required = |name: &str| variable(name).ok_or_else(|| Error::refused(format!("{name} is not set")));
        let attachment = || -> Result<Attachment> {
            let namespace = variable("CNI_NETNS").unwrap_or_default().into();
            Ok(Attachment { sandbox: required("CNI_CONTAINERID")?, namespace, link: required("CNI_IFNAME")? })
        };
        let network = || serde_json::from_reader::<_, bridge::Network>(configuration).at("the CNI configuration");
        match (self, required("CNI_COMMAND")?.as_str()) {
            (Self::Bridge, "ADD") => network()?.plug(&attachment()?),
            (Self::Bridge, "DEL") => network()?.unplug(&attachment()?).map(|()| Value::Null),
            (Self::Loopback, "ADD") => raise_loopback(&attachment()?.namespace),
            (Self::Loopback, "DEL") => Ok(Value::Null),
            (_, "VERSION") => Ok(json!({"cniVersion": VERSION, "supportedVersions": [VERSION]})),
            (_, other) => Err(Error::refused(format!("CNI_COMMAND {other:?} is not supported"))),
        }
    }
}

fn raise_loopback(namespace: &Path) -> Result<Value> {
    let links = File::open(namespace).and_then(|namespace| Links::within(&namespace)).at(namespace)?;
    links.raise("lo").at("lo")?;
    // The version that containerd asks this plugin for.
    Ok(json!({"cniVersion": "0.3.1", "interfaces": [{"name": "lo", "sandbox": namespace}]}))
}
