//! The objects as they are now, page by page: where a subscriber begins, and how it mends a hole.
//!
//! Pages are read at different revisions. A subscriber that then applies the events after the first page's revision
//! ends up with the exact state, so nothing has to be kept between requests.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;
use troupe_model::store::ObjectPage;
use troupe_model::{Key, Status};

use super::events::present;
use super::logins::Outlet;
use crate::Store;
use crate::reads::{self, Audience};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Asked {
    r#continue: Option<Key>,
}

#[derive(Default, Serialize)]
struct ListingPage {
    revision: String,
    /// By the `subject` that their events have.
    objects: BTreeMap<String, Box<RawValue>>,
    /// Absent from the last page, which is empty.
    #[serde(skip_serializing_if = "Option::is_none")]
    r#continue: Option<Key>,
}

pub async fn page(store: &Store, outlet: Outlet, request: Vec<u8>) -> Vec<u8> {
    let page = read(store, outlet, &request).await.and_then(|page| serde_json::to_vec(&page).map_err(Status::internal));
    page.unwrap_or_else(|status| json!({"error": status.message}).to_string().into())
}

async fn read(store: &Store, outlet: Outlet, request: &[u8]) -> Result<ListingPage, Status> {
    let asked = if request.is_empty() { Ok(Asked::default()) } else { serde_json::from_slice(request) };
    let asked = asked.map_err(|error| Status::bad_request(format_args!("the request cannot be read: {error}")))?;
    let after = asked.r#continue.unwrap_or_default();
    let ObjectPage { objects, head } =
        reads::object_page(&store.database.inquiries, &after, Audience::Feed(outlet.confined_to())).await?;
    let mut page = ListingPage { revision: head.to_string(), ..ListingPage::default() };
    for (key, revision, body) in objects {
        page.objects.insert(key.to_string(), present(&key, revision, body)?.1);
        page.r#continue = Some(key);
    }
    Ok(page)
}
