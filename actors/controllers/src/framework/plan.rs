//! What a controller has decided. Making a plan changes nothing.

use std::any::Any;
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::Value;
use smol_str::SmolStr;
use troupe_model::aggregation::ListAggregated;
use troupe_model::command::Propagation;
use troupe_model::pki::{SignCsr, Signed};
use troupe_model::usage::{ReadMetric, ReadUsage};
use troupe_model::{Action, Event, Object, Status, Verb};

use super::{Aggregated, Context, Memory, MetricResult, UsageResult};

/// The most objects that one plan deletes. Their deletion wakes the key again for the rest.
pub const MAX_DELETIONS: usize = 2000;

#[derive(Debug, Default)]
pub struct Plan {
    /// The steps of one stage run side by side, and only after all earlier stages have succeeded.
    pub stages: Vec<Vec<Step>>,
    /// Written last. If there are steps, it is taken from a second plan, made after them.
    pub status: Option<Action>,
    /// Told once the status is written.
    pub announcements: Vec<Event>,
    /// Told at once.
    pub events: Vec<Event>,
    pub wake_at: Option<Timestamp>,
    pub needs_confirming: bool,
    /// A plan that has one is not carried out, but made again with the answer.
    pub question: Option<Question>,
    pub memory: Option<Memory>,
    answers_used: usize,
    listings_used: usize,
}

#[derive(Debug)]
pub enum Question {
    Command(Box<Action>),
    Usage(ReadUsage),
    Metric(ReadMetric),
    Aggregated(ListAggregated),
    Certificate(SignCsr),
}

impl Plan {
    pub fn act(&mut self, action: Action) -> &mut Step {
        if self.stages.is_empty() {
            self.then();
        }
        let last = self.stages.len() - 1;
        self.stages[last].push_mut(Step { action, success: None, failure: None })
    }

    pub fn act_if(&mut self, action: Option<Action>) {
        if let Some(action) = action {
            self.act(action);
        }
    }

    /// Deletes `object`, whatever else has happened to it, and leaves its dependents to the garbage collector.
    pub fn delete(&mut self, object: &Object) -> &mut Step {
        let verb = Verb::Delete { grace_seconds: None, propagation: Some(Propagation::Background) };
        self.act(Action::on(object, verb).at_any_revision())
    }

    /// Makes what follows wait for what came before.
    pub fn then(&mut self) -> &mut Self {
        self.stages.push(Vec::new());
        self
    }

    pub fn has_steps(&self) -> bool {
        self.stages.iter().any(|steps| !steps.is_empty())
    }

    pub fn notify(&mut self, event: Event) {
        self.events.push(event);
    }

    pub fn announce(&mut self, event: Event) {
        self.announcements.push(event);
    }

    /// The answer to a request that stores nothing. On `None`, return: the plan is made again when it has come.
    pub fn ask<'a>(&mut self, question: Action, context: &Context<'a>) -> Option<&'a Value> {
        let answer = context.learned.answers.get(self.answers_used);
        self.answers_used += 1;
        self.question = answer.is_none().then(|| Question::Command(Box::new(question)));
        answer
    }

    /// What the pods of `namespace` use. On `None`, return, as for [`Self::ask`].
    pub fn usage<'a>(&mut self, namespace: &str, context: &Context<'a>) -> Option<&'a UsageResult> {
        let usage = context.learned.usage.as_ref();
        self.question = usage.is_none().then(|| Question::Usage(ReadUsage { namespace: namespace.into() }));
        usage
    }

    /// A custom or external metric. On `None`, return, as for [`Self::ask`].
    pub fn metric<'a>(&mut self, request: ReadMetric, context: &Context<'a>) -> Option<&'a MetricResult> {
        let values = context.learned.metrics.iter().find(|(asked, _)| *asked == request).map(|(_, values)| values);
        self.question = values.is_none().then_some(Question::Metric(request));
        values
    }

    /// The cluster with the aggregated objects of `namespace`, or all if that is empty. Each call of one plan gets a
    /// later listing than the one before. On `None`, return, as for [`Self::ask`].
    pub fn aggregated<'a>(&mut self, namespace: &str, context: &Context<'a>) -> Option<&'a Aggregated> {
        let listed = context.learned.aggregated.get(self.listings_used);
        self.listings_used += 1;
        self.question = listed.is_none().then(|| Question::Aggregated(ListAggregated { namespace: namespace.into() }));
        listed
    }

    /// The certificate for the `spec` of a CertificateSigningRequest. On `None`, return, as for [`Self::ask`].
    pub fn certificate<'a>(&mut self, spec: Value, context: &Context<'a>) -> Option<&'a Signed> {
        let signed = context.learned.certificate.as_ref();
        self.question = signed.is_none().then_some(Question::Certificate(SignCsr { spec }));
        signed
    }

    /// Hands `memory` to the key's next reconcile, if the steps succeed. It does not survive the lease: see [`Context::recall`].
    pub fn remember(&mut self, memory: impl Any + Send + Sync) {
        self.memory = Some(Arc::new(memory));
    }

    /// Asks for another reconcile at `moment` at the latest, even if nothing changes.
    pub fn wake_at(&mut self, moment: Timestamp) {
        self.wake_at = Some(self.wake_at.map_or(moment, |earlier| earlier.min(moment)));
    }

    /// Whether `moment` has come. If it has not, the key is woken when it does.
    pub fn has_come(&mut self, moment: Timestamp, now: Timestamp) -> bool {
        if moment > now {
            self.wake_at(moment);
        }
        moment <= now
    }

    /// For a decision that rests on something being absent: it is made again after a consistent read.
    pub fn confirm(&mut self) -> &mut Self {
        self.needs_confirming = true;
        self
    }
}

/// An action, and what users are told about how it went.
#[derive(Debug)]
pub struct Step {
    pub action: Action,
    pub success: Option<Event>,
    /// The API's answer is appended to its message.
    pub failure: Option<Event>,
}

impl Step {
    pub fn creates(&self) -> bool {
        matches!(self.action.verb, Verb::Create(_))
    }

    pub fn on_success(&mut self, about: &Object, reason: &str, message: impl Into<String>) -> &mut Self {
        self.success = Some(Event::normal(about, reason, message));
        self
    }

    pub fn on_failure(&mut self, about: &Object, reason: &str, message: impl Into<String>) -> &mut Self {
        self.failure = Some(Event::warning(about, reason, message));
        self
    }
}

/// A step that failed.
#[derive(Clone, Debug)]
pub struct Refusal {
    /// The reason given to [`Step::on_failure`], if any.
    pub reason: SmolStr,
    pub status: Status,
    pub creates: bool,
    /// Whether the key's last reconcile failed too, so that this plan was made after a consistent read.
    pub is_retry: bool,
}

impl Refusal {
    pub fn new(reason: &str, status: Status) -> Self {
        Self { reason: reason.into(), status, creates: false, is_retry: false }
    }

    /// A lost race, an outage and a namespace on its way out are nothing that a user could mend.
    pub fn is_worth_telling(&self) -> bool {
        match self.status.code {
            409 => self.is_retry && self.status.reason == "AlreadyExists",
            404 | 429 | 503 => false,
            _ => !self.status.has_cause("NamespaceTerminating"),
        }
    }

    /// Creates in one plan are alike, so what stops one stops all. Other steps fail alone, unless the API is ailing.
    pub fn dooms_the_rest(&self) -> bool {
        self.creates || matches!(self.status.code, 429 | 503)
    }
}
