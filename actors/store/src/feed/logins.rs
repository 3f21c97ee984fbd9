//! Subscribers' logins. NATS cannot keep the users of one account from each other's consumers and inboxes, so each
//! name gets an account, with a stream of its own.

use serde::{Deserialize, Serialize};
use troupe_bus::accounts::{Account, Accounts, EVERYONE};
use troupe_bus::feed::{self, AdmitSubscriber, FeedLoginResponse, FeedPublisher, Retention, permit};
use troupe_bus::{Bus, BusError};
use troupe_model::logins::Service;
use troupe_model::request::Request;
use troupe_model::store::ReadHead;
use troupe_model::{Status, Timestamp, time};
use uuid::Uuid;

use crate::database::answer;
use crate::{Store, logins, reads};

/// How long a login without a name lasts: nobody could revoke it.
const NAMELESS_SECONDS: i64 = 15 * 60;

/// Says that a login has come or gone.
#[derive(Serialize, Deserialize)]
pub struct FeedUsed;

impl Request for FeedUsed {
    const SUBJECT: &'static str = "troupe.feed.used";
    type Reply = ();
}

/// An account that has a stream.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Outlet {
    /// For `troupe feed tail`.
    Shared,
    Own {
        login: Uuid,
        is_confined: bool,
    },
}

impl Outlet {
    fn account(self) -> Account {
        match self {
            Self::Shared => Account::Feed,
            Self::Own { login, .. } => Account::Subscriber(login),
        }
    }

    /// The login whose namespaces bound what it gets.
    pub fn confined_to(self) -> Option<Uuid> {
        if let Self::Own { login, is_confined: true } = self { Some(login) } else { None }
    }

    pub fn retention(self) -> Retention {
        if self.confined_to().is_some() { Retention::CONFINED } else { Retention::WHOLE_CLUSTER }
    }

    /// Makes the account known to NATS, which may have lost it, and connects.
    pub async fn connect(self, store: &Store) -> Result<Bus, Status> {
        let accounts = accounts(store)?;
        if let Self::Own { login, .. } = self {
            let is_revoked = || {
                let query =
                    sqlx::query_scalar::<_, bool>("SELECT revoked FROM troupe.logins WHERE id = $1").bind(login);
                answer(query.fetch_one(&store.database.inquiries))
            };
            if !is_revoked().await? {
                accounts.announce(self.account(), &[]).await?;
            }
            // That may have undone a revocation which came in between.
            if is_revoked().await? {
                accounts.announce(self.account(), &[EVERYONE.into()]).await?;
            }
        }
        Ok(accounts.connect(self.account()).await?)
    }
}

pub fn accounts(store: &Store) -> Result<&Accounts, Status> {
    let why = "the feed needs accounts of its own, and this cluster's NATS does not have Troupe's accounts";
    store.runtime.bus.accounts().ok_or_else(|| Status::new(501, "NotImplemented", why))
}

pub async fn admit(store: Store, AdmitSubscriber(named): AdmitSubscriber) -> Result<FeedLoginResponse, Status> {
    let accounts = accounts(&store)?;
    let time = Timestamp::now();
    let revision = reads::head(store.database.clone(), ReadHead).await?;
    let (outlet, permit) = match &named {
        None => (Outlet::Shared, permit("tail", Some(time::after(time, NAMELESS_SECONDS)))),
        Some(wanted) => {
            let login = logins::ensure(&store, Service::Feed, wanted, None).await?;
            (Outlet::Own { login, is_confined: !wanted.namespaces.is_empty() }, permit(&wanted.name, None))
        }
    };
    let turn_on = "INSERT INTO troupe.feed AS f (is_tailed) VALUES ($1)
                   ON CONFLICT (only_row) DO UPDATE SET is_tailed = f.is_tailed OR $1";
    answer(sqlx::query(turn_on).bind(named.is_none()).execute(&store.database.inquiries)).await?;
    // The stream is there by the time that the login is, whichever store publishes to it.
    FeedPublisher::open(&outlet.connect(&store).await?, outlet.retention()).await?;
    store.runtime.bus.tell(FeedUsed).await?;
    Ok(FeedLoginResponse { login: accounts.login(outlet.account(), &permit)?, revision, time })
}

/// The accounts that are to be published to.
pub async fn outlets(store: &Store) -> Result<Vec<Outlet>, Status> {
    let is_tailed = sqlx::query_scalar("SELECT is_tailed FROM troupe.feed");
    let is_tailed: bool = answer(is_tailed.fetch_one(&store.database.inquiries)).await?;
    let own = logins::working(store, Service::Feed).await?.into_iter().filter(|login| !login.is_shared);
    let own = own.map(|login| Outlet::Own { login: login.id, is_confined: login.summary.namespaces.is_some() });
    Ok(own.chain(is_tailed.then_some(Outlet::Shared)).collect())
}

/// Has NATS refuse these logins, which are marked as revoked, and drop their streams.
pub async fn cut_off(store: &Store, logins: &[Uuid]) -> Result<(), Status> {
    enforce_revocations(store, Some(logins)).await?;
    Ok(store.runtime.bus.tell(FeedUsed).await?)
}

/// Tells NATS of the revocations `among` some logins, or among all.
pub async fn enforce_revocations(store: &Store, among: Option<&[Uuid]>) -> Result<(), Status> {
    let accounts = accounts(store)?;
    let pool = &store.database.inquiries;
    // Logins of format 1 do not say which bus key made them, and none could be rotated then.
    let adopt = sqlx::query("UPDATE troupe.logins SET issuer = $1 WHERE service = 'feed' AND issuer IS NULL");
    answer(adopt.bind(accounts.issuer()?).execute(pool)).await?;
    let query = sqlx::query_scalar(
        "SELECT id FROM troupe.logins WHERE revoked AND issuer = $1 AND public_key IS NULL AND coalesce(id = ANY ($2), true)",
    );
    for login in answer(query.bind(accounts.issuer()?).bind(among).fetch_all(pool)).await? {
        close(accounts, Account::Subscriber(login)).await?;
    }
    // Each list replaces the last, so it is sent until no other store has added to it.
    let mut sent = Vec::new();
    loop {
        let query = "SELECT public_key FROM troupe.logins WHERE revoked AND public_key IS NOT NULL ORDER BY 1";
        let revoked: Vec<String> = answer(sqlx::query_scalar(query).fetch_all(pool)).await?;
        if revoked == sent {
            return Ok(());
        }
        accounts.announce(Account::Feed, &revoked).await?;
        sent = revoked;
    }
}

async fn close(accounts: &Accounts, account: Account) -> Result<(), BusError> {
    // An account that has been closed before admits nobody, and has no stream left.
    if let Ok(feed) = accounts.connect(account).await
        && let Err(error) = feed::delete_stream(&feed).await
    {
        tracing::warn!(%error, "a revoked login's stream was not deleted");
    }
    accounts.announce(account, &[EVERYONE.into()]).await
}
