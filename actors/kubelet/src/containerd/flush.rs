//! Keeps a power cut from leaving an image with empty files.
//!
//! containerd records a layer as unpacked at once, and before 1.7.12 cannot be told to flush its files first. So a note
//! is on disk from before an image arrives until it has been flushed, and after a crash the noted images are removed.

use crate::Settings;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::image::ctr;
use super::{home, is_private};
use crate::error::{At, Result};
use crate::host;
use crate::runtime::ContainerRuntime;

/// An import holds a lock on this directory, so there is one at a time.
const NOTES: &str = "unflushed";
const IMPORT_NOTE: &str = "import";
const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";

#[derive(Default, Serialize, Deserialize)]
struct UnflushedNote {
    /// What is being pulled. An archive may hold any images.
    image: Option<String>,
    /// The ids that were on disk before, of that image or of all.
    sound: Vec<String>,
    boot: String,
}

async fn ids(runtime: &dyn ContainerRuntime, image: Option<&str>) -> Result<Vec<String>> {
    let images = match image {
        Some(image) => runtime.image(image).await?.into_iter().collect(),
        None => runtime.images().await?,
    };
    Ok(images.into_iter().map(|image| image.id).collect())
}

/// Returns the ids that it notes as sound.
async fn write_note(runtime: &dyn ContainerRuntime, file: &Path, image: Option<&str>) -> Result<Vec<String>> {
    let sound = ids(runtime, image).await?;
    let boot = fs::read_to_string(BOOT_ID).at(BOOT_ID)?;
    let note = UnflushedNote { image: image.map(String::from), sound: sound.clone(), boot };
    let file = file.to_owned();
    host::blocking(move || host::write_record(&file, &note)).await.map(|()| sound)
}

/// For good, or a power cut could bring it back to condemn a sound image.
async fn remove_note(file: PathBuf) -> Result<()> {
    let remove = |file: &Path| fs::remove_file(file).and_then(|()| file.parent().map_or(Ok(()), host::sync));
    host::blocking(move || host::unless_absent(remove(&file)).at(&file)).await
}

fn open_notes(data_dir: &Path) -> Result<(PathBuf, File)> {
    let notes = home(data_dir).join(NOTES);
    let directory = fs::create_dir_all(&notes).and_then(|()| File::open(&notes)).at(&notes)?;
    Ok((notes, directory))
}

/// Writes out all that is waiting for the disk of the private containerd.
async fn flush(data_dir: &Path) -> Result<()> {
    let home = home(data_dir);
    host::blocking(move || nix::unistd::syncfs(File::open(&home).at(&home)?).at(&home)).await
}

/// Does `work`, which brings `image`, and flushes what that wrote. Another runtime's disk is its owner's concern.
pub async fn flushed(
    settings: &Settings,
    runtime: &dyn ContainerRuntime,
    image: &str,
    work: impl Future<Output = Result<()>>,
) -> Result<()> {
    if !is_private(settings) {
        return work.await;
    }
    let data_dir = &settings.data_dir;
    let (notes, directory) = open_notes(data_dir)?;
    let file = notes.join(host::sha256(format!("{image} {}", jiff::Timestamp::now().as_nanosecond()).as_bytes()));
    let sound = write_note(runtime, &file, Some(image)).await?;
    let outcome = work.await;
    // Even a pull that fails may have unpacked layers, which the next one takes as they are.
    if sound.is_empty() || outcome.is_err() || ids(runtime, Some(image)).await? != sound {
        let no_import_runs = directory.try_lock().is_ok();
        flush(data_dir).await?;
        if no_import_runs {
            // One that was interrupted has left its note, which would condemn this image too.
            remove_note(notes.join(IMPORT_NOTE)).await?;
        }
    }
    remove_note(file).await.and(outcome)
}

/// Does `work`, which imports an archive into the private containerd, and flushes what that wrote.
pub async fn flushed_import(
    data_dir: &Path,
    runtime: &dyn ContainerRuntime,
    work: impl Future<Output = Result<()>>,
) -> Result<()> {
    let (notes, directory) = open_notes(data_dir)?;
    let file = notes.join(IMPORT_NOTE);
    let _lock = host::blocking(move || directory.lock().at(&notes).map(|()| directory)).await?;
    // Whatever an interrupted import left must be on disk before it is noted as sound.
    flush(data_dir).await?;
    write_note(runtime, &file, None).await?;
    let outcome = work.await;
    flush(data_dir).await?;
    remove_note(file).await.and(outcome)
}

/// Settles the notes of work that never finished. It must come before any pod starts.
pub async fn discard_unflushed(settings: &Settings, runtime: &dyn ContainerRuntime) -> Result<()> {
    if !is_private(settings) {
        return Ok(());
    }
    let (notes, directory) = open_notes(&settings.data_dir)?;
    let mut files = host::entries(&notes)?;
    if directory.try_lock().is_err() {
        files.retain(|file| host::name_of(file) != IMPORT_NOTE);
    }
    if files.is_empty() {
        return Ok(());
    }
    let boot = fs::read_to_string(BOOT_ID).at(BOOT_ID)?;
    let notes = files.iter().filter_map(|file| host::read_record::<UnflushedNote>(file).ok());
    let crashed: Vec<_> = notes.filter(|note| note.boot != boot && !note.boot.is_empty()).collect();
    if !crashed.is_empty() {
        // The lease of a pull that was cut off keeps its layers for a day. Nothing else here takes a lease.
        let socket = &settings.cri_socket;
        for lease in host::output(ctr(socket)?.args(["leases", "list", "--quiet"])).await?.lines() {
            host::run(ctr(socket)?.args(["leases", "delete", "--sync", "--", lease])).await?;
        }
    }
    for UnflushedNote { image, sound, .. } in crashed {
        for id in ids(runtime, image.as_deref()).await?.iter().filter(|id| !sound.contains(id)) {
            tracing::warn!(image, id, "the host went down before this image was on disk, so it is removed");
            runtime.remove_image(id).await?;
        }
    }
    flush(&settings.data_dir).await?;
    for file in files {
        remove_note(file).await?;
    }
    Ok(())
}
