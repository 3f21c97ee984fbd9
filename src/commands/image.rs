//! `troupe image import`: images for a node that has no registry.

use std::fs::File;
use std::path::PathBuf;

use crate::error::{Error, Result};
use crate::folder::{self, DataFolder};
use crate::settings::Settings;
use crate::terminal;

pub async fn import(settings: &Settings, archives: &[PathBuf]) -> Result<()> {
    let folder = DataFolder::in_use(&settings.data_dir)?;
    if folder.holder()?.is_none() {
        return Err(Error::NotRunning(folder.path().into()));
    }
    let no_node = || Error::system("import an image")("this cluster has no node on this host");
    let socket = PathBuf::from(folder::read(&folder.join(folder::CRI_SOCKET))?.ok_or_else(no_node)?);
    for archive in archives {
        File::open(archive).map_err(Error::file("read", archive))?;
        troupe_kubelet::import_image(&socket, archive).await.map_err(Error::system("import an image"))?;
        terminal::answer(format_args!("Imported {}", archive.display()));
    }
    Ok(())
}
