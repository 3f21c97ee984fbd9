//! Keeps a power cut from leaving an image with empty files.
//!
//! containerd records a layer as unpacked at once, and before 1.7.12 cannot be told to flush its files first. So a note
//! is on disk from before an image arrives until it has been flushed, and after a crash the noted images are removed.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::image::ctr;
use super::{home, is_private};
use crate::error::{At, Result};
use crate::host;
use crate::kubelet::Kubelet;

const NOTES: &str = "unflushed";
const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";

#[derive(Default, Serialize, Deserialize)]
struct Note {
    image: String,
    /// The id of the sound image that had this name before.
    earlier: Option<String>,
    boot: String,
}

fn notes(kubelet: &Kubelet) -> PathBuf {
    home(&kubelet.settings.data_dir).join(NOTES)
}

async fn id_of(kubelet: &Kubelet, image: &str) -> Result<Option<String>> {
    Ok(kubelet.runtime.image(image).await?.map(|found| found.id))
}

/// Writes out all that is waiting for the disk of the private containerd.
pub async fn flush(data_dir: &Path) -> Result<()> {
    let home = home(data_dir);
    host::blocking(move || nix::unistd::syncfs(File::open(&home).at(&home)?).at(&home)).await
}

/// Does `work`, which brings `image`, and flushes what that wrote. Another runtime's disk is its owner's concern.
pub async fn flushed(kubelet: &Kubelet, image: &str, work: impl Future<Output = Result<()>>) -> Result<()> {
    if !is_private(&kubelet.settings) {
        return work.await;
    }
    let earlier = id_of(kubelet, image).await?;
    let note = Note { image: image.into(), earlier: earlier.clone(), boot: fs::read_to_string(BOOT_ID).at(BOOT_ID)? };
    let (folder, name) = (notes(kubelet), jiff::Timestamp::now().as_nanosecond());
    let file = folder.join(super::sha256(format!("{image} {name}").as_bytes()));
    let written = file.clone();
    host::blocking(move || fs::create_dir_all(&folder).at(&folder).and_then(|()| host::write_record(&written, &note)))
        .await?;
    let outcome = work.await;
    // Even a pull that fails may have unpacked layers, which the next one takes as they are.
    if earlier.is_none() || outcome.is_err() || id_of(kubelet, image).await? != earlier {
        flush(&kubelet.settings.data_dir).await?;
    }
    host::unless_absent(fs::remove_file(&file)).at(&file).and(outcome)
}

/// Settles the notes of work that never finished. It must come before any pod starts.
pub async fn discard_unflushed(kubelet: &Kubelet) -> Result<()> {
    let (files, boot) = (host::entries(&notes(kubelet))?, fs::read_to_string(BOOT_ID).at(BOOT_ID)?);
    if files.is_empty() {
        return Ok(());
    }
    let notes = files.iter().filter_map(|file| host::read_record::<Note>(file).ok());
    let crashed: Vec<_> = notes.filter(|note| note.boot != boot && !note.image.is_empty()).collect();
    if !crashed.is_empty() {
        // The lease of a pull that was cut off keeps its layers for a day. Nothing else here takes a lease.
        let socket = &kubelet.settings.cri_socket;
        for lease in host::output(ctr(socket)?.args(["leases", "list", "--quiet"])).await?.lines() {
            host::run(ctr(socket)?.args(["leases", "delete", "--sync", "--", lease])).await?;
        }
    }
    for Note { image, earlier, .. } in crashed {
        if let Some(id) = id_of(kubelet, &image).await?.filter(|id| Some(id) != earlier.as_ref()) {
            tracing::warn!(image, "the host went down before this image was on disk, so it is fetched again");
            kubelet.runtime.remove_image(&id).await?;
        }
    }
    flush(&kubelet.settings.data_dir).await?;
    files.iter().try_for_each(|file| host::unless_absent(fs::remove_file(file)).at(file))
}
