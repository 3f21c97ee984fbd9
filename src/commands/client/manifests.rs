//! Reads what `-f` names, as kubectl does: a file, a directory, a URL, or standard input.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use http::Request;
use http::header::LOCATION;
use troupe_bus::tls::Trust;
use troupe_model::plan::{MAX_PROPOSAL_BYTES, Manifest};
use url::Url;

use crate::error::{Error, Result};
use crate::web::Web;

const EXTENSIONS: [&str; 3] = ["json", "yaml", "yml"];
const MAX_REDIRECTS: usize = 10;

pub async fn read(sources: &[PathBuf], is_recursive: bool) -> Result<Vec<Manifest>> {
    let mut reader = Reader { manifests: Vec::new(), room: MAX_PROPOSAL_BYTES };
    for source in sources {
        let name = source.to_string_lossy();
        match Url::parse(&name).ok().filter(|url| matches!(url.scheme(), "http" | "https")) {
            Some(url) => reader.take(&name, &*download(url).await.map_err(unreadable(&name))?)?,
            None if name == "-" => reader.take("standard input", io::stdin())?,
            None if source.is_dir() => reader.directory(source, is_recursive)?,
            None => reader.file(source)?,
        }
    }
    if reader.manifests.is_empty() && !sources.is_empty() {
        return Err(Error::system("read the manifests")("no file there ends in .yaml, .yml or .json"));
    }
    Ok(reader.manifests)
}

fn unreadable<E: ToString>(name: &str) -> impl FnOnce(E) -> Error {
    move |cause| Error::system("read the manifests")(format!("{name}: {}", cause.to_string()))
}

struct Reader {
    manifests: Vec<Manifest>,
    /// How many more bytes a plan takes.
    room: usize,
}

impl Reader {
    fn directory(&mut self, directory: &Path, is_recursive: bool) -> Result<()> {
        let entries = fs::read_dir(directory).and_then(Iterator::collect::<io::Result<Vec<_>>>);
        let mut entries = entries.map_err(unreadable(&directory.to_string_lossy()))?;
        entries.sort_by_key(fs::DirEntry::path);
        for entry in entries {
            let path = entry.path();
            // Links to directories are not followed, so there is no circle.
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                if is_recursive {
                    self.directory(&path, true)?;
                }
            } else if path.extension().is_some_and(|found| EXTENSIONS.iter().any(|known| found == *known)) {
                self.file(&path)?;
            }
        }
        Ok(())
    }

    fn file(&mut self, path: &Path) -> Result<()> {
        let name = path.to_string_lossy();
        self.take(&name, File::open(path).map_err(unreadable(&name))?)
    }

    fn take(&mut self, name: &str, source: impl Read) -> Result<()> {
        let mut bytes = Vec::new();
        source.take(self.room as u64 + 1).read_to_end(&mut bytes).map_err(unreadable(name))?;
        let too_large = || unreadable(name)(format!("a plan takes {} MiB of manifests", MAX_PROPOSAL_BYTES >> 20));
        self.room = self.room.checked_sub(bytes.len()).ok_or_else(too_large)?;
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
        if is_malformed {
            return Err(unreadable(name)("it is neither UTF-8 nor UTF-16"));
        }
        self.manifests.push(Manifest { name: name.into(), text: text.into() });
        Ok(())
    }
}

async fn download(mut url: Url) -> Result<Bytes, Box<dyn std::error::Error>> {
    let web = Web::new(Trust::bundle(&[])?.client()?.with_no_client_auth());
    for _ in 0..=MAX_REDIRECTS {
        let response = web.exchange(Request::get(url.as_str()).body(Bytes::new())?).await?;
        match response.headers().get(LOCATION) {
            Some(location) if response.status().is_redirection() => url = url.join(location.to_str()?)?,
            _ if response.status().is_success() => return Ok(response.into_body()),
            _ => return Err(format!("the server answered {}", response.status()).into()),
        }
    }
    Err("it redirects too often".into())
}
