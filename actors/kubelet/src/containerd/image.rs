//! Images that come from no registry: archives that users import, and Troupe's own sandbox.

use crate::runtime::ContainerRuntime;
use std::io;
use std::path::Path;
use std::time::Duration;

use serde_json::json;
use tokio::process::Command;
use troupe_model::Json;

use super::config::{self, CRI};
use super::{SANDBOX_IMAGE, find_ctr};
use crate::error::{At, Error, Result};
use crate::{Settings, host};

const PAUSE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/pause"));
const TO_APPEAR: (u32, Duration) = (1000, Duration::from_millis(5));

/// Loads an OCI archive, or one from `docker save`, into the containerd at `socket`.
pub async fn load(data_dir: &Path, socket: &Path, archive: &Path) -> Result<()> {
    let mut ctr = ctr(socket)?;
    ctr.args(["images", "import"]);
    if socket == super::socket(data_dir) {
        // Now, so that the layers are flushed with the rest. CRI would unpack them when it first runs the image.
        ctr.args(["--snapshotter", config::read(data_dir)?["plugins"][CRI]["containerd"]["snapshotter"].text()]);
        // The daemon's own transfer service unpacks for overlayfs alone. Before 1.7 there is neither it nor the flag.
        ctr.args((super::version(&find_ctr()?)? >= [1, 7]).then_some("--local"));
    } else {
        ctr.arg("--no-unpack");
    }
    host::run(ctr.arg(archive.canonicalize().at(archive)?)).await
}

/// containerd's own client, for what CRI has no call for.
pub(super) fn ctr(socket: &Path) -> Result<Command> {
    let mut ctr = Command::new(find_ctr()?);
    ctr.arg("--address").arg(socket).args(["--namespace", "k8s.io"]);
    Ok(ctr)
}

/// Gives the private containerd its sandbox image.
pub async fn provide_sandbox_image(settings: &Settings, runtime: &dyn ContainerRuntime) -> Result<()> {
    let Settings { data_dir, cri_socket, .. } = settings;
    if runtime.image(SANDBOX_IMAGE).await?.is_some() {
        return Ok(());
    }
    let file = super::home(data_dir).join("sandbox.tar");
    tokio::fs::write(&file, sandbox_archive().at(&file)?).await.at(&file)?;
    super::flushed(settings, runtime, SANDBOX_IMAGE, load(data_dir, cri_socket, &file)).await?;
    // CRI hears of the image a moment later, and until then would try to pull it.
    for _ in 0..TO_APPEAR.0 {
        if runtime.image(SANDBOX_IMAGE).await?.is_some() {
            return Ok(());
        }
        tokio::time::sleep(TO_APPEAR.1).await;
    }
    Err(Error::refused("containerd took the sandbox image, but does not list it"))
}

fn sandbox_archive() -> io::Result<Vec<u8>> {
    let layer = archive(&[("pause", PAUSE)])?;
    let config = json!({
        "architecture": host::ARCHITECTURE, "os": "linux",
        "config": {"Entrypoint": ["/pause"], "User": "65535:65535"},
        "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{}", host::sha256(&layer))]},
    });
    let manifest = json!([{"Config": "config.json", "RepoTags": [SANDBOX_IMAGE], "Layers": ["layer.tar"]}]);
    let config = config.to_string();
    let manifest = manifest.to_string();
    archive(&[("layer.tar", &layer), ("config.json", config.as_bytes()), ("manifest.json", manifest.as_bytes())])
}

fn archive(files: &[(&str, &[u8])]) -> io::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, content) in files {
        let mut header = tar::Header::new_ustar();
        header.set_size(content.len() as u64);
        header.set_mode(0o555);
        header.set_uid(0);
        header.set_gid(0);
        archive.append_data(&mut header, name, *content)?;
    }
    archive.into_inner()
}
