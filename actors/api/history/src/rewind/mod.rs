//! Puts an object, or all that is in a namespace, back as it was, with the user's own writes.
//!
//! A rewind is worked out anew for each request, from the history and the present. So nothing is remembered between
//! showing it and making it, and one that was cut off is finished by asking again.

mod moment;
mod past;
mod plan;
mod step;
mod writes;

use std::hash::{DefaultHasher, Hash, Hasher};

use troupe_model::rewind::{Moment, Rewind};
use troupe_model::{Revision, Snapshot, Status};
use troupe_pipeline::{Reply, Request};

pub(crate) use self::past::keeper;
use self::plan::Plan;
use crate::inquiry::Inquiry;

/// The reason of a refusal that should pass by itself in a moment.
pub const STILL_DELETING: &str = "StillDeleting";

/// The API's own way of writing.
pub trait Writer: Sync {
    /// Shows every write that has been answered.
    fn snapshot(&self) -> impl Future<Output = Result<Snapshot, Status>> + Send;
    /// The request has been authorized.
    fn write(&self, request: &Request) -> impl Future<Output = Result<Reply, Status>> + Send;
}

/// What a rewind would do. Without a `moment`, it goes to just before the last change that was asked for.
pub async fn preview(inquiry: &Inquiry<'_>, moment: Option<Moment>) -> Result<Rewind, Status> {
    Ok(report(&rehearsed(inquiry, moment).await?))
}

/// Makes the changes that were shown with this `fingerprint`, or none.
pub async fn carry_out(
    inquiry: &Inquiry<'_>,
    writer: &impl Writer,
    revision: Revision,
    fingerprint: &str,
) -> Result<Rewind, Status> {
    let plan = rehearsed(inquiry, Some(Moment::Revision(revision))).await?;
    let report = report(&plan);
    if report.fingerprint != fingerprint {
        return Err(Status::conflict(&inquiry.key, "it has changed since it was shown, so nothing was written"));
    }
    Ok(Rewind { undo: writes::make(inquiry, writer, &plan).await?, ..report })
}

async fn rehearsed(inquiry: &Inquiry<'_>, moment: Option<Moment>) -> Result<Plan, Status> {
    let mut plan = Plan::make(inquiry, moment::resolve(inquiry, moment).await?).await?;
    writes::rehearse(inquiry, &mut plan).await?;
    Ok(plan)
}

fn report(Plan { revision, steps, notes }: &Plan) -> Rewind {
    let mut hasher = DefaultHasher::new();
    for step in steps {
        (&step.key, step.verb(), step.asked_now(), step.asked_then()).hash(&mut hasher);
    }
    Rewind {
        revision: *revision,
        changes: steps.iter().map(step::Step::report).collect(),
        notes: notes.clone(),
        fingerprint: format!("{:x}", hasher.finish()),
        undo: None,
    }
}
