//! Changing how the cluster's keys are sealed. Running actors hold them open, and notice nothing.

use sqlx::Connection;

use crate::backup::BackupError;
use crate::database;

/// Replaces the sealed text of every key, or of none. `seal_again` is given each one's name and text.
pub async fn reseal(url: &str, seal_again: impl Fn(&str, &str) -> Result<String, String>) -> Result<(), BackupError> {
    let mut connection = database::connect_once(url).await?;
    let mut change = connection.begin().await?;
    let query = sqlx::query_as("SELECT name, sealed FROM troupe.keys ORDER BY name FOR UPDATE");
    let keys: Vec<(String, String)> = query.fetch_all(&mut *change).await?;
    for (name, sealed) in keys {
        let sealed = seal_again(&name, &sealed).map_err(BackupError::Keys)?;
        let update = sqlx::query("UPDATE troupe.keys SET sealed = $2 WHERE name = $1").bind(name).bind(sealed);
        update.execute(&mut *change).await?;
    }
    Ok(change.commit().await?)
}
