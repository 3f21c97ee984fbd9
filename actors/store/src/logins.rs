//! The records of named logins, to SQL and to the feed alike. They hold nothing with which one could log in.

use sqlx::{Connection, PgConnection};
use troupe_model::logins::{ListLogins, LoginSummary, NamedLogin, Service};
use troupe_model::store::StoreError;
use troupe_model::{Resource, Status};
use uuid::Uuid;

use crate::database::answer;
use crate::{Store, history};

const NAMESPACES: Resource = Resource::fixed("", "namespaces");
/// For each service. A login has sessions of Postgres, or a stream.
const MAX_LOGINS: usize = 64;

/// The logins of the service `$1` that work while the bus key is `$2`, with their namespaces.
const WORKING: &str = "
    SELECT id, name, (extract(epoch FROM issued_at) * 1000000)::bigint, public_key IS NOT NULL,
        CASE WHEN is_confined THEN ARRAY(
            SELECT namespace FROM troupe.login_scopes WHERE login = id AND until IS NULL ORDER BY 1) END
    FROM troupe.logins WHERE service = $1 AND NOT revoked AND (issuer IS NULL OR issuer = $2)
    ORDER BY name, issued_at";

pub struct LoginRecord {
    pub id: Uuid,
    /// Whether it is one user of the feed's shared account.
    pub is_shared: bool,
    pub summary: LoginSummary,
}

fn issuer(store: &Store, service: Service) -> Result<Option<String>, Status> {
    let accounts = store.runtime.bus.accounts().filter(|_| service == Service::Feed);
    Ok(accounts.map(|accounts| accounts.issuer()).transpose()?)
}

async fn select(
    connection: &mut PgConnection,
    service: Service,
    issuer: Option<&str>,
) -> sqlx::Result<Vec<LoginRecord>> {
    let rows = sqlx::query_as(WORKING).bind(service.name()).bind(issuer).fetch_all(connection).await?;
    let record = |(id, name, issued, is_shared, namespaces)| LoginRecord {
        id,
        is_shared,
        summary: LoginSummary { name, issued: history::moment(issued), namespaces },
    };
    Ok(rows.into_iter().map(record).collect())
}

pub async fn working(store: &Store, service: Service) -> Result<Vec<LoginRecord>, Status> {
    let issuer = issuer(store, service)?;
    Ok(answer(async { select(&mut *store.database.inquiries.acquire().await?, service, issuer.as_deref()).await })
        .await?)
}

pub async fn list(store: Store, ListLogins(service): ListLogins) -> Result<Vec<LoginSummary>, Status> {
    Ok(working(&store, service).await?.into_iter().map(|record| record.summary).collect())
}

/// The ID of the login that is `wanted`, which is made if there is none of its name. It gets the `verifier`.
pub async fn ensure(
    store: &Store,
    service: Service,
    wanted: &NamedLogin,
    verifier: Option<&str>,
) -> Result<Uuid, Status> {
    let issuer = issuer(store, service)?;
    let namespaces = Some(&wanted.namespaces).filter(|namespaces| !namespaces.is_empty());
    answer(async {
        let mut connection = store.database.inquiries.acquire().await?;
        let mut change = connection.begin().await?;
        sqlx::raw_sql("LOCK troupe.logins IN EXCLUSIVE MODE").execute(&mut *change).await?;
        let known = select(&mut change, service, issuer.as_deref()).await?;
        let namesakes = || known.iter().filter(|known| known.summary.name == wanted.name);
        if namesakes().any(|known| known.summary.namespaces.as_ref() != namespaces) {
            let why = format!("the login {:?} has other namespaces: revoke it, or choose another name", wanted.name);
            return Ok(Err(Status::new(409, "Conflict", why)));
        }
        let id = match namesakes().find(|known| !known.is_shared) {
            Some(known) => known.id,
            None if known.iter().filter(|known| !known.is_shared).count() >= MAX_LOGINS => {
                return Ok(Err(Status::new(403, "Forbidden", format_args!("there are {MAX_LOGINS} logins: revoke one"))));
            }
            None => {
                let insert = "INSERT INTO troupe.logins (service, name, is_confined, issuer) VALUES ($1, $2, $3, $4) RETURNING id";
                let insert = sqlx::query_scalar(insert).bind(service.name()).bind(&wanted.name);
                let id = insert.bind(namespaces.is_some()).bind(&issuer).fetch_one(&mut *change).await?;
                for namespace in &wanted.namespaces {
                    let add = sqlx::query_scalar::<_, Option<bool>>("SELECT troupe.add_scope($1, $2)");
                    if add.bind(id).bind(namespace).fetch_one(&mut *change).await?.is_none() {
                        return Ok(Err(Status::not_found(&NAMESPACES.key("", namespace))));
                    }
                }
                id
            }
        };
        let update = sqlx::query("UPDATE troupe.logins SET verifier = $2 WHERE id = $1");
        update.bind(id).bind(verifier).execute(&mut *change).await?;
        change.commit().await.map(|()| Ok(id))
    })
    .await?
}

/// Gives every login that has ever had this name, so that a revocation which was cut off can be run again.
pub async fn revoke(store: &Store, service: Service, name: &str) -> Result<Vec<Uuid>, StoreError> {
    let update =
        sqlx::query_scalar("UPDATE troupe.logins SET revoked = true WHERE (service, name) = ($1, $2) RETURNING id");
    answer(update.bind(service.name()).bind(name).fetch_all(&store.database.inquiries)).await
}
