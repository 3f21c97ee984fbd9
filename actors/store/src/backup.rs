//! Backups: every table as text, in the form of `pg_dump`, taken at one revision while the cluster runs.
//!
//! A restore runs none of the file's SQL. It makes the tables as they were when the backup was taken, copies the rows
//! in, and then migrates as for any older database.

use std::io;

use futures::TryStreamExt;
use sqlx::{AssertSqlSafe, Connection, PgConnection};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncWrite, AsyncWriteExt};
use troupe_model::Revision;

use crate::database::{self, MIGRATIONS};

/// Followed by the number of migrations that the database had.
const HEADING: &str = "-- A Troupe backup, for `troupe restore`. Migrations: ";
const END_OF_ROWS: &str = "\\.\n";
const END: &str = "-- The end.\n";
const CHUNK_BYTES: usize = 256 << 10;

/// The revision jumps to the time in microseconds. No cluster makes a million changes a second, so that is beyond
/// any which the lost cluster, or another restore of the same backup, can have handed out. Its first change is to
/// `kube-system`, and shows the restore in the history and the feed.
pub(crate) const NEW_GENERATION: &str = "
    UPDATE troupe.head SET revision = greatest(revision + 1, (extract(epoch FROM now()) * 1000000)::bigint);
    DO $$ BEGIN WHILE troupe.archive(10000) > 0 LOOP END LOOP; END $$;
    DELETE FROM troupe.changes;
    INSERT INTO troupe.changes
        (revision, api_group, resource, namespace, name, body, previous_revision, previous_body, author, at)
    SELECT head.revision, api_group, resource, namespace, name, troupe.whole(body), o.revision, troupe.whole(body),
        'system:troupe:restore', now()
    FROM troupe.head, troupe.objects o WHERE (api_group, resource, name) = ('', 'namespaces', 'kube-system');
    UPDATE troupe.objects SET revision = head.revision, body = troupe.whole(body) FROM troupe.head
    WHERE (api_group, resource, name) = ('', 'namespaces', 'kube-system');
    UPDATE troupe.horizon SET revision = head.revision FROM troupe.head;
    UPDATE troupe.leases SET holder = NULL, epoch = head.revision FROM troupe.head;
    SET LOCAL synchronous_commit TO DEFAULT";

/// Credentials are as they are now, not as they were: a restore must not undo a revocation, or forget a login that works.
const SET_CREDENTIALS_ASIDE: &str = include_str!("backup/set_aside.sql");
const PUT_CREDENTIALS_BACK: &str = include_str!("backup/put_back.sql");

#[derive(Debug, thiserror::Error)]
pub enum BackupError {
    #[error(transparent)]
    Open(#[from] database::Error),
    #[error("Postgres refused: {0}")]
    Postgres(#[from] sqlx::Error),
    #[error(transparent)]
    File(#[from] io::Error),
    #[error("the database holds no cluster")]
    Empty,
    #[error("the file is not a Troupe backup")]
    NotABackup,
    #[error("the backup is cut short or damaged")]
    Damaged,
    #[error("the backup was made by a newer Troupe; upgrade this one")]
    Newer,
    #[error("the process {0} is still using the database; stop every role first")]
    InUse(String),
    #[error("{0}")]
    Keys(String),
}

/// Writes the whole cluster, and says at which revision. Writers are not held up.
pub async fn write(url: &str, out: &mut (impl AsyncWrite + Unpin)) -> Result<Revision, BackupError> {
    let mut connection = database::connect_once(url).await?;
    let mut moment = connection.begin_with("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY").await?;
    let tables = tables(&mut moment).await?;
    if tables.is_empty() {
        return Err(BackupError::Empty);
    }
    let query = "SELECT revision, (SELECT count(*) FROM public.troupe_migrations) FROM troupe.head";
    let (head, migrations): (i64, i64) = sqlx::query_as(query).fetch_one(&mut *moment).await?;
    out.write_all(format!("{HEADING}{migrations}\n").as_bytes()).await?;
    for table in tables {
        // A restore ends every watch, so of the log it needs only what the history lacks.
        let unarchived = "WHERE revision > (SELECT archived FROM troupe.history_marks)";
        let BackedUpTable { name, columns } = &table;
        let wanted = match name.as_str() {
            "troupe.changes" => unarchived,
            "troupe.bodies" => &format!(
                "WHERE revision IN (
                     SELECT troupe.referent(body) FROM troupe.objects
                     UNION ALL SELECT troupe.referent(body) FROM troupe.history
                     UNION ALL SELECT troupe.referent(unnest) FROM troupe.changes, unnest(ARRAY[body, previous_body])
                     {unarchived})"
            ),
            // It has the SQL login's password.
            "troupe.reader" => "WHERE false",
            // They must not outlive the undo window.
            "troupe.kept_secrets" => "WHERE false",
            _ => "",
        };
        out.write_all(table.copy_in().as_bytes()).await?;
        let mut rows = moment.copy_out_raw(&format!("COPY (SELECT {columns} FROM {name} {wanted}) TO STDOUT")).await?;
        while let Some(row) = rows.try_next().await? {
            out.write_all(&row).await?;
        }
        out.write_all(END_OF_ROWS.as_bytes()).await?;
    }
    out.write_all(END.as_bytes()).await?;
    out.flush().await?;
    Ok(Revision(head))
}

/// Replaces all that the database holds, in one transaction, and gives the first revision of the new generation.
///
/// `check_key` is shown the name and the sealed text of each of the backup's keys, and can stop the restore.
pub async fn restore(
    url: &str,
    backup: impl AsyncBufRead + Unpin,
    check_key: impl Fn(&str, &str) -> Result<(), String>,
) -> Result<Revision, BackupError> {
    let mut lines = Lines { backup, line: Vec::new() };
    let heading = String::from_utf8_lossy(lines.next().await.unwrap_or_default());
    let migrations = heading.strip_prefix(HEADING).and_then(|count| count.trim().parse().ok());
    let migrations: usize = migrations.ok_or(BackupError::NotABackup)?;
    if migrations > MIGRATIONS.len() {
        return Err(BackupError::Newer);
    }

    let mut connection = database::connect_once(url).await?;
    let mut change = connection.begin().await?;
    let replaces_a_cluster = !tables(&mut change).await?.is_empty();
    if replaces_a_cluster {
        let query = "SELECT holder FROM troupe.leases WHERE holder IS NOT NULL AND expires_at > now()";
        if let Some(holder) = sqlx::query_scalar(query).fetch_optional(&mut *change).await? {
            return Err(BackupError::InUse(holder));
        }
        match database::migrate(&mut change, MIGRATIONS.len()).await {
            // Going back a release is done with a restore.
            Ok(()) | Err(database::Error::Newer(_)) => {}
            Err(error) => return Err(error.into()),
        }
        sqlx::raw_sql(SET_CREDENTIALS_ASIDE).execute(&mut *change).await?;
    }
    let clear = "DROP SCHEMA IF EXISTS confined, k8s, troupe CASCADE; DROP TABLE IF EXISTS public.troupe_migrations";
    sqlx::raw_sql(clear).execute(&mut *change).await?;
    database::migrate(&mut change, migrations).await?;
    for table in tables(&mut change).await? {
        if lines.next().await? != table.copy_in().as_bytes() {
            return Err(BackupError::Damaged);
        }
        sqlx::raw_sql(AssertSqlSafe(format!("DELETE FROM {}", table.name))).execute(&mut *change).await?;
        let mut copy = change.copy_in_raw(&table.copy_in()).await?;
        while let Some(rows) = lines.rows().await? {
            copy.send(rows).await?;
        }
        copy.finish().await?;
    }
    if lines.next().await? != END.as_bytes() {
        return Err(BackupError::Damaged);
    }
    database::migrate(&mut change, MIGRATIONS.len()).await?;

    sqlx::raw_sql("DELETE FROM troupe.reader").execute(&mut *change).await?;
    if replaces_a_cluster {
        sqlx::raw_sql(PUT_CREDENTIALS_BACK).execute(&mut *change).await?;
    }
    sqlx::raw_sql("SELECT troupe.grant_views()").execute(&mut *change).await?;

    let keys: Vec<(String, String)> =
        sqlx::query_as("SELECT name, sealed FROM troupe.keys").fetch_all(&mut *change).await?;
    keys.iter().try_for_each(|(name, sealed)| check_key(name, sealed)).map_err(BackupError::Keys)?;
    sqlx::raw_sql(NEW_GENERATION).execute(&mut *change).await?;
    let head = sqlx::query_scalar("SELECT revision FROM troupe.head").fetch_one(&mut *change).await?;
    change.commit().await?;
    Ok(Revision(head))
}

/// Both are quoted for SQL.
struct BackedUpTable {
    name: String,
    columns: String,
}

impl BackedUpTable {
    fn copy_in(&self) -> String {
        format!("COPY {} ({}) FROM stdin;\n", self.name, self.columns)
    }
}

async fn tables(connection: &mut PgConnection) -> sqlx::Result<Vec<BackedUpTable>> {
    let query = sqlx::query_as(
        "SELECT 'troupe.' || quote_ident(relname), string_agg(quote_ident(attname), ', ' ORDER BY attnum)
         FROM pg_class JOIN pg_attribute ON attrelid = pg_class.oid
         WHERE relnamespace = to_regnamespace('troupe') AND relkind = 'r'
             AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
         GROUP BY relname ORDER BY relname",
    );
    Ok(query.fetch_all(connection).await?.into_iter().map(|(name, columns)| BackedUpTable { name, columns }).collect())
}

struct Lines<R> {
    backup: R,
    line: Vec<u8>,
}

impl<R: AsyncBufRead + Unpin> Lines<R> {
    /// The next line, with its end. A backup says where it ends, so the end of the file is an error.
    async fn next(&mut self) -> Result<&[u8], BackupError> {
        self.line.clear();
        self.backup.read_until(b'\n', &mut self.line).await?;
        if self.line.ends_with(b"\n") { Ok(&self.line) } else { Err(BackupError::Damaged) }
    }

    /// Some more rows of the table that is being read, until it has no more.
    async fn rows(&mut self) -> Result<Option<Vec<u8>>, BackupError> {
        let mut rows = Vec::new();
        while rows.len() < CHUNK_BYTES && self.line != END_OF_ROWS.as_bytes() {
            rows.extend(Some(self.next().await?).filter(|line| *line != END_OF_ROWS.as_bytes()).unwrap_or_default());
        }
        Ok(Some(rows).filter(|rows| !rows.is_empty()))
    }
}
