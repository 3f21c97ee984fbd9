//! Finds the user's kubeconfig.

use std::path::PathBuf;

use kube::Config;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};

use super::arguments::ClientFlags;
use crate::directory;
use crate::error::{Error, Result};
use crate::settings::Settings;

fn bad(cause: impl ToString) -> Error {
    Error::system("use the kubeconfig")(cause)
}

/// The files to read. As for kubectl, `KUBECONFIG` may list several, and the first to say a thing has the last word.
fn paths(settings: &Settings, access: &ClientFlags) -> Result<Vec<PathBuf>> {
    if let Some(path) = &access.kubeconfig {
        return Ok(vec![path.clone()]);
    }
    let mut places: Vec<PathBuf> = std::env::split_paths(&std::env::var_os("KUBECONFIG").unwrap_or_default()).collect();
    places.retain(|path| !path.as_os_str().is_empty());
    let mut most = places.len();
    if places.is_empty() {
        places.push(settings.data_dir.join(directory::KUBECONFIG));
        places.extend(std::env::home_dir().map(|home| home.join(".kube/config")));
        most = 1;
    }
    let found: Vec<_> = places.iter().filter(|path| path.exists()).take(most).cloned().collect();
    if found.is_empty() {
        let places: Vec<_> = places.iter().map(|path| path.to_string_lossy()).collect();
        return Err(bad(format!("there is none at {}; run `troupe up`, or set KUBECONFIG", places.join(" or "))));
    }
    Ok(found)
}

/// What it says of the chosen context.
pub async fn load(settings: &Settings, access: &ClientFlags) -> Result<Config> {
    let mut merged = Kubeconfig::default();
    for path in paths(settings, access)? {
        let file = Kubeconfig::read_from(&path).map_err(|error| match error {
            KubeconfigError::ReadConfig(source, _) => Error::file("read", &path)(source),
            // The parser's own message would quote the file, keys and all.
            _ => bad(format!("{} is not a kubeconfig in YAML", path.display())),
        })?;
        merged = merged.merge(file).map_err(bad)?;
    }
    let options = KubeConfigOptions { context: access.context.clone(), ..KubeConfigOptions::default() };
    let mut config = Config::from_custom_kubeconfig(merged, &options).await.map_err(bad)?;
    if access.impersonate.is_some() {
        config.auth_info.impersonate.clone_from(&access.impersonate);
    }
    Ok(config)
}
