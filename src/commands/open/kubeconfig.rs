//! Finds the user's kubeconfig, and what it says of one context.

use std::fs;
use std::path::{Path, PathBuf};

use base64::prelude::*;
use serde_json::Value;
use troupe_model::Json;

use super::arguments::Access;
use crate::error::{Error, Result};
use crate::folder;
use crate::settings::Settings;

/// It has no `Debug`, because it holds credentials.
pub struct Context {
    pub server: String,
    pub namespace: String,
    /// `None` if the server's certificate is not to be checked. Empty for this host's roots.
    pub authority: Option<Vec<u8>>,
    /// The client's certificate and key.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
    pub headers: Vec<(&'static str, String)>,
}

fn bad(cause: impl ToString) -> Error {
    Error::system("use the kubeconfig")(cause)
}

/// The files to read. As for kubectl, `KUBECONFIG` may list several, and the first to say a thing has the last word.
fn paths(settings: &Settings, access: &Access) -> Result<Vec<PathBuf>> {
    if let Some(path) = &access.kubeconfig {
        return Ok(vec![path.clone()]);
    }
    let mut places: Vec<PathBuf> = std::env::split_paths(&std::env::var_os("KUBECONFIG").unwrap_or_default()).collect();
    places.retain(|path| !path.as_os_str().is_empty());
    let mut most = places.len();
    if places.is_empty() {
        places.push(settings.data_dir.join(folder::KUBECONFIG));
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

pub fn load(settings: &Settings, access: &Access) -> Result<Context> {
    let read = |path: PathBuf| {
        let text = fs::read_to_string(&path).map_err(Error::file("read", &path))?;
        // The parser's own message would quote the file, keys and all.
        let config = serde_saphyr::from_str(&text).map_err(|_| bad(format!("{} is not YAML", path.display())))?;
        Ok((path, config))
    };
    let files: Vec<(PathBuf, Value)> = paths(settings, access)?.into_iter().map(read).collect::<Result<_>>()?;
    let find = |part: &str, name: &str| {
        let found = files.iter().find_map(|(path, config)| {
            let entry = config[format!("{part}s")].items().iter().find(|entry| entry["name"] == name)?;
            Some(Section { folder: path.parent()?, fields: &entry[part] })
        });
        found.ok_or_else(|| bad(format!("it has no {part} named {name:?}")))
    };
    let current = files.iter().map(|(_, config)| config["current-context"].text()).find(|name| !name.is_empty());
    let context = find("context", access.context.as_deref().or(current).unwrap_or_default())?.fields;
    let (cluster, user) = (find("cluster", context["cluster"].text())?, find("user", context["user"].text())?);

    let identity = user.content("client-certificate")?.zip(user.content("client-key")?);
    let token = user.file("tokenFile")?.map(|token| String::from_utf8_lossy(&token).trim().to_owned());
    let token = token.or_else(|| user.fields["token"].as_str().map(String::from));
    if identity.is_none() && token.is_none() {
        return Err(bad("its user has neither a token nor a client certificate; credential plugins are not run"));
    }
    let mut headers = Vec::from_iter(token.map(|token| ("authorization", format!("Bearer {token}"))));
    if let Some(name) = access.impersonate.as_deref().or(user.fields["as"].as_str()) {
        headers.push(("impersonate-user", name.into()));
        headers.extend(user.fields["as-groups"].texts().map(|group| ("impersonate-group", group.into())));
    }
    let authority = cluster.content("certificate-authority")?.unwrap_or_default();
    Ok(Context {
        server: cluster.fields["server"].text().trim_end_matches('/').into(),
        namespace: context["namespace"].as_str().filter(|name| !name.is_empty()).unwrap_or("default").into(),
        authority: (!cluster.fields["insecure-skip-tls-verify"].flag()).then_some(authority),
        identity,
        headers,
    })
}

/// A cluster, a user or a context, and the folder from which its paths start.
struct Section<'a> {
    folder: &'a Path,
    fields: &'a Value,
}

impl Section<'_> {
    fn file(&self, field: &str) -> Result<Option<Vec<u8>>> {
        let path = self.fields[field].as_str().map(|path| self.folder.join(path));
        path.map(|path| fs::read(&path).map_err(Error::file("read", &path))).transpose()
    }

    /// What `FIELD-data` holds, or else the file that `FIELD` names.
    fn content(&self, field: &str) -> Result<Option<Vec<u8>>> {
        match self.fields[format!("{field}-data")].as_str() {
            Some(data) => {
                BASE64_STANDARD.decode(data).map(Some).map_err(|_| bad(format!("{field}-data is not base64")))
            }
            None => self.file(field),
        }
    }
}
