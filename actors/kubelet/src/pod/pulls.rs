//! Getting a container's image: the pull policies, and back-off after a pull that failed.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use troupe_model::{Event, Key};

use super::WorkerContext;
use super::worker::SyncPass;
use crate::containerd;
use crate::desired::ContainerSpec;
use crate::images::{logins, name};
use crate::inputs;
use crate::lifecycle::Why;
use crate::lifecycle::plan::BACKOFF;
use crate::runtime::cri;
use crate::task::Task;

/// A failure shows as `ErrImagePull` for this long, and as `ImagePullBackOff` for the rest of the wait.
const FAILURE_SHOWN: Duration = Duration::from_secs(4);

pub struct Pull {
    image: String,
    earlier_failures: u32,
    backing_off: bool,
    task: Task<Result<(), PullFailure>>,
}

#[derive(Clone)]
struct PullFailure {
    message: String,
    at: Timestamp,
}

impl SyncPass<'_> {
    /// The image, or `None` while it is on its way or between attempts.
    pub async fn image(&mut self, container_spec: &ContainerSpec<'_>) -> Result<Option<cri::Image>, Why> {
        let name = container_spec.name();
        let image = container_spec.image();
        let mut pulled = false;
        let mut failures = 0;
        if let Some(pull) = self.memory.pulls.get(name).filter(|pull| pull.image == image) {
            failures = pull.earlier_failures.saturating_add(1);
            match pull.task.outcome().cloned() {
                None if failures > 1 => {
                    self.waiting
                        .insert(name.into(), Why::new("ImagePullBackOff", format!("Back-off pulling image {image:?}")));
                    return Ok(None);
                }
                None => return Ok(None),
                Some(Ok(())) => pulled = true,
                Some(Err(failure)) if self.backs_off(container_spec, &failure, failures) => return Ok(None),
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
        match (container_spec.container.image_pull_policy.as_deref().unwrap_or("IfNotPresent"), present) {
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
                let event = container_spec.about(Event::normal(self.desired.object, "", ""));
                let work = pull(self.context.clone(), image.into(), logins, event);
                let task = Task::start(&self.context.workers.wakes, self.desired.uid().into(), work);
                let pull = Pull { image: image.into(), earlier_failures: failures, backing_off: false, task };
                self.memory.pulls.insert(name.into(), pull);
                self.again_in(Duration::ZERO);
                Ok(None)
            }
        }
    }

    fn backs_off(&mut self, container_spec: &ContainerSpec, failure: &PullFailure, failures: u32) -> bool {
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
            let message = format!("Back-off pulling image {:?}", container_spec.image());
            let pull = self.memory.pulls.get_mut(container_spec.name());
            if pull.is_some_and(|pull| !std::mem::replace(&mut pull.backing_off, true)) {
                self.tell(container_spec, "BackOff", message.clone());
                self.notify(container_spec.about(Event::warning(
                    self.desired.object,
                    "Failed",
                    "Error: ImagePullBackOff",
                )));
            }
            self.again_at(retry_at);
            Why::new("ImagePullBackOff", format!("{message}: ErrImagePull: {}", failure.message))
        };
        self.waiting.insert(container_spec.name().into(), why);
        true
    }

    async fn logins(&mut self, image: &str) -> Vec<cri::AuthConfig> {
        let context = self.context;
        let desired = self.desired;
        let cluster = self.cluster;
        let mut inputs = context.inputs(desired, cluster, &[], &mut self.memory.sources);
        let mut files = Vec::new();
        let mut missing = Vec::new();
        for reference in desired.spec.image_pull_secrets.iter().flatten() {
            match inputs.fetch(Key::of::<Secret>(desired.namespace(), &reference.name), false).await {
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
    event: Event,
) -> Result<(), PullFailure> {
    let tell = |warning: bool, reason: &str, message: String| {
        context.api.notify(Event { warning, reason: reason.into(), message, ..event.clone() }, None);
    };
    tell(false, "Pulling", format!("Pulling image {image:?}"));
    let asked = Instant::now();
    let _permit = context.pulls.acquire().await;
    let began = Instant::now();
    let mut message = String::new();
    let anonymous = logins.is_empty().then_some(None);
    for login in logins.into_iter().map(Some).chain(anonymous) {
        match containerd::flushed(&context.host.settings, &*context.runtime, &image, async {
            Ok(context.runtime.pull(&image, login).await?)
        })
        .await
        {
            Ok(()) => {
                let took = began.elapsed();
                let in_all = asked.elapsed();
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
    Err(PullFailure { message, at: Timestamp::now() })
}
