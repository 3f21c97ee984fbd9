//! `troupe backup` and `troupe restore`.

use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;
use tokio::fs::File;
use tokio::io::{BufReader, BufWriter};
use troupe_model::Revision;
use troupe_pki::root::RootKeys;
use troupe_store::backup::{self, BackupError};

use crate::directory::{self, DataDirectory};
use crate::error::{Error, Result};
use crate::membership::Membership;
use crate::servers::Servers;
use crate::servers::postgres::{self, Postgres};
use crate::settings::Settings;
use crate::terminal;

pub async fn backup(settings: &Settings, file: &Path) -> Result<()> {
    let saved = async |url: &str| save(url, file).await.map_err(Error::system("make a backup"));
    let revision = match &settings.database_url {
        Some(url) => saved(url).await?,
        None => with_database(settings, &DataDirectory::in_use(&settings.data_dir)?, saved).await?,
    };
    if let Ok(Some(directory)) = DataDirectory::find(&settings.data_dir) {
        directory.note_backup()?;
    }
    terminal::answer(format_args!("Saved the cluster at revision {revision} in {}.", file.display()));
    let key = root_key_file(settings);
    let whereabouts = if key.exists() { key.display().to_string() } else { "which the api actors have".into() };
    terminal::note(format_args!("It opens only with the root key, {whereabouts}. Keep a copy of that apart."));
    Ok(())
}

pub async fn restore(settings: &Settings, file: &Path) -> Result<()> {
    let backup = BufReader::new(File::open(file).await.map_err(Error::file("read", file))?);
    let directory = DataDirectory::find_or_make(&settings.data_dir)?;
    Membership::refuse(&directory)?;
    if directory.holder()?.is_some() {
        return Err(Error::AlreadyRunning(directory.path().into()));
    } else if !root_key_file(settings).exists() && settings.root_key_file.is_none() {
        let remedy = format!("copy it to {}, or name it with TROUPE_ROOT_KEY_FILE", root_key_file(settings).display());
        return Err(Error::system("restore")(format!("the backup's root key is needed: {remedy}")));
    }
    let keys = directory.keys(directory::ROOT_KEY, settings.root_key_file.as_deref())?;
    let keys = RootKeys::new(&keys).map_err(Error::system("restore"))?;
    let replaced =
        directory.subdirectory("backups")?.join(format!("replaced-{}.sql", jiff::Timestamp::now().as_millisecond()));
    let restore = async |url: &str| {
        let had_cluster = match save(url, &replaced).await {
            Err(BackupError::Empty) => false,
            saved => saved.map(|_| true)?,
        };
        let check = |name: &str, sealed: &str| keys.open(sealed, name).map(drop).map_err(|error| error.to_string());
        // Only a transaction that was sent to commit can have replaced anything.
        let revision = backup::restore(url, backup, check).await.inspect_err(|error| {
            if !matches!(error, BackupError::Postgres(_)) {
                let _ = std::fs::remove_file(&replaced);
            }
        })?;
        if had_cluster {
            terminal::note(format_args!("The cluster that it replaced is saved in {}.", replaced.display()));
        }
        Ok::<_, BackupError>(revision)
    };
    let revision =
        with_database(settings, &directory, async |url| restore(url).await.map_err(Error::system("restore"))).await?;
    directory.note_backup()?;
    terminal::answer(format_args!("Restored {}. The cluster goes on from revision {revision}.", file.display()));
    Ok(())
}

fn root_key_file(settings: &Settings) -> PathBuf {
    settings
        .root_key_file
        .clone()
        .unwrap_or_else(|| settings.data_dir.join(directory::SECRETS).join(directory::ROOT_KEY))
}

/// Does `work` on the cluster's database. If that is the directory's own and Troupe is down, it runs just for this.
pub async fn with_database<T>(
    settings: &Settings,
    directory: &DataDirectory,
    work: impl AsyncFnOnce(&str) -> Result<T>,
) -> Result<T> {
    let is_own = settings.database_url.is_none()
        && (directory.join(postgres::HOME).exists() || !directory.join(directory::DATABASE_URL).exists());
    if !is_own || directory.holder()?.is_some() {
        let url = directory.setting_or_file(&settings.database_url, directory::DATABASE_URL)?;
        return work(&url.ok_or(Error::NoServer { server: "Postgres", variable: "TROUPE_DATABASE_URL" })?).await;
    }
    let servers = Servers::take_over(directory).await?;
    let done =
        async { work(&Postgres::prepare(directory, settings.postgres_port)?.start(&servers).await?).await }.await;
    servers.stop().await?;
    done
}

/// The file gets its name only when it is whole and on disk.
async fn save(url: &str, file: &Path) -> Result<Revision, BackupError> {
    let file = std::path::absolute(file)?;
    if file.exists() && !file.is_file() {
        return Err(std::io::Error::other(format!("{} is not a plain file", file.display())).into());
    }
    let home = file.parent().unwrap_or(&file);
    let draft = NamedTempFile::new_in(home)?;
    let revision = backup::write(url, &mut BufWriter::new(File::from_std(draft.reopen()?))).await?;
    draft.as_file().sync_all()?;
    draft.persist(&file).map_err(|failure| failure.error)?;
    std::fs::File::open(home)?.sync_all()?;
    Ok(revision)
}
