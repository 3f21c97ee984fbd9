//! `troupe image import`: images for this host's nodes, with no registry.

use std::fs::File;
use std::path::PathBuf;

use futures::future::try_join_all;

use crate::error::{Error, Result};
use crate::folder::{self, DataFolder};
use crate::machines::Machine;
use crate::settings::Settings;
use crate::terminal;

pub async fn import(settings: &Settings, archives: &[PathBuf]) -> Result<()> {
    let folder = DataFolder::in_use(&settings.data_dir)?;
    if folder.holder()?.is_none() {
        return Err(Error::NotRunning(folder.path().into()));
    }
    let nodes = Machine::all(&folder)?.iter().map(Machine::data_dir).chain([folder.path().into()]).collect::<Vec<_>>();
    let sockets = nodes.iter().filter_map(|node| folder::read(&node.join(folder::CRI_SOCKET)).transpose());
    let sockets = sockets.map(|socket| socket.map(PathBuf::from)).collect::<Result<Vec<_>>>()?;
    if sockets.is_empty() {
        return Err(Error::system("import an image")("this cluster has no node on this host"));
    }
    for archive in archives {
        File::open(archive).map_err(Error::file("read", archive))?;
        let imports = sockets.iter().map(|socket| troupe_kubelet::import_image(socket, archive));
        try_join_all(imports).await.map_err(Error::system("import an image"))?;
        terminal::answer(format_args!("Imported {}", archive.display()));
    }
    Ok(())
}
