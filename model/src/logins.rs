//! Logins to the SQL views and to the feed, as the API asks the store for them.

use serde::{Deserialize, Serialize};

use crate::request::Request;
use crate::{Status, Timestamp};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Service {
    Sql,
    Feed,
}

impl Service {
    pub const ALL: [Self; 2] = [Self::Sql, Self::Feed];

    pub fn name(self) -> &'static str {
        match self {
            Self::Sql => "sql",
            Self::Feed => "feed",
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NamedLogin {
    pub name: String,
    /// Those that it is confined to, in order. With none it sees the whole cluster.
    pub namespaces: Vec<String>,
}

/// Asks for a read-only login to the SQL views, as a URL. A new password ends the sessions that used the old one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum AdmitReader {
    /// The one that administrators share.
    Shared { rotate: bool },
    /// Its password is not kept, so it always gets a new one.
    Named(NamedLogin),
}

/// Cuts off every login that was issued under a name, and answers with how many there were.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RevokeLogin {
    pub service: Service,
    pub name: String,
}

/// Asks for the named logins that work.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ListLogins(pub Service);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LoginSummary {
    pub name: String,
    pub issued: Timestamp,
    /// If it is confined, those of its namespaces that have not been deleted.
    pub namespaces: Option<Vec<String>>,
}

impl Request for AdmitReader {
    const SUBJECT: &'static str = "troupe.store.reader";
    type Reply = Result<String, Status>;
}

impl Request for RevokeLogin {
    const SUBJECT: &'static str = "troupe.store.revoke-login";
    type Reply = Result<usize, Status>;
}

impl Request for ListLogins {
    const SUBJECT: &'static str = "troupe.store.logins";
    type Reply = Result<Vec<LoginSummary>, Status>;
}
