//! `troupe nats-config`: all that NATS servers of the user's own need to serve Troupe, alone or as a cluster.

use std::path::Path;

use crate::directory::{self, DataDirectory};
use crate::error::{Error, Result};
use crate::settings::Settings;
use crate::{bus, terminal};

const CLIENT_PORT: u16 = 4222;
const ROUTE_PORT: u16 = 6222;

/// Writes a directory for each of `hosts`. Paths in it are relative, so that it can be copied anywhere.
pub fn write(settings: &Settings, into: &Path, hosts: &[String]) -> Result<()> {
    for host in hosts {
        troupe_model::names::dns_subdomain(host)
            .map_err(|_| Error::Settings(format!("{host:?} is not a host name in lower case, or an IPv4 address")))?;
    }
    let directory = DataDirectory::find_or_make(&settings.data_dir)?;
    let list = |scheme, port| hosts.iter().map(|host| format!("{scheme}://{host}:{port}")).collect::<Vec<_>>();
    let url = list("tls", CLIENT_PORT).join(",");
    let accounts = bus::accounts(settings, &directory, url.clone())?;
    let shared = accounts.server_settings(Path::new("server.pem"), Path::new("accounts"))?;
    let routes = match hosts {
        [_] => String::new(),
        _ => format!(
            "cluster {{
  name: troupe
  port: {ROUTE_PORT}
  routes: {:?}
  tls {{ cert_file: server.pem, key_file: server.pem, ca_file: authority.pem, timeout: 10 }}
}}
ping_interval: \"2s\"\n",
            list("nats", ROUTE_PORT)
        ),
    };
    for host in hosts {
        let home = into.join(host);
        directory::make_private_directory(&home)?;
        directory::write_private(&home.join("server.pem"), &accounts.server_identity(hosts.to_vec())?)?;
        directory::write_private(&home.join("authority.pem"), &accounts.ca()?)?;
        let own = format!("server_name: \"{host}\"\nport: {CLIENT_PORT}\njetstream {{ store_dir: data }}\n");
        directory::write_private(&home.join("nats.conf"), &[own.as_str(), &shared, &routes].concat())?;
    }
    let key =
        settings.bus_key_file.clone().unwrap_or_else(|| directory.join(directory::SECRETS).join(directory::BUS_KEY));
    terminal::note(format_args!("In each host's directory of {}, run `nats-server -c nats.conf`.", into.display()));
    terminal::note("Give every control-plane process these settings, and a copy of that key:");
    terminal::answer(format_args!("TROUPE_NATS_URL={url}\nTROUPE_BUS_KEY_FILE={}", terminal::quoted(&key)));
    Ok(())
}
