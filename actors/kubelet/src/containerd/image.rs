//! Images that come from no registry: archives that users import, and Troupe's own sandbox.

use std::io;
use std::path::Path;
use std::time::Duration;

use serde_json::json;
use tokio::process::Command;

use super::{SANDBOX_IMAGE, find_ctr, sha256};
use crate::error::{At, Error, Result};
use crate::host;
use crate::kubelet::Kubelet;

const PAUSE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/pause"));
const TO_APPEAR: (u32, Duration) = (1000, Duration::from_millis(5));

/// Loads an OCI archive, or one from `docker save`, into the containerd at `socket`.
pub async fn import_image(socket: &Path, archive: &Path) -> Result<()> {
    let archive = archive.canonicalize().at(archive)?;
    // containerd's client waits ten seconds for a socket that is not there.
    tokio::net::UnixStream::connect(socket).await.at(format!("containerd is not running at {}", socket.display()))?;
    let mut ctr = Command::new(find_ctr()?);
    // CRI unpacks an image when it first runs it, with whichever snapshotter it is set to use.
    ctr.arg("--address").arg(socket).args(["--namespace", "k8s.io", "images", "import", "--no-unpack"]).arg(archive);
    host::run(&mut ctr).await
}

/// Gives the private containerd its sandbox image. Another runtime has its own.
pub async fn provide_sandbox_image(kubelet: &Kubelet) -> Result<()> {
    if !super::is_private(&kubelet.settings) || kubelet.runtime.image(SANDBOX_IMAGE).await?.is_some() {
        return Ok(());
    }
    let file = kubelet.settings.data_dir.join("containerd/sandbox.tar");
    tokio::fs::write(&file, sandbox_archive().at(&file)?).await.at(&file)?;
    import_image(&kubelet.settings.cri_socket, &file).await?;
    // CRI hears of the image a moment later, and until then would try to pull it.
    for _ in 0..TO_APPEAR.0 {
        if kubelet.runtime.image(SANDBOX_IMAGE).await?.is_some() {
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
        "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{}", sha256(&layer))]},
    });
    let manifest = json!([{"Config": "config.json", "RepoTags": [SANDBOX_IMAGE], "Layers": ["layer.tar"]}]);
    let (config, manifest) = (config.to_string(), manifest.to_string());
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
