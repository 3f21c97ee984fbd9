//! Fills in each Secret of the type `kubernetes.io/service-account-token` with a token that lasts as long as it does.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Secret, ServiceAccount};
use serde_json::json;
use troupe_bus::Client;
use troupe_bus::shell::{self, Reconciler, Turn};
use troupe_model::{Action, Event, Json, Key, Object, Resource, Snapshot, Status, Timestamp};

use crate::api::Api;
use crate::keys::tokens::Bound;
use crate::pipeline::token::{claims, reference};

const TYPE: &str = "kubernetes.io/service-account-token";
const ACCOUNT_NAME: &str = "kubernetes.io/service-account.name";
/// Set with the token, which is sealed and so cannot be seen here.
const ACCOUNT_UID: &str = "kubernetes.io/service-account.uid";

pub fn start(api: &Arc<Api>) {
    api.stage.supervisor.spawn("api/account-secrets", api.clone(), |api| async move {
        let term = |fence| {
            let issuer = Issuer { client: Client::new(&api.stage, "tokens-controller", Some(fence)), api: api.clone() };
            shell::run(&api.stage.cache, Arc::new(issuer), futures::stream::empty())
        };
        Err::<(), _>(api.stage.leases.hold("account-secrets", term).await)
    });
}

struct Issuer {
    api: Arc<Api>,
    client: Client,
}

fn asks_for_token(secret: &Object) -> bool {
    secret.field(&["type"]) == TYPE
}

impl Reconciler for Issuer {
    type Key = Key;
    type Error = Status;

    fn watches(&self, resource: &Resource) -> bool {
        resource.is::<Secret>() || resource.is::<ServiceAccount>()
    }

    fn wakes(&self, event: &Event, cluster: &Snapshot) -> Vec<Key> {
        let secrets: Vec<_> = match event.key.is::<Secret>() {
            true => event.after.iter().collect(),
            false => cluster.all::<Secret>(Some(&event.key.namespace)).collect(),
        };
        secrets.into_iter().filter(|secret| asks_for_token(secret)).map(|secret| secret.key.clone()).collect()
    }

    async fn reconcile(&self, turn: Turn<Key>) -> Result<Option<Duration>, Status> {
        let Some(secret) = turn.cluster.get(&turn.key).filter(|secret| asks_for_token(secret)) else { return Ok(None) };
        let (namespace, annotations) = (&turn.key.namespace, secret.field(&["metadata", "annotations"]));
        let account = turn.cluster.find::<ServiceAccount>(namespace, annotations[ACCOUNT_NAME].text());
        let Some(account) = account.filter(|account| annotations[ACCOUNT_UID] != *account.meta.uid) else {
            return Ok(None);
        };
        let bound = Bound {
            namespace: namespace.to_string(),
            serviceaccount: reference(account),
            secret: Some(reference(secret)),
            ..Bound::default()
        };
        let claims = claims(&self.api, bound, vec![self.api.issuer()], Timestamp::now(), Timestamp::MAX);
        let token = self.api.keys.tokens.sign(&claims).map_err(Status::internal)?;
        let patch = json!({
            "metadata": {"annotations": {ACCOUNT_UID: account.meta.uid}},
            "stringData": {"token": token, "namespace": namespace, "ca.crt": self.api.keys.authority.pem()},
        });
        self.client.send(Action::patch(secret, patch), turn.cause).await.map(|_| None)
    }
}
