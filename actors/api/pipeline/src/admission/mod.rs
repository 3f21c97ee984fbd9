//! Admission: the rules that depend on other objects. A plugin is a function, and one line in a chain below.

mod addresses;
mod admin_access;
mod certificates;
mod default_classes;
mod escalation;
mod limit_ranger;
mod matching;
mod namespace_lifecycle;
mod node_restriction;
mod pod_security;
mod policies;
mod priority;
mod protection;
mod resource_quota;
mod runtime_class;
mod service_account;
mod taints;
mod unsupported;
mod webhooks;

use serde_json::Value;
use troupe_model::kinds::Subresource;
use troupe_model::{Resource, Status, Typed};

pub use self::resource_quota::charge;
use crate::attempt::Attempt;
use crate::request::Request;

type Mutator = fn(&mut Attempt, &Attributes, &mut Value) -> Result<(), Status>;
type Validator = fn(&mut Attempt, &Attributes, &Value) -> Result<(), Status>;

const MUTATORS: &[Mutator] = &[
    namespace_lifecycle::require_active,
    limit_ranger::set_defaults,
    service_account::attach,
    taints::taint_new_node,
    priority::resolve,
    taints::tolerate_brief_outages,
    default_classes::assign,
    protection::add_finalizer,
    runtime_class::apply,
];

const VALIDATORS: &[Validator] = &[
    node_restriction::confine,
    escalation::forbid,
    limit_ranger::enforce,
    service_account::check_mirror_pod,
    service_account::check_secrets,
    pod_security::enforce,
    priority::keep_one_default,
    priority::keep_system_classes,
    protection::check_resize,
    protection::keep_public_keys,
    admin_access::require_label,
    certificates::check,
    addresses::check_external_ips,
    addresses::check_hosts,
    policies::require_readable_params,
    unsupported::warn,
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AdmissionVerb {
    Create,
    Update,
    Delete,
    Connect,
}

/// What is being admitted. The object goes beside it, and is `null` for a deletion.
pub struct Attributes<'a> {
    pub verb: AdmissionVerb,
    /// Where the object is stored.
    pub resource: &'a Resource,
    pub subresource: Option<Subresource>,
    pub old: Option<&'a Value>,
}

impl<'a> Attributes<'a> {
    pub fn new(request: &'a Request, verb: AdmissionVerb, old: Option<&'a Value>) -> Self {
        Self { verb, resource: &request.served.stored_as, subresource: request.subresource, old }
    }

    fn creates<K: Typed>(&self) -> bool {
        self.verb == AdmissionVerb::Create && self.writes::<K>()
    }

    /// Whether it creates or updates an object of this kind, and not a subresource of one.
    fn writes<K: Typed>(&self) -> bool {
        self.resource.is::<K>() && self.is_write()
    }

    fn is_write(&self) -> bool {
        matches!(self.verb, AdmissionVerb::Create | AdmissionVerb::Update) && self.subresource.is_none()
    }
}

/// Runs all of admission on something that is not itself stored, such as a Binding.
pub async fn admit(
    attempt: &mut Attempt<'_>,
    verb: AdmissionVerb,
    old: Option<&Value>,
    body: &mut Value,
) -> Result<(), Status> {
    let change = Attributes::new(attempt.request, verb, old);
    mutate(attempt, &change, body).await?;
    validate(attempt, &change, body).await
}

/// Runs the mutating plugins and then the mutating webhooks, and all again if a webhook changed the object.
pub async fn mutate(attempt: &mut Attempt<'_>, change: &Attributes<'_>, object: &mut Value) -> Result<(), Status> {
    let built_in = |attempt: &mut Attempt, object: &mut Value| {
        MUTATORS.iter().try_for_each(|plugin| plugin(attempt, change, object))
    };
    built_in(attempt, object)?;
    let mut round = webhooks::Round::default();
    if round.mutate(attempt, change, object).await? {
        built_in(attempt, object)?;
        round.mutate(attempt, change, object).await?;
    }
    Ok(())
}

/// Runs the validating plugins, policies and webhooks. Quota comes last, so that only what is admitted is charged.
pub async fn validate(attempt: &mut Attempt<'_>, change: &Attributes<'_>, object: &Value) -> Result<(), Status> {
    VALIDATORS.iter().try_for_each(|plugin| plugin(attempt, change, object))?;
    policies::validate(attempt, change, object).await?;
    webhooks::validate(attempt, change, object).await?;
    charge(attempt, change, object)
}

/// Refuses with all of `faults`, if there are any.
fn forbid_all(attempt: &Attempt, faults: &[String]) -> Result<(), Status> {
    match faults {
        [] => Ok(()),
        [only] => Err(attempt.forbid(only)),
        several => Err(attempt.forbid(format_args!("[{}]", several.join(", ")))),
    }
}
