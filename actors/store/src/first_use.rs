//! Keeps a task asleep, at no cost, until what it looks after is first used.

use std::sync::Arc;

use tokio::sync::Notify;
use troupe_model::request::Request;
use troupe_model::store::StoreError;

use crate::Store;
use crate::database::answer;

/// Returns once the query `is_used` gives true. Whichever store makes it so tells the notification `H`, on every use.
pub async fn wait<H: Request<Reply = ()>>(store: &Store, is_used: &'static str) -> Result<(), StoreError> {
    let notified = Arc::new(Notify::new());
    let notification = notified.clone();
    let listen = store.runtime.bus.heed(move |_: H| notification.notify_one());
    let check = async {
        while !answer(sqlx::query_scalar::<_, bool>(is_used).fetch_one(&store.database.reads)).await? {
            notified.notified().await;
        }
        Ok(())
    };
    tokio::select! {
        biased;
        Err(error) = listen => Err(error.into()),
        used = check => used,
    }
}
