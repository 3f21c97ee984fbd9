//! The units of one data directory: those in `deploy/systemd`, with a drop-in for how `--detach` was called.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::{disable, property, systemctl};
use crate::arguments::Flags;
use crate::error::{Error, Result};
use crate::settings::Settings;
use crate::{directory, host, terminal};

const UNIT_DIR: &str = "/etc/systemd/system";
const BINARY_DIR: &str = "/usr/local/libexec";
/// Only a file that begins so is ever replaced or removed.
const HEADING: &str = "# Written by `troupe`, and removed by `troupe reset`. Make changes with `systemctl edit`.\n";
/// Sorts before the `override.conf` of `systemctl edit`, so that one wins.
const DROP_IN: &str = "10-troupe.conf";
const ENVIRONMENT: &str = "troupe.env";
const TOKEN: &str = "TROUPE_TOKEN";
/// A service does not share the caller's working directory.
const PATH_VARIABLES: [&str; 7] = [
    "TROUPE_ROOT_KEY_FILE",
    "TROUPE_BUS_KEY_FILE",
    "TROUPE_REGISTRY_CONFIG",
    "TROUPE_CNI_CONFIG",
    "TROUPE_CONTAINERD_CONFIG",
    "TROUPE_CRI_SOCKET",
    "TROUPE_CONFIG",
];

#[derive(Clone, Copy, PartialEq)]
pub enum UnitKind {
    Cluster,
    Node,
    /// Does nothing but stop the pods when the host shuts down, whether or not Troupe runs then.
    Pods,
}

impl UnitKind {
    const ALL: [Self; 3] = [Self::Cluster, Self::Node, Self::Pods];

    fn stem_and_text(self) -> (&'static str, &'static str) {
        match self {
            Self::Cluster => ("troupe", include_str!("../../deploy/systemd/troupe.service")),
            Self::Node => ("troupe-node", include_str!("../../deploy/systemd/troupe-node.service")),
            Self::Pods => ("troupe-pods", include_str!("../../deploy/systemd/troupe-pods.service")),
        }
    }
}

pub struct Units {
    /// Empty for the host's usual data directory.
    suffix: String,
    data_dir: PathBuf,
}

pub fn is_proxy_variable(name: &str) -> bool {
    name.to_lowercase().ends_with("_proxy")
}

impl Units {
    pub fn of(settings: &Settings) -> Self {
        let run_dir = troupe_kubelet::containerd::state_dir(&settings.data_dir);
        let own = run_dir.file_name().filter(|_| !settings.has_usual_data_dir());
        Self {
            suffix: own.map(|it| format!("-{}", it.display())).unwrap_or_default(),
            data_dir: settings.data_dir.clone(),
        }
    }

    pub fn name(&self, kind: UnitKind) -> String {
        format!("{}{}.service", kind.stem_and_text().0, self.suffix)
    }

    fn file(&self, kind: UnitKind) -> PathBuf {
        Path::new(UNIT_DIR).join(self.name(kind))
    }

    fn drop_ins(&self, kind: UnitKind) -> PathBuf {
        self.file(kind).with_added_extension("d")
    }

    fn binary_dir(&self) -> PathBuf {
        Path::new(BINARY_DIR).join(format!("troupe{}", self.suffix))
    }

    /// Runs `troupe SUBCOMMAND` as the service of `kind`, now and at every boot. Returns once it is ready.
    pub fn start(&self, kind: UnitKind, subcommand: &str, mut variables: BTreeMap<String, String>) -> Result<()> {
        let binary = self.provide_binary()?.display().to_string();
        let service = self.name(kind);
        let pods = self.name(UnitKind::Pods);
        // A unit that was copied from an earlier release has neither of these.
        let start = format!(
            "Requires={pods}\nAfter={pods}\n[Service]\nType=notify\nExecStart=\nExecStart={binary} {subcommand}"
        );
        self.install(kind, &start)?;
        self.install(UnitKind::Pods, &format!("[Service]\nExecStop=\nExecStop={binary} shutdown"))?;
        self.write_environment(&variables)?;
        systemctl(&["daemon-reload"])?;
        self.disable()?;
        systemctl(&["enable", "--quiet", &service])?;
        let started = systemctl(&["start", &service]).map_err(|_| {
            let said = property(&service, "StatusText").ok().filter(|said| !said.is_empty());
            Error::Service(
                said.unwrap_or_else(|| format!("{service} does not start: see `journalctl --unit {service}`")),
            )
        });
        if variables.remove(TOKEN).is_some() {
            self.write_environment(&variables)?;
        }
        if started.is_err() {
            disable(&service)?;
        }
        started.map(drop)
    }

    pub fn disable(&self) -> Result<()> {
        [UnitKind::Cluster, UnitKind::Node].into_iter().try_for_each(|kind| disable(&self.name(kind)))
    }

    /// Removes all that [`Self::start`] wrote. A package's units stay, disabled.
    pub fn remove(&self) -> Result<()> {
        for kind in UnitKind::ALL {
            disable(&self.name(kind))?;
            if self.is_ours(kind) {
                directory::remove(&self.file(kind))?;
            }
            [DROP_IN, ENVIRONMENT].iter().try_for_each(|name| directory::remove(&self.drop_ins(kind).join(name)))?;
            // It stays if the user has put anything there.
            let _ = fs::remove_dir(self.drop_ins(kind));
        }
        directory::remove(&self.binary_dir())?;
        systemctl(&["daemon-reload"]).map(drop)
    }

    fn is_ours(&self, kind: UnitKind) -> bool {
        fs::read_to_string(self.file(kind)).is_ok_and(|text| text.starts_with(HEADING))
    }

    /// `rest` goes on from the drop-in's `[Unit]` section, and ends in its `[Service]` section.
    fn install(&self, kind: UnitKind, rest: &str) -> Result<()> {
        if self.is_ours(kind) || property(&self.name(kind), "LoadState")? == "not-found" {
            let rename = |text: String, other: UnitKind| {
                text.replace(&format!("{}.service", other.stem_and_text().0), &self.name(other))
            };
            write_public(&self.file(kind), &UnitKind::ALL.into_iter().fold(kind.stem_and_text().1.into(), rename))?;
        }
        let data_dir = quoted(&terminal::plain(&self.data_dir.to_string_lossy())).replace('%', "%%");
        let environment = self.drop_ins(UnitKind::Pods).join(ENVIRONMENT);
        let text = format!("[Unit]\nRequiresMountsFor={data_dir}\n{rest}\nEnvironmentFile={}\n", environment.display());
        fs::create_dir_all(self.drop_ins(kind)).map_err(Error::file("make", &self.drop_ins(kind)))?;
        write_public(&self.drop_ins(kind).join(DROP_IN), &text)
    }

    /// In a file that only root can read, since a URL may hold a password.
    fn write_environment(&self, variables: &BTreeMap<String, String>) -> Result<()> {
        let text: String = variables.iter().map(|(name, value)| format!("{name}={}\n", quoted(value))).collect();
        directory::write_durably(&self.drop_ins(UnitKind::Pods).join(ENVIRONMENT), &text)
    }

    /// One that is not installed is copied: a build directory may be cleaned, unmounted at boot, or another user's to change.
    fn provide_binary(&self) -> Result<PathBuf> {
        let own = host::this_binary()?;
        let directory = self.binary_dir();
        if [Path::new("/usr/bin"), Path::new("/usr/local/bin"), &directory]
            .iter()
            .any(|place| own == place.join("troupe"))
        {
            return Ok(own);
        }
        let copy = || {
            fs::create_dir_all(&directory)?;
            let mut draft = tempfile::NamedTempFile::new_in(&directory)?;
            let mut source = fs::File::open(&own)?;
            std::io::copy(&mut source, &mut draft)?;
            draft.as_file().set_permissions(fs::Permissions::from_mode(0o755))?;
            // By this the same build is known again, and its dataplane is kept.
            draft.as_file().set_modified(source.metadata()?.modified()?)?;
            draft.as_file().sync_all()?;
            Ok::<_, std::io::Error>(draft.persist(directory.join("troupe")).map(drop)?)
        };
        copy().map(|()| directory.join("troupe")).map_err(Error::file("copy this binary to", &directory))
    }

    /// All that the caller has set by a flag or a variable, and what Troupe's libraries and servers read.
    pub fn variables(settings: &Settings, flags: &Flags, token: Option<String>) -> Result<BTreeMap<String, String>> {
        let is_passed = |name: &str| {
            name == "PATH"
                || is_proxy_variable(name)
                || ["TROUPE_", "PG", "SSL_CERT_"].iter().any(|it| name.starts_with(it))
        };
        let all = std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        let mut variables: BTreeMap<_, _> = all.filter(|(name, value)| is_passed(name) && !value.is_empty()).collect();
        let text = |path: &PathBuf| path.to_string_lossy().into_owned();
        let given = [
            ("TROUPE_DATA_DIR", Some(text(&settings.data_dir))),
            ("TROUPE_CONFIG", settings.file.as_ref().map(text)),
            ("TROUPE_REGISTRY_CONFIG", flags.registry_config.clone()),
            ("TROUPE_CRI_SOCKET", flags.cri_socket.clone()),
            (TOKEN, token),
        ];
        variables.extend(given.into_iter().filter_map(|(name, value)| Some((name.into(), value?))));
        for (_, value) in variables.iter_mut().filter(|(name, _)| PATH_VARIABLES.contains(&name.as_str())) {
            *value = text(&std::path::absolute(&*value).map_err(Error::file("find", value.as_ref()))?);
        }
        Ok(variables)
    }
}

fn write_public(path: &Path, text: &str) -> Result<()> {
    directory::write_durably(path, &format!("{HEADING}{text}"))?;
    fs::set_permissions(path, fs::Permissions::from_mode(0o644)).map_err(Error::file("open up", path))
}

/// As systemd reads a value, in a unit and in a file of variables.
fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
}
