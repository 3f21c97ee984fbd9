//! The configured admission webhooks, parsed once for each change.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;
use troupe_model::{Json, Resource, Revision, Snapshot};
use troupe_schema::cel;

pub struct Webhook {
    pub settings: Value,
    pub conditions: Vec<Result<cel::MatchCondition, String>>,
}

/// The webhooks of one type of configuration, in order, as of a revision.
#[derive(Default)]
pub struct Parsed(Mutex<(Revision, Arc<[Webhook]>)>);

impl Parsed {
    pub fn get(&self, cluster: &Snapshot, resource: &Resource) -> Arc<[Webhook]> {
        let mut parsed = self.0.lock();
        if parsed.0 < cluster.changed_at(resource) {
            let all = cluster
                .list(resource, None)
                .flat_map(|configuration| configuration.field(&["webhooks"]).items().to_vec());
            let webhooks = all.map(|settings| {
                let expressions =
                    settings["matchConditions"].items().iter().map(|condition| condition["expression"].text());
                Webhook { conditions: expressions.map(cel::MatchCondition::compile).collect(), settings }
            });
            *parsed = (cluster.changed_at(resource), webhooks.collect());
        }
        parsed.1.clone()
    }
}

#[derive(Default)]
pub struct Configurations {
    pub mutating: Parsed,
    pub validating: Parsed,
}
