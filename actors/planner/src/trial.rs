//! Makes a proposal's writes on a fork, as the user, and lets the fork settle.
//!
//! A right that the user lacks, or a name that means nothing, is an error. Any other refusal is a problem of the plan.

use std::sync::Arc;

use futures::executor::block_on;
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};
use troupe_model::command::Propagation;
use troupe_model::kinds::{Subresource, group_of};
use troupe_model::plan::{Proposal, Reference};
use troupe_model::{Json, Key, Object, Status, User};
use troupe_pipeline::auth::Access;
use troupe_pipeline::registry::Served;
use troupe_pipeline::{DeleteOptions, Operation, Options, PatchKind, Request};
use troupe_simulation::fork::{Exhausted, Fork};

use crate::drain::Drain;
use crate::env::DryRunEnv;
use crate::outcome::Outcome;
use crate::{apply, manifests};

/// What ends a trial early.
enum Stop {
    Failed(Status),
    Exhausted(Exhausted),
}

impl From<Status> for Stop {
    fn from(status: Status) -> Self {
        Self::Failed(status)
    }
}

impl From<Exhausted> for Stop {
    fn from(exhausted: Exhausted) -> Self {
        Self::Exhausted(exhausted)
    }
}

pub fn run(fork: Fork<DryRunEnv>, user: Arc<User>, proposal: Proposal) -> Result<Outcome, Status> {
    let objects = manifests::objects(&proposal.manifests)?;
    if objects.is_empty() && [&proposal.delete, &proposal.drain, &proposal.lose].iter().all(|it| it.is_empty()) {
        return Err(Status::bad_request("there is nothing to plan: give a manifest, a deletion, or a node"));
    }
    let mut trial = Trial { outcome: Outcome::new(fork, user), proposal: &proposal };
    match trial.carry_out(objects) {
        Ok(()) => {}
        Err(Stop::Failed(status)) => return Err(status),
        Err(Stop::Exhausted(exhausted)) => trial.outcome.exhausted = Some(exhausted),
    }
    Ok(trial.outcome)
}

struct Trial<'a> {
    outcome: Outcome,
    proposal: &'a Proposal,
}

impl Trial<'_> {
    fn carry_out(&mut self, objects: Vec<Value>) -> Result<(), Stop> {
        // Pods that the scheduler was about to place are not the proposal's doing.
        self.outcome.fork.run()?;
        self.outcome.before = self.outcome.fork.cluster().clone();
        objects.into_iter().try_for_each(|object| self.apply(object))?;
        self.proposal.delete.iter().try_for_each(|name| self.delete(name))?;
        self.proposal.lose.iter().try_for_each(|node| self.lose(node))?;
        let mut drain = Drain::default();
        self.proposal.drain.iter().try_for_each(|node| self.cordon(node, &mut drain))?;
        loop {
            self.outcome.fork.run()?;
            if !drain.evict(&mut self.outcome)? && !self.outcome.fork.wait() {
                break;
            }
        }
        self.outcome.blocked = drain.into_blocked();
        self.outcome.fork.record_warnings();
        Ok(())
    }

    fn require(&self, verb: &str, key: &Key, subresource: &str) -> Result<(), Status> {
        let Outcome { fork, user, .. } = &self.outcome;
        fork.pipeline().authorizer(fork.cluster()).require(user, Access::to(verb, key, subresource))
    }

    /// What is refused gets another try once the controllers have seen to what came before it, such as its CRD.
    fn apply(&mut self, mut object: Value) -> Result<(), Stop> {
        let mut outcome = self.try_to_apply(&mut object)?;
        let revision = self.outcome.fork.cluster().revision();
        if outcome.is_err() {
            self.outcome.fork.run()?;
        }
        if self.outcome.fork.cluster().revision() > revision {
            outcome = self.try_to_apply(&mut object)?;
        }
        self.outcome.refusals.extend(outcome.err().map(|status| (manifests::reference(&object), status)));
        Ok(self.outcome.fork.check_limits()?)
    }

    fn try_to_apply(&mut self, object: &mut Value) -> Result<Result<(), Status>, Status> {
        let fork = &self.outcome.fork;
        let Reference { kind, api_version, name, .. } = manifests::reference(object);
        let version = api_version.rsplit('/').next();
        let served = fork.pipeline().registry.of_kind(fork.cluster(), group_of(&api_version), &kind, version);
        let Some(served) = served.filter(|served| served.kind.is_stored()) else {
            return Ok(Err(Status::bad_request(format_args!(
                "no matches for kind {kind:?} in version {api_version:?}"
            ))));
        };
        let key = served.kind.resource.key(&self.place(&served, object)?, &name);
        if name.is_empty() {
            return Ok(Err(Status::bad_request("it has no name, and cannot be applied")));
        }
        let stored = served.find(fork.cluster(), &key).ok();
        let is_new = stored.is_none() && !self.proposal.server_side;
        let target = key.resource.key(&key.namespace, if is_new { "" } else { &name });
        self.require("get", &key, "")?;
        self.require(if is_new { "create" } else { "patch" }, &target, "")?;
        let live = match self.live(&served, stored) {
            Ok(live) => live,
            Err(status) => return Ok(Err(status)),
        };
        let operation = apply::operation(self.proposal, &served, object.clone(), &live);
        self.outcome.proposed.insert(served.stored_as.key(&key.namespace, &name));
        let deprecation = served.deprecation();
        let request = Request::new(self.outcome.user.clone(), served, target, operation);
        self.outcome.warnings.extend(deprecation);
        Ok(self.outcome.write(&Request { options: apply::options(self.proposal), ..request }))
    }

    /// Writes the object's namespace into it, and gives that.
    fn place(&self, served: &Served, object: &mut Value) -> Result<String, Status> {
        let Proposal { namespace: usual, enforce_namespace, .. } = self.proposal;
        let Reference { kind, namespace, name, .. } = manifests::reference(object);
        let namespace = match namespace {
            _ if !served.kind.namespaced => String::new(),
            own if own.is_empty() && usual.is_empty() => "default".into(),
            own if own.is_empty() => usual.clone(),
            own if *enforce_namespace && own != *usual => {
                let cause = format_args!("{kind} {name} is for the namespace {own:?}, which is not {usual:?}");
                return Err(Status::bad_request(cause));
            }
            own => own,
        };
        object.slot("metadata").set("namespace", Some(namespace.as_str()).filter(|it| !it.is_empty()));
        Ok(namespace)
    }

    fn live(&self, served: &Served, stored: Option<Arc<Object>>) -> Result<Value, Status> {
        let Some(stored) = stored else { return Ok(Value::Null) };
        let mut live = block_on(served.load(self.outcome.fork.env(), &stored))?;
        served.to_requested(&mut live).map(|()| live)
    }

    /// The object of this kind and name, on which the user may `verb`.
    fn find(&self, verb: &str, kind: &str, name: &str) -> Result<(Arc<Served>, Key), Status> {
        let fork = &self.outcome.fork;
        let served = troupe_history::resolve(fork.pipeline(), fork.cluster(), kind);
        let served = served.ok_or_else(|| troupe_history::unknown_kind(kind))?;
        let key = served.kind.resource.key(if served.kind.namespaced { &self.proposal.namespace } else { "" }, name);
        self.require(verb, &key, "")?;
        served.find(fork.cluster(), &key)?;
        Ok((served, key))
    }

    /// Says whether the write was admitted.
    fn change(&mut self, verb: &str, kind: &str, name: &str, operation: Operation) -> Result<bool, Stop> {
        let (served, key) = self.find(verb, kind, name)?;
        let object = served.find(self.outcome.fork.cluster(), &key)?;
        let request = Request::new(self.outcome.user.clone(), served, key, operation);
        let options = Options { manager: "kubectl".into(), ..Options::default() };
        let refusal = self.outcome.write(&Request { options, ..request }).err();
        let is_admitted = refusal.is_none();
        self.outcome.proposed.insert(object.key.clone());
        self.outcome.refusals.extend(refusal.map(|status| (Reference::to(&object), status)));
        self.outcome.fork.check_limits()?;
        Ok(is_admitted)
    }

    fn delete(&mut self, object: &str) -> Result<(), Stop> {
        let unnamed = || Status::bad_request(format_args!("{object:?} must be KIND/NAME, such as deployment/web"));
        let (kind, name) = object.split_once('/').ok_or_else(unnamed)?;
        let options = DeleteOptions { propagation: Some(Propagation::Background), ..DeleteOptions::default() };
        self.change("delete", kind, name, Operation::Delete(options)).map(drop)
    }

    fn lose(&mut self, node: &str) -> Result<(), Stop> {
        let (_, key) = self.find("patch", "nodes", node_name(node))?;
        self.outcome.fork.lose(&key.name);
        self.outcome.lost.insert(key);
        Ok(self.outcome.fork.check_limits()?)
    }

    fn cordon(&mut self, node: &str, drain: &mut Drain) -> Result<(), Stop> {
        let node = node_name(node);
        let cordon = Operation::Patch(PatchKind::Merge, json!({"spec": {"unschedulable": true}}));
        if self.change("patch", "nodes", node, cordon)? {
            self.require("list", &Key::of::<Pod>("", ""), "")?;
            for pod in drain.add(&self.outcome.fork, node) {
                self.require("create", &pod, Subresource::Eviction.name())?;
            }
        }
        Ok(())
    }
}

/// kubectl takes `node/NAME` too.
fn node_name(text: &str) -> &str {
    text.rsplit('/').next().unwrap_or(text)
}
