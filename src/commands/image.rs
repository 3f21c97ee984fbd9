//! `troupe image`: the images of this host's nodes, with no registry.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::{Path, PathBuf};

use futures::future::try_join_all;
use tempfile::NamedTempFile;
use troupe_kubelet::images::Images;

use crate::arguments::ImageCommand;
use crate::directory::DataDirectory;
use crate::error::{Error, Result};
use crate::settings::Settings;
use crate::{node, terminal};

/// How much of an image's id is shown. The runtime knows an image by any part that begins it.
const ID_DIGITS: usize = 13;

pub async fn carry_out(settings: &Settings, command: ImageCommand) -> Result<()> {
    let directory = DataDirectory::in_use(&settings.data_dir)?;
    let nodes = nodes(&directory).await?;
    match command {
        ImageCommand::Import { archives } => import(&directory, &nodes, &archives).await,
        ImageCommand::List => list(&nodes).await,
        ImageCommand::Remove { images } => remove(&nodes, &images).await,
    }
}

async fn nodes(directory: &DataDirectory) -> Result<Vec<Images>> {
    let mut nodes = Vec::new();
    for data_dir in node::data_dirs(directory)? {
        if let Some(socket) = DataDirectory::find(&data_dir)?.map_or(Ok(None), |directory| node::runtime(&directory))? {
            nodes.push(Images::open(&data_dir, &socket).await.map_err(Error::system("reach the node's images"))?);
        }
    }
    match (nodes.is_empty(), directory.holder()?) {
        (false, _) => Ok(nodes),
        (true, None) => Err(Error::NotRunning(directory.path().into())),
        (true, Some(_)) => Err(Error::system("reach the node's images")("this cluster has no node on this host")),
    }
}

async fn import(directory: &DataDirectory, nodes: &[Images], archives: &[PathBuf]) -> Result<()> {
    for archive in archives {
        let input = (archive == Path::new("-")).then(|| spool_input(directory)).transpose()?;
        let file = input.as_ref().map_or(archive.as_path(), NamedTempFile::path);
        File::open(file).map_err(Error::file("read", file))?;
        try_join_all(nodes.iter().map(|node| node.import(file))).await.map_err(Error::system("import an image"))?;
        terminal::answer(format_args!(
            "Imported {}",
            if input.is_some() { Path::new("the input") } else { archive }.display()
        ));
    }
    Ok(())
}

/// Each node reads it in turn. It goes on the data directory's disk, since `/tmp` may be in memory.
fn spool_input(directory: &DataDirectory) -> Result<NamedTempFile> {
    let spool = || {
        let mut file = NamedTempFile::new_in(directory.path())?;
        std::io::copy(&mut std::io::stdin(), &mut file).map(|_| file)
    };
    spool().map_err(Error::file("copy the input to", directory.path()))
}

async fn list(nodes: &[Images]) -> Result<()> {
    let images = try_join_all(nodes.iter().map(Images::list)).await.map_err(Error::system("list the images"))?;
    let mut rows = BTreeSet::new();
    for image in images.into_iter().flatten() {
        let id: String = image.id.trim_start_matches("sha256:").chars().take(ID_DIGITS).collect();
        let names = if image.names.is_empty() { vec!["<none>".into()] } else { image.names };
        rows.extend(names.into_iter().map(|name| [name, id.clone(), terminal::size(image.bytes.cast_signed())]));
    }
    terminal::answer(terminal::table(["IMAGE", "ID", "SIZE"], rows).trim_end());
    Ok(())
}

async fn remove(nodes: &[Images], names: &[String]) -> Result<()> {
    for name in names {
        let removed =
            try_join_all(nodes.iter().map(|node| node.remove(name))).await.map_err(Error::system("remove an image"))?;
        if !removed.contains(&true) {
            return Err(Error::system("remove an image")(format!("there is no {name}: see `troupe image list`")));
        }
        terminal::answer(terminal::plain(&format!("Removed {name}")));
    }
    Ok(())
}
