//! Subscribers' logins. Postgres has their public keys, and which are revoked; the private halves are never kept.

use serde::{Deserialize, Serialize};
use troupe_bus::accounts::{Account, Accounts};
use troupe_bus::feed::{AdmitSubscriber, FeedLoginResponse, FeedPublisher, ListSubscribers, RevokeSubscriber, permit};
use troupe_model::request::Request;
use troupe_model::store::ReadHead;
use troupe_model::{Status, Timestamp, time};

use crate::database::answer;
use crate::{Store, history, reads};

/// How long a login without a name lasts: nobody could revoke it.
const NAMELESS_SECONDS: i64 = 15 * 60;

#[derive(Serialize, Deserialize)]
pub struct FeedUsed;

impl Request for FeedUsed {
    const SUBJECT: &'static str = "troupe.feed.used";
    type Reply = ();
}

pub fn accounts(store: &Store) -> Result<&Accounts, Status> {
    let why = "the feed needs an account of its own, and this cluster's NATS does not have Troupe's accounts";
    store.runtime.bus.accounts().ok_or_else(|| Status::new(501, "NotImplemented", why))
}

pub async fn admit(store: Store, AdmitSubscriber { name }: AdmitSubscriber) -> Result<FeedLoginResponse, Status> {
    let accounts = accounts(&store)?;
    let pool = &store.database.inquiries;
    let time = Timestamp::now();
    let revision = reads::head(store.database.clone(), ReadHead).await?;
    answer(sqlx::query("INSERT INTO troupe.feed DEFAULT VALUES ON CONFLICT DO NOTHING").execute(pool)).await?;
    // The stream is there by the time that the login is, whichever store publishes to it.
    FeedPublisher::open(&accounts.connect(Account::Feed).await?).await?;
    store.runtime.bus.tell(FeedUsed).await?;

    let expires = name.is_none().then(|| time::after(time, NAMELESS_SECONDS));
    let login = accounts.login(Account::Feed, &permit(name.as_deref().unwrap_or("tail"), expires))?;
    if let Some(name) = name {
        let record = sqlx::query("INSERT INTO troupe.feed_logins (public_key, name) VALUES ($1, $2)");
        answer(record.bind(login.user()?).bind(name).execute(pool)).await?;
    }
    Ok(FeedLoginResponse { login, revision, time })
}

pub async fn revoke(store: Store, RevokeSubscriber { name }: RevokeSubscriber) -> Result<usize, Status> {
    let query = sqlx::query("UPDATE troupe.feed_logins SET revoked = true WHERE name = $1 RETURNING true").bind(name);
    let revoked = answer(query.fetch_all(&store.database.inquiries)).await?.len();
    enforce_revocations(&store).await.map(|()| revoked)
}

/// Tells NATS of every revocation. Each list replaces the last, so it is sent until no other store has added to it.
pub async fn enforce_revocations(store: &Store) -> Result<(), Status> {
    let mut sent = Vec::new();
    loop {
        let query = sqlx::query_scalar("SELECT public_key FROM troupe.feed_logins WHERE revoked ORDER BY public_key");
        let revoked: Vec<String> = answer(query.fetch_all(&store.database.inquiries)).await?;
        if revoked == sent {
            return Ok(());
        }
        accounts(store)?.revoke(Account::Feed, &revoked).await?;
        sent = revoked;
    }
}

pub async fn list(store: Store, _: ListSubscribers) -> Result<Vec<(String, Timestamp)>, Status> {
    let query = sqlx::query_as(
        "SELECT name, (extract(epoch FROM issued_at) * 1000000)::bigint FROM troupe.feed_logins
         WHERE NOT revoked ORDER BY name, issued_at",
    );
    let logins: Vec<(String, i64)> = answer(query.fetch_all(&store.database.inquiries)).await?;
    Ok(logins.into_iter().map(|(name, issued)| (name, history::moment(issued))).collect())
}
