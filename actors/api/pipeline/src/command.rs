//! An actor's command, as a request like any user's.

use std::sync::Arc;

use serde_json::Value;
use troupe_model::command::Command;
use troupe_model::kinds::{CRDS, Subresource};
use troupe_model::{Action, Json, Snapshot, Status, User, Verb};

use crate::auth::Access;
use crate::env::Env;
use crate::pipeline::Pipeline;
use crate::registry::Served;
use crate::request::{DeleteOptions, FieldValidation, Operation, Options, PatchKind, Preconditions, Request};
use crate::verbs::scale;

pub enum Translated {
    Write(Box<Request>),
    /// See [`Served::read`].
    Read(Box<Action>),
}

/// The verb that roles know a command by.
pub fn role_verb(verb: &Verb) -> &'static str {
    match verb {
        Verb::Get => "get",
        Verb::Create(_) => "create",
        Verb::Replace(_) => "update",
        Verb::MergePatch(_) | Verb::StrategicPatch(_) => "patch",
        Verb::Delete { .. } => "delete",
    }
}

impl Pipeline {
    /// What serves a command, if its author may send it.
    pub fn authorize_command(&self, cluster: &Snapshot, command: &Command) -> Result<Arc<Served>, Status> {
        let Action { target: key, subresource, .. } = &command.action;
        let verb = role_verb(&command.action.verb);
        let subresource_name = subresource.map_or("", Subresource::name);
        let user = User::actor(&command.origin.author);
        self.authorizer(cluster).require(&user, Access::to(verb, key, subresource_name))?;
        let served = self.registry.find(cluster, &key.resource, None)?;
        let verbs = match subresource {
            None => served.kind.verbs,
            Some(found) if served.kind.has(*found) => found.verbs(),
            Some(_) => &[],
        };
        if !verbs.contains(&verb) || served.kind.namespaced == key.namespace.is_empty() {
            return Err(Status::method_not_allowed(format_args!("cannot {verb} {key} {subresource_name}")));
        }
        Ok(served)
    }
}

fn assumptions(action: &Action) -> Preconditions {
    Preconditions {
        uid: action.uid.as_deref().map(String::from),
        revision: action.revision.map(|revision| revision.to_string()),
    }
}

impl Served {
    /// Translates a command that [`Pipeline::authorize_command`] has led here.
    pub fn translate(self: &Arc<Self>, Command { origin, action }: Command) -> Translated {
        let assumed = assumptions(&action);
        let completed = |mut body: Value| {
            let own_type = (&*self.kind.api_version, &*self.kind.name);
            let (api_version, kind) = action.subresource.and_then(Subresource::body).unwrap_or(own_type);
            body.set_default("apiVersion", api_version);
            body.set_default("kind", kind);
            body.slot("metadata").set_default("name", action.target.name.as_str());
            body
        };
        let operation = match action.verb {
            Verb::Get => return Translated::Read(action.into()),
            Verb::Create(body) => Operation::Create(completed(body)),
            Verb::Replace(body) => Operation::Update(completed(body)),
            Verb::MergePatch(patch) => Operation::Patch(PatchKind::Merge, patch),
            Verb::StrategicPatch(patch) => Operation::Patch(PatchKind::Strategic, patch),
            Verb::Delete { grace_seconds, propagation } => {
                Operation::Delete(DeleteOptions { grace_seconds, propagation, ..DeleteOptions::default() })
            }
        };
        let user = Arc::new(User::actor(&origin.author));
        // Tools are told by these names whose fields to ignore.
        let manager = match user.node() {
            Some(_) => "kubelet",
            None if self.stored_as == CRDS && action.subresource == Some(Subresource::Status) => "kube-apiserver",
            None => origin.author.rsplit(':').next().unwrap_or_default(),
        };
        // An actor of a later release may send fields that this one does not know.
        let options = Options { manager: manager.into(), validation: FieldValidation::Ignore, ..Options::default() };
        let Action { target: key, subresource, .. } = action;
        Translated::Write(
            Request { user, origin, served: self.clone(), key, subresource, operation, options, assumed }.into(),
        )
    }

    /// The answer to a [`Verb::Get`].
    pub async fn read(&self, env: &dyn Env, cluster: &Snapshot, action: &Action) -> Result<Value, Status> {
        let stored = self.find(cluster, &action.target)?;
        assumptions(action).check(&action.target, &stored)?;
        let object = self.load(env, &stored).await?;
        Ok(if action.subresource == Some(Subresource::Scale) { scale::view(self, &object) } else { object })
    }
}
