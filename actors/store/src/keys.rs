//! The cluster's keys, which come and go sealed.

use std::collections::BTreeMap;
use std::sync::Arc;

use sqlx::Connection;
use troupe_model::store::{StoreError, UpdateKeys};

use crate::backup::BackupError;
use crate::database::{self, Database, answer};

pub(crate) async fn update(
    database: Arc<Database>,
    UpdateKeys { add, remove }: UpdateKeys,
) -> Result<BTreeMap<String, String>, StoreError> {
    answer(async {
        let (names, sealed): (Vec<_>, Vec<_>) = add.into_iter().unzip();
        if !names.is_empty() || !remove.is_empty() {
            let change = sqlx::query(
                "WITH removed AS (DELETE FROM troupe.keys WHERE name = ANY ($3))
                 INSERT INTO troupe.keys SELECT * FROM unnest($1::text[], $2::text[]) ON CONFLICT DO NOTHING",
            );
            change.bind(names).bind(sealed).bind(remove).execute(&database.reads).await?;
        }
        let all = sqlx::query_as("SELECT name, sealed FROM troupe.keys").fetch_all(&database.reads).await?;
        Ok(BTreeMap::from_iter(all))
    })
    .await
}

/// Replaces the sealed text of every key, or of none. `seal_again` is given each one's name and text.
///
/// Running actors hold them open, and notice nothing.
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
