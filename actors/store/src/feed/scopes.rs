//! Which events a confined login gets.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use troupe_model::store::StoreError;
use uuid::Uuid;

use super::events::FeedEvent;
use crate::Store;
use crate::database::answer;

pub struct Scopes {
    login: Uuid,
    /// The revisions of each namespace's life.
    lives: HashMap<String, RangeInclusive<i64>>,
}

impl Scopes {
    pub async fn read(store: &Store, login: Uuid) -> Result<Self, StoreError> {
        let query = sqlx::query_as("SELECT namespace, since, until FROM troupe.login_scopes WHERE login = $1");
        let rows: Vec<(String, i64, Option<i64>)> = answer(query.bind(login).fetch_all(&store.database.reads)).await?;
        let lives = rows.into_iter().map(|(name, since, until)| (name, since..=until.unwrap_or(i64::MAX)));
        Ok(Self { login, lives: lives.collect() })
    }

    fn allow(&self, event: &FeedEvent) -> bool {
        self.lives.get(event.namespace.as_str()).is_some_and(|life| life.contains(&event.revision.0))
    }

    pub async fn confine(&mut self, store: &Store, events: &mut Vec<FeedEvent>) -> Result<(), StoreError> {
        // A life can only have ended since it was read, so what it leaves out needs no second look.
        if events.iter().any(|event| self.allow(event)) {
            *self = Self::read(store, self.login).await?;
        }
        events.retain(|event| self.allow(event));
        Ok(())
    }
}
