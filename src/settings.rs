//! Settings: flags first, then `TROUPE_*` variables, then a TOML file, then the defaults here.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use config::{Config, ConfigError, Environment, File, FileFormat, Map};
use ipnet::Ipv4Net;
use jiff::fmt::serde::unsigned_duration::required as duration;
use serde::Deserialize;

use crate::arguments::Flags;
use crate::error::{Error, Result, unless_missing};
use crate::{host, logs, terminal};

const DEFAULT_FILE: &str = "/etc/troupe.toml";
/// Variables that share the prefix: where the settings file is, where scripts find this binary, and a join token.
const NOT_SETTINGS: [&str; 3] = ["config", "bin", "token"];

/// It has no `Debug`, because the URLs hold passwords.
#[derive(Clone, Deserialize)]
#[serde(default)]
pub struct Settings {
    /// The file that was named, if any.
    #[serde(skip)]
    pub file: Option<PathBuf>,
    /// The address that the host had when this process chose it.
    #[serde(skip)]
    pub found_address: Option<IpAddr>,
    pub data_dir: PathBuf,
    /// A `tracing` filter.
    pub log: String,
    pub log_format: logs::Format,
    /// An OpenTelemetry collector, to which spans are sent.
    pub otlp_endpoint: Option<String>,

    pub database_url: Option<String>,
    pub nats_url: Option<String>,
    /// For the servers that Troupe starts itself. They avoid the usual ports, where packages start their own.
    pub postgres_port: u16,
    pub nats_port: u16,
    pub root_key_file: Option<PathBuf>,
    pub bus_key_file: Option<PathBuf>,

    pub listen: SocketAddr,
    pub advertise: Option<IpAddr>,
    /// Where `/livez` and `/readyz` are served, in plain HTTP.
    pub health_listen: Option<SocketAddr>,
    #[serde(rename = "pod_range")]
    pub pod_cidr: Ipv4Net,
    #[serde(rename = "service_range")]
    pub service_cidr: Ipv4Net,
    /// The addresses of the nodes of `up --nodes N`.
    #[serde(rename = "machine_range")]
    pub machine_cidr: Ipv4Net,
    pub cluster_domain: String,
    #[serde(with = "duration")]
    pub node_credential_lifetime: Duration,
    #[serde(with = "duration")]
    pub change_window: Duration,
    #[serde(with = "duration")]
    pub undo_window: Duration,
    #[serde(with = "duration")]
    pub event_lifetime: Duration,
    #[serde(with = "duration")]
    pub node_grace: Duration,
    /// URLs, with commas between them. New tokens name the first.
    pub service_account_issuer: String,
    pub oidc: Option<troupe_api::OidcSettings>,
    pub store: troupe_store::StoreLimits,
    pub api: troupe_api::Limits,
    pub scheduler: troupe_scheduler::Settings,

    pub node_name: Option<String>,
    pub registry_config: Option<PathBuf>,
    pub cni_config: Option<PathBuf>,
    /// A directory of drop-ins for the private containerd.
    pub containerd_config: PathBuf,
    pub cri_socket: Option<PathBuf>,
    pub kubelet: troupe_kubelet::Tuning,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            file: None,
            found_address: None,
            data_dir: default_data_dir(),
            log: "info,async_nats=warn,kube_client=off,sqlx=warn".into(),
            log_format: logs::Format::Text,
            otlp_endpoint: None,
            database_url: None,
            nats_url: None,
            postgres_port: 15432,
            nats_port: 14222,
            root_key_file: None,
            bus_key_file: None,
            listen: (Ipv4Addr::UNSPECIFIED, 6443).into(),
            advertise: None,
            health_listen: None,
            pod_cidr: Ipv4Net::new_assert(Ipv4Addr::new(10, 244, 0, 0), 16),
            service_cidr: Ipv4Net::new_assert(Ipv4Addr::new(10, 96, 0, 0), 16),
            machine_cidr: Ipv4Net::new_assert(Ipv4Addr::new(10, 243, 0, 0), 24),
            cluster_domain: "cluster.local".into(),
            node_credential_lifetime: Duration::from_secs(365 * 24 * 60 * 60),
            change_window: Duration::from_secs(5 * 60),
            undo_window: Duration::from_secs(24 * 60 * 60),
            event_lifetime: Duration::from_secs(60 * 60),
            node_grace: Duration::from_secs(50),
            service_account_issuer: String::new(),
            oidc: None,
            store: troupe_store::StoreLimits::default(),
            api: troupe_api::Limits::default(),
            scheduler: troupe_scheduler::Settings::default(),
            node_name: None,
            registry_config: None,
            cni_config: None,
            containerd_config: "/etc/troupe/containerd.d".into(),
            cri_socket: None,
            kubelet: troupe_kubelet::Tuning::default(),
        }
    }
}

fn default_data_dir() -> PathBuf {
    let own = std::env::var_os("XDG_DATA_HOME").filter(|directory| !directory.is_empty()).map(PathBuf::from);
    let own = own.or_else(|| Some(std::env::home_dir()?.join(".local/share")));
    own.filter(|_| !host::is_root()).unwrap_or_else(|| "/var/lib".into()).join("troupe")
}

impl Settings {
    pub fn load(flags: &Flags, file: Option<&Path>) -> Result<Self> {
        let path = file.unwrap_or(Path::new(DEFAULT_FILE));
        let text = match file {
            Some(_) => std::fs::read_to_string(path),
            None => unless_missing(std::fs::read_to_string(path)).map(Option::unwrap_or_default),
        };
        let text = text.map_err(|error| Error::Settings(format!("cannot read {}: {error}", path.display())))?;
        let variables =
            std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        let (settings, strays) = Self::merge(flags, variables.collect(), path, &text).map_err(Error::Settings)?;
        // No error: in a pod, a Service named `troupe` brings variables such as TROUPE_PORT.
        for name in strays {
            terminal::note(format_args!("troupe: warning: {name} is not a setting"));
        }
        Self { file: file.map(PathBuf::from), ..settings }.with_absolute_paths()
    }

    /// The settings, and the variables that look like settings and are none.
    fn merge(
        flags: &Flags,
        variables: Map<String, String>,
        path: &Path,
        text: &str,
    ) -> Result<(Self, Vec<String>), String> {
        let file = Config::builder().add_source(File::from_str(text, FileFormat::Toml));
        let in_file = |problem: String| format!("{}: {problem}", path.display());
        let (_, unknown) = file.build_cloned().and_then(Self::read).map_err(|error| in_file(error.to_string()))?;
        if let Some(key) = unknown.first() {
            return Err(in_file(format!("`{key}` is not a setting")));
        }
        let variables = Environment::with_prefix("TROUPE").source(Some(variables));
        let all = || {
            file.add_source(variables.prefix_separator("_").separator("__").ignore_empty(true))
                .set_override_option("data_dir", flags.data_dir.clone())?
                .set_override_option("registry_config", flags.registry_config.clone())?
                .set_override_option("cri_socket", flags.cri_socket.clone())?
                .build()
        };
        let (settings, unknown) = all().and_then(Self::read).map_err(|error| error.to_string())?;
        settings.check()?;
        let strays = unknown.iter().filter(|key| !NOT_SETTINGS.contains(&key.as_str()));
        Ok((settings, strays.map(|key| format!("TROUPE_{}", key.to_uppercase().replace('.', "__"))).collect()))
    }

    fn read(config: Config) -> Result<(Self, Vec<String>), ConfigError> {
        let mut unknown = Vec::new();
        let settings = serde_ignored::deserialize(config, |key| unknown.push(key.to_string()))?;
        Ok((settings, unknown))
    }

    fn check(&self) -> Result<(), String> {
        let Self { pod_cidr: pods, service_cidr: services, .. } = self;
        if pods.contains(services) || services.contains(pods) {
            return Err(format!("pod_range {pods} and service_range {services} overlap"));
        }
        let rules = [
            (pods.trunc() == *pods && pods.prefix_len() <= 24, "pod_range must be a network of /24 or larger"),
            (
                services.trunc() == *services && services.prefix_len() <= 28,
                "service_range must be a network of /28 or larger",
            ),
            (![self.listen.port(), self.postgres_port, self.nats_port].contains(&0), "a port cannot be 0"),
            (self.machine_cidr.prefix_len() <= 24, "machine_range must be a network of /24 or larger"),
            (self.node_credential_lifetime.as_secs() >= 4, "node_credential_lifetime must be at least 4s"),
            (
                self.issuers().all(|it| it.parse::<http::Uri>().is_ok_and(|url| url.scheme_str() == Some("https"))),
                "service_account_issuer must be an https URL, or several with commas between them",
            ),
            (
                self.oidc.as_ref().is_none_or(|oidc| self.issuers().all(|issuer| issuer != oidc.issuer_url)),
                "service_account_issuer cannot be the OpenID provider's issuer_url",
            ),
            (!self.change_window.is_zero(), "change_window cannot be 0"),
            (!self.event_lifetime.is_zero(), "event_lifetime cannot be 0"),
            (self.node_grace >= Duration::from_secs(2), "node_grace must be 2s or more"),
        ];
        rules.iter().find(|(kept, _)| !kept).map_or(Ok(()), |(_, rule)| Err(rule.to_string()))
    }

    /// Servers and the runtime do not share this process's working directory.
    fn with_absolute_paths(mut self) -> Result<Self> {
        let optional = [
            &mut self.file,
            &mut self.root_key_file,
            &mut self.bus_key_file,
            &mut self.registry_config,
            &mut self.cni_config,
            &mut self.cri_socket,
        ];
        let oidc_ca = self.oidc.as_mut().map(|oidc| &mut oidc.ca_file);
        for path in
            optional.into_iter().chain(oidc_ca).flatten().chain([&mut self.data_dir, &mut self.containerd_config])
        {
            *path = std::path::absolute(&path).map_err(Error::file("find", path))?;
        }
        Ok(self)
    }

    pub fn issuers(&self) -> impl Iterator<Item = &str> {
        self.service_account_issuer.split_terminator(',').map(str::trim)
    }

    /// The address at which others reach this host.
    pub fn address(&self) -> IpAddr {
        self.chosen_address().or(self.found_address).unwrap_or_else(|| host::address::best().ip)
    }

    /// That address, if the user has chosen it.
    pub fn chosen_address(&self) -> Option<IpAddr> {
        self.advertise.or(self.listening_address())
    }

    pub fn listening_address(&self) -> Option<IpAddr> {
        Some(self.listen.ip()).filter(|address| !address.is_unspecified())
    }

    /// Whether the data directory is the one that `troupe` uses with no flag and no variable.
    pub fn has_usual_data_dir(&self) -> bool {
        let path = Path::new(DEFAULT_FILE);
        let text = std::fs::read_to_string(DEFAULT_FILE).unwrap_or_default();
        Self::merge(&Flags::default(), Map::new(), path, &text).is_ok_and(|(usual, _)| usual.data_dir == self.data_dir)
    }

    /// The tenth address of the Services' range, as in most clusters.
    pub fn cluster_dns(&self) -> Ipv4Addr {
        Ipv4Addr::from_bits(self.service_cidr.network().to_bits().saturating_add(10))
    }

    pub fn node_name(&self) -> Result<String> {
        self.node_name.clone().map_or_else(host::name, Ok)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn merge(flags: &Flags, variables: &[(&str, &str)], file: &str) -> Result<(Settings, Vec<String>), String> {
        let variables = variables.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        Settings::merge(flags, variables, Path::new("troupe.toml"), file)
    }

    #[test]
    fn a_flag_beats_a_variable_which_beats_the_file() {
        let flags = Flags { data_dir: Some("/flag".into()), ..Flags::default() };
        let variables = [("TROUPE_DATA_DIR", "/variable"), ("TROUPE_NATS_PORT", "2"), ("TROUPE_NATS_URL", "")];
        let file = "data_dir = '/file'\nnats_port = 3\nchange_window = '1m 30s'";
        let (settings, strays) = merge(&flags, &variables, file).unwrap();
        assert_eq!((settings.data_dir, settings.nats_port), ("/flag".into(), 2));
        assert_eq!((settings.change_window.as_secs(), settings.postgres_port), (90, 15432));
        assert_eq!((settings.nats_url, strays), (None, vec![]));
    }

    #[test]
    fn a_stray_variable_is_reported() {
        let variables = [("TROUPE_BIN", "x"), ("TROUPE_CONFIG", "x"), ("TROUPE_DATADIR", "x"), ("HOME", "x")];
        assert_eq!(merge(&Flags::default(), &variables, "").unwrap().1, ["TROUPE_DATADIR"]);
    }

    #[test]
    fn a_mistake_in_the_file_is_named() {
        for (file, cause) in [
            ("datadir = '/x'", "troupe.toml: `datadir` is not a setting"),
            ("[api]\nspeed = 1", "speed"),
            ("nats_port = 70000", "nats_port"),
            ("nats_port = 0", "a port cannot be 0"),
            ("listen = 'everywhere'", "listen"),
            ("change_window = 'soon'", "change_window"),
            ("pod_range = '10.0.0.0/8'", "overlap"),
            ("pod_range = '10.1.2.3/16'", "pod_range must be a network"),
            ("service_range = '10.1.0.0/30'", "service_range must be a network"),
            ("service_account_issuer = 'cluster'", "must be an https URL"),
            ("[oidc]\nissuer_url = 'https://id.test'", "client_id"),
            ("log = ", "line 1"),
        ] {
            let error = merge(&Flags::default(), &[], file).err().unwrap_or_default();
            assert!(error.contains(cause), "{file}: {error}");
        }
    }
}
