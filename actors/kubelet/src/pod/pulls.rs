//! Getting a container's image: the pull policies, and back-off after a pull that failed.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use troupe_model::{Key, Notice};

use super::WorkerContext;
use super::worker::Pass;
use crate::containerd;
use crate::desired::Member;
use crate::images::{logins, name};
use crate::inputs;
use crate::lifecycle::Why;
use crate::lifecycle::plan::BACKOFF;
use crate::runtime::cri;
use crate::task::Errand;

/// A failure shows as `ErrImagePull` for this long, and as `ImagePullBackOff` for the rest of the wait.
const FAILURE_SHOWN: Duration = Duration::from_secs(4);

pub struct Pull {
    image: String,
    earlier_failures: u32,
    backing_off: bool,
    errand: Errand<Result<(), Failure>>,
}

#[derive(Clone)]
struct Failure {
    message: String,
    at: Timestamp,
}

impl Pass<'_> {
    /// The image, or `None` while it is on its way or between attempts.
    pub async fn image(&mut self, member: &Member<'_>) -> Result<Option<cri::Image>, Why> {
        let (name, image) = (member.name(), member.image());
        let (mut pulled, mut failures) = (false, 0);
        if let Some(pull) = self.memory.pulls.get(name).filter(|pull| pull.image == image) {
            failures = pull.earlier_failures.saturating_add(1);
            match pull.errand.outcome().cloned() {
                None if failures > 1 => {
                    self.waiting
                        .insert(name.into(), Why::new("ImagePullBackOff", format!("Back-off pulling image {image:?}")));
                    return Ok(None);
                }
                None => return Ok(None),
                Some(Ok(())) => pulled = true,
                Some(Err(failure)) if self.backs_off(member, &failure, failures) => return Ok(None),
                Some(Err(_)) => {}
            }
        }
        if !pulled {
            self.memory.pulls.remove(name);
        }
        let misspelled = |why| Why::new("InvalidImageName", format!("couldn't parse image name {image:?}: {why}"));
        name::check(image).map_err(misspelled)?;
        let present = self.context.runtime.image(image).await;
        let present = present.map_err(|status| Why::new("ImageInspectError", status.message()))?;
        match (member.container.image_pull_policy.as_deref().unwrap_or("IfNotPresent"), present) {
            (policy, Some(present)) if pulled || policy != "Always" => Ok(Some(present)),
            ("Never", _) => {
                let message = format!("Container image {image:?} is not present with pull policy of Never");
                Err(Why::new("ErrImageNeverPull", message))
            }
            _ if pulled => {
                self.memory.pulls.remove(name);
                Err(Why::new("ErrImagePull", format!("image {image:?} was removed right after it was pulled")))
            }
            _ => {
                let logins = self.logins(image).await;
                let notice = member.about(Notice::normal(self.wanted.object, "", ""));
                let work = pull(self.context.clone(), image.into(), logins, notice);
                let errand = Errand::start(&self.context.workers.wakes, self.wanted.uid().into(), work);
                let pull = Pull { image: image.into(), earlier_failures: failures, backing_off: false, errand };
                self.memory.pulls.insert(name.into(), pull);
                self.again_in(Duration::ZERO);
                Ok(None)
            }
        }
    }

    fn backs_off(&mut self, member: &Member, failure: &Failure, failures: u32) -> bool {
        let now = Timestamp::now();
        let [shown_until, retry_at] =
            [FAILURE_SHOWN, BACKOFF.after(failures)].map(|wait| failure.at.checked_add(wait).unwrap_or(now));
        if now >= retry_at {
            return false;
        }
        let why = if now < shown_until {
            self.again_at(shown_until);
            Why::new("ErrImagePull", &failure.message)
        } else {
            let message = format!("Back-off pulling image {:?}", member.image());
            let pull = self.memory.pulls.get_mut(member.name());
            if pull.is_some_and(|pull| !std::mem::replace(&mut pull.backing_off, true)) {
                self.tell(member, "BackOff", message.clone());
                self.notify(member.about(Notice::warning(self.wanted.object, "Failed", "Error: ImagePullBackOff")));
            }
            self.again_at(retry_at);
            Why::new("ImagePullBackOff", format!("{message}: ErrImagePull: {}", failure.message))
        };
        self.waiting.insert(member.name().into(), why);
        true
    }

    async fn logins(&mut self, image: &str) -> Vec<cri::AuthConfig> {
        let (context, wanted, cluster) = (self.context, self.wanted, self.cluster);
        let mut inputs = context.inputs(wanted, cluster, &[], &mut self.memory.sources);
        let (mut files, mut missing) = (Vec::new(), Vec::new());
        for reference in wanted.spec.image_pull_secrets.iter().flatten() {
            match inputs.fetch(Key::of::<Secret>(wanted.namespace(), &reference.name), false).await {
                Ok(secret) => files.extend(secret.iter().map(|secret| inputs::entries(secret))),
                Err(_) => missing.push(reference.name.as_str()),
            }
        }
        if !missing.is_empty() {
            let names = missing.join(", ");
            let message = format!(
                "Unable to retrieve some image pull secrets ({names}); attempting to pull the image may not succeed."
            );
            self.warn("FailedToRetrieveImagePullSecret", message);
        }
        logins::matching(&files, image)
    }
}

/// Tries each login in turn, or none if there is none.
async fn pull(
    context: Arc<WorkerContext>,
    image: String,
    logins: Vec<cri::AuthConfig>,
    notice: Notice,
) -> Result<(), Failure> {
    let tell = |warning: bool, reason: &str, message: String| {
        context.api.notify(Notice { warning, reason: reason.into(), message, ..notice.clone() }, None);
    };
    tell(false, "Pulling", format!("Pulling image {image:?}"));
    let asked = Instant::now();
    let _turn = context.pulls.acquire().await;
    let (began, mut message) = (Instant::now(), String::new());
    let anonymous = logins.is_empty().then_some(None);
    for login in logins.into_iter().map(Some).chain(anonymous) {
        match containerd::flushed(&context.host.settings, &*context.runtime, &image, async {
            Ok(context.runtime.pull(&image, login).await?)
        })
        .await
        {
            Ok(()) => {
                let (took, in_all) = (began.elapsed(), asked.elapsed());
                tell(
                    false,
                    "Pulled",
                    format!("Successfully pulled image {image:?} in {took:.3?} ({in_all:.3?} including waiting)"),
                );
                return Ok(());
            }
            Err(error) => message = error.to_string(),
        }
    }
    tell(true, "Failed", format!("Failed to pull image {image:?}: {message}"));
    tell(true, "Failed", "Error: ErrImagePull".into());
    Err(Failure { message, at: Timestamp::now() })
}
