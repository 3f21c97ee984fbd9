//! Puts on record what changes no object, and so would be missing from the history.

use troupe_bus::Bus;
use troupe_model::history::{AccessRecord, RecordAccess};
use troupe_model::{Key, Status, Timestamp, User};
use troupe_pipeline::auth::POD_NAME;

/// Of a name or a detail. The rest is left out.
const MAX_BYTES: usize = 1024;

/// Nodes and pods read Secrets all day. Any other credential may be in a person's hands.
pub fn may_be_a_person(user: &User) -> bool {
    user.impersonator.is_some() || (user.node().is_none() && !user.extra.contains_key(POD_NAME))
}

/// Returns once the record is durable.
pub async fn record(bus: &Bus, user: &User, verb: &str, key: Key, detail: String) -> Result<(), Status> {
    // Postgres's text cannot hold a NUL.
    let storable = |text: &str| text[..text.floor_char_boundary(MAX_BYTES)].replace('\0', "\u{fffd}");
    let access = AccessRecord {
        time: Timestamp::now(),
        author: storable(&user.name),
        impersonator: user.impersonator.as_deref().map(storable),
        verb: verb.into(),
        detail: storable(&detail),
        ..AccessRecord::default()
    };
    let key = key.resource.key(&storable(&key.namespace), &storable(&key.name));
    Ok(bus.ask(RecordAccess { key, access }).await?)
}
