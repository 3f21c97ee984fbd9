//! A node's images: their names, the logins to pull them with, and what `troupe image` does with no kubelet.

pub(crate) mod logins;
pub(crate) mod name;

use std::path::{Path, PathBuf};

use crate::containerd::{self, SANDBOX_IMAGE};
use crate::error::{At, Error, Result};
use crate::runtime::{self, ContainerRuntime, Containerd, cri, label};

pub struct Image {
    pub id: String,
    /// Its tags, or else its digests.
    pub names: Vec<String>,
    pub bytes: u64,
}

pub struct Images {
    data_dir: PathBuf,
    socket: PathBuf,
    runtime: Containerd,
}

impl Images {
    pub async fn open(data_dir: &Path, socket: &Path) -> Result<Self> {
        // containerd's client waits ten seconds for a socket that is not there.
        tokio::net::UnixStream::connect(socket)
            .await
            .at(format!("containerd is not running at {}", socket.display()))?;
        Ok(Self { data_dir: data_dir.into(), socket: socket.into(), runtime: Containerd(runtime::connect(socket)) })
    }

    /// Loads an OCI archive, or one from `docker save`.
    pub async fn import(&self, archive: &Path) -> Result<()> {
        let load = containerd::load(&self.data_dir, &self.socket, archive);
        if self.socket == containerd::socket(&self.data_dir) {
            containerd::flushed_import(&self.data_dir, &self.runtime, load).await
        } else {
            load.await
        }
    }

    /// All but the sandbox's, which is Troupe's own.
    pub async fn list(&self) -> Result<Vec<Image>> {
        let listed = self.runtime.images().await?.into_iter().filter(|image| !is_sandbox(image));
        let image = |cri::Image { id, repo_tags, repo_digests, size, .. }| Image {
            id,
            names: if repo_tags.is_empty() { repo_digests } else { repo_tags },
            bytes: size,
        };
        Ok(listed.map(image).collect())
    }

    /// Removes the image with that name or id, under all of its names. False if there is none.
    pub async fn remove(&self, name: &str) -> Result<bool> {
        let Some(image) = self.runtime.image(name).await? else { return Ok(false) };
        if is_sandbox(&image) {
            return Err(Error::refused(format!("every pod needs {name}")));
        }
        let containers = self.runtime.containers(None).await?;
        let uses = |it: &&cri::Container| [&it.image_ref, &it.image_id].contains(&&image.id);
        if let Some(user) =
            containers.iter().filter(uses).find(|it| it.state() == cri::ContainerState::ContainerRunning)
        {
            let [namespace, pod] =
                [label::POD_NAMESPACE, label::POD_NAME].map(|it| user.labels.get(it).map_or("", String::as_str));
            return Err(Error::refused(format!("the pod {namespace}/{pod} is running {name}")));
        }
        self.runtime.remove_image(&image.id).await?;
        Ok(true)
    }
}

fn is_sandbox(image: &cri::Image) -> bool {
    image.repo_tags.iter().any(|tag| tag == SANDBOX_IMAGE)
}
