//! `troupe reset`: says what it will destroy, asks, and removes the cluster from this host.

use std::path::PathBuf;

use troupe_kubelet::{VOLUMES_DIR, disk_usage};

use super::down;
use crate::directory::{self, DataDirectory};
use crate::error::{Error, Result};
use crate::membership::Membership;
use crate::servers::postgres;
use crate::settings::Settings;
use crate::systemd::{self, Units};
use crate::{machines, node, terminal};

const MAX_VOLUMES_SHOWN: usize = 10;

/// One thing that a reset destroys.
struct Loss {
    what: String,
    /// Nothing can make it again, so a script has to say that it means it.
    is_precious: bool,
}

pub async fn reset(settings: &Settings, yes: bool) -> Result<()> {
    let Some(directory) = DataDirectory::find(&settings.data_dir)? else {
        terminal::answer(format_args!("There is nothing to remove in {}.", settings.data_dir.display()));
        return Ok(());
    };
    node::require_root(&directory, "removing a node")?;
    let losses = losses(&directory)?;
    terminal::answer(terminal::plain(&format!("This destroys all that is in {}:", directory.path().display())));
    losses.iter().for_each(|loss| terminal::answer(format_args!("  {}", terminal::plain(&loss.what))));
    if !yes {
        confirm(losses.iter().any(|loss| loss.is_precious))?;
    }

    let servers = down::stop_for_good(settings, &directory).await?;
    let has_network = node::has_network(&directory)?;
    node::remove(settings, &directory).await?;
    machines::dissolve(settings, &directory, &servers, &["reset", "--yes"]).await?;
    if has_network {
        troupe_proxy::firewall::reset().await.map_err(Error::system("close the firewall again"))?;
    }
    directory.remove(servers.stop().await?)?;
    if systemd::is_available() {
        Units::of(settings).remove()?;
    }
    terminal::answer(format_args!("Removed the cluster in {}.", settings.data_dir.display()));
    Ok(())
}

fn confirm(has_precious: bool) -> Result<()> {
    let remedy = ", since some of it cannot be made again: run `troupe reset --yes` to destroy it";
    match terminal::confirm("Destroy it?")? {
        Some(false) => Err(Error::NotConfirmed("")),
        None if has_precious => Err(Error::NotConfirmed(remedy)),
        _ => Ok(()),
    }
}

fn losses(directory: &DataDirectory) -> Result<Vec<Loss>> {
    let mut losses = Vec::new();
    let mut add = |is_there: bool, is_precious: bool, what: &str| {
        losses.extend(is_there.then(|| Loss { what: what.into(), is_precious }));
    };
    let has_database = directory.join(postgres::HOME).exists();
    add(has_database, false, "the cluster's objects and their history");
    add(Membership::exists(directory), false, "this node's membership of its cluster");
    add(node::has_pods(directory)?, false, "every pod on this host, with its logs and images");

    let mut volumes: Vec<PathBuf> = Vec::new();
    for place in node::data_dirs(directory)?.iter().map(|data_dir| data_dir.join(VOLUMES_DIR)) {
        volumes.extend(directory::names_in(&place)?.into_iter().map(|name| place.join(name)));
    }
    volumes.retain(|volume| !volume.ends_with(troupe_kubelet::KEPT_DIR));
    volumes.retain(|volume| !directory::names_in(volume).is_ok_and(|names| names.is_empty()));
    for volume in volumes.iter().take(MAX_VOLUMES_SHOWN) {
        let name = volume.file_name().unwrap_or_default().display();
        add(true, true, &format!("the volume {name}, with {} of data", terminal::size(disk_usage(volume))));
    }
    let more = volumes.len().saturating_sub(MAX_VOLUMES_SHOWN);
    add(more > 0, true, &format!("{more} more volumes"));

    let has_key = directory.join(directory::SECRETS).join(directory::ROOT_KEY).exists();
    let database_is_outside = !has_database && directory.join(directory::KUBECONFIG).exists();
    add(has_key && database_is_outside, true, "the root key, without which the outside database cannot be opened");
    add(has_key && directory.may_have_backups(), true, "the root key, without which no backup can be restored");
    add(!directory::names_in(&directory.join("backups"))?.is_empty(), true, "the clusters that restores have replaced");
    Ok(losses)
}
