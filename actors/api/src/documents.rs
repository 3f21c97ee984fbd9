//! Large documents that are made from the cluster's CRDs. Each is made once for each change, however many ask for it.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use troupe_model::Status;

/// Beyond this many bytes, all are dropped. Those of groups that are gone would otherwise stay for ever.
const MAX_BYTES: usize = 64 << 20;

#[derive(Default)]
pub struct Documents(Mutex<HashMap<String, Version>>);

struct Version {
    tag: String,
    text: Arc<OnceCell<Bytes>>,
}

impl Documents {
    /// The document `name` as of `tag`. `make` is run on a thread of its own.
    pub async fn get(
        &self,
        name: String,
        tag: &str,
        make: impl FnOnce() -> Vec<u8> + Send + 'static,
    ) -> Result<Bytes, Status> {
        let text = {
            let mut known = self.0.lock();
            if known.get(&name).is_none_or(|version| version.tag != tag) {
                if known.values().filter_map(|version| version.text.get()).map(Bytes::len).sum::<usize>() > MAX_BYTES {
                    known.clear();
                }
                known.insert(name.clone(), Version { tag: tag.into(), text: Arc::default() });
            }
            known[&name].text.clone()
        };
        // A task of its own finishes the document even if the client that began it hangs up.
        let made = tokio::spawn(async move {
            let make =
                async || tokio::task::spawn_blocking(make).await.map(|text| Bytes::from(text.into_boxed_slice()));
            text.get_or_try_init(make).await.cloned()
        });
        made.await.flatten().map_err(Status::internal)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_document_is_made_again_only_for_another_tag() {
        let documents = Documents::default();
        let get = |tag, text: &'static str| documents.get("v2".into(), tag, move || text.into());
        let (first, second) = tokio::join!(get("1", "a"), get("1", "b"));
        assert_eq!([first.unwrap(), second.unwrap(), get("2", "c").await.unwrap()], ["a", "a", "c"]);
    }
}
