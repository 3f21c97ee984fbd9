//! The real world, as far as a fork may reach it.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use futures::FutureExt;
use futures::future::{self, BoxFuture};
use k8s_openapi::api::admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;
use troupe_model::kinds::CRDS;
use troupe_model::token::TokenClaims;
use troupe_model::{Json, Snapshot, Timestamp, Typed, User};
use troupe_pipeline::{Env, EnvError, WebhookCall};
use troupe_simulation::fork::ForkEnv;

pub struct DryRunEnv {
    real: Arc<dyn Env + Send>,
    original: Snapshot,
    now: Timestamp,
    deadline: Instant,
    abandoned: CancellationToken,
    /// The `clientConfig` of each admission webhook in the original.
    known_webhooks: OnceLock<Vec<Value>>,
    /// Where those are that only the fork has, and that would have been called.
    pub uncalled_webhooks: Mutex<BTreeSet<String>>,
}

impl DryRunEnv {
    pub fn new(real: Arc<dyn Env + Send>, original: Snapshot, deadline: Instant, abandoned: CancellationToken) -> Self {
        let now = real.now();
        let (known_webhooks, uncalled_webhooks) = Default::default();
        Self { real, original, now, deadline, abandoned, known_webhooks, uncalled_webhooks }
    }

    /// The original's own `clientConfig` for that place. A chart's new caBundle is for a server that does not run yet.
    fn as_configured(&self, call: &WebhookCall) -> Option<Value> {
        let is_same_place = |config: &Value| address(config) == address(call.client_config);
        if !is_admission(call) {
            let crds = self.original.list(&CRDS, None);
            return crds.map(|crd| crd.field(&["spec", "conversion", "webhook", "clientConfig"])).find(is_same_place);
        }
        self.admission_configs().iter().find(|config| is_same_place(config)).cloned()
    }

    fn admission_configs(&self) -> &[Value] {
        self.known_webhooks.get_or_init(|| {
            let resources = [MutatingWebhookConfiguration::RESOURCE, ValidatingWebhookConfiguration::RESOURCE];
            let lists = resources.iter().flat_map(|it| self.original.list(it, None)).map(|it| it.field(&["webhooks"]));
            lists.flat_map(|list| Vec::from_iter(list.items().iter().map(|it| it["clientConfig"].clone()))).collect()
        })
    }
}

fn is_admission(call: &WebhookCall) -> bool {
    call.review.1 == "AdmissionReview"
}

fn address(client_config: &Value) -> String {
    let service = &client_config["service"];
    let [namespace, name, path] = ["namespace", "name", "path"].map(|field| service[field].text());
    client_config["url"]
        .as_str()
        .map_or_else(|| format!("{name}.{namespace}.svc:{}{path}", service["port"]), Into::into)
}

impl ForkEnv for DryRunEnv {
    fn set_time(&mut self, now: Timestamp) {
        self.now = now;
    }

    fn is_overdue(&self) -> bool {
        self.abandoned.is_cancelled() || Instant::now() >= self.deadline
    }
}

impl Env for DryRunEnv {
    fn now(&self) -> Timestamp {
        self.now
    }

    fn entropy(&self) -> u128 {
        self.real.entropy()
    }

    fn seal(&self, value: Vec<u8>, context: &str) -> Result<String, EnvError> {
        self.real.seal(value, context)
    }

    fn unseal<'a>(&'a self, sealed: &'a str, context: &'a str) -> BoxFuture<'a, Result<Vec<u8>, EnvError>> {
        self.real.unseal(sealed, context)
    }

    fn is_superseded(&self, _: &str) -> bool {
        false
    }

    /// Webhooks are shown the Secrets that hold tokens.
    fn sign_token(&self, _: &TokenClaims) -> Result<String, EnvError> {
        Ok("dry-run".into())
    }

    fn read_token(&self, _: &str) -> Option<Arc<TokenClaims>> {
        None
    }

    fn oidc_user<'a>(&'a self, _: &'a str) -> BoxFuture<'a, Option<Result<User, EnvError>>> {
        future::ready(None).boxed()
    }

    /// A plan leaves no trace, so it must not be a way to send objects to a place of the caller's choosing.
    fn call_webhook<'a>(&'a self, call: WebhookCall<'a>, mut request: Value) -> BoxFuture<'a, Result<Value, EnvError>> {
        async move {
            let Some(client_config) = self.as_configured(&call) else {
                self.uncalled_webhooks.lock().insert(address(call.client_config));
                return is_admission(&call).then(|| json!({"allowed": true})).ok_or("it does not run yet".into());
            };
            if is_admission(&call) {
                request.set("dryRun", true);
                request.slot("options").set("dryRun", ["All"]);
            }
            let call = WebhookCall { client_config: &client_config, ..call };
            timeout_at(self.deadline, self.real.call_webhook(call, request)).await?
        }
        .boxed()
    }
}
