//! Starting one container: its image, its configuration, and then the runtime.

use troupe_model::Event;

use super::worker::SyncPass;
use crate::config::{self, Placement};
use crate::desired::ContainerSpec;
use crate::lifecycle::Observed;
use crate::lifecycle::Why;
use crate::prober::Prober;
use crate::runtime::cri;

const CONFIG_ERROR: &str = "CreateContainerConfigError";

impl SyncPass<'_> {
    /// True if the runtime has a new instance of it. Otherwise `waiting` says why not, if there is anything to say.
    pub async fn launch(
        &mut self,
        container_spec: &ContainerSpec<'_>,
        attempt: u32,
        streak: u32,
        observed: &Observed,
    ) -> bool {
        let name = container_spec.name();
        // A missing ConfigMap is looked for at every reconcile, since its arrival is what wakes the worker.
        if let Some(why) = self.held_back(name).filter(|why| why.reason != CONFIG_ERROR) {
            self.waiting.insert(name.into(), why);
            return false;
        }
        let launched = match self.image(container_spec).await {
            Ok(Some(_)) if !self.may_start() => return false,
            Ok(Some(image)) => {
                self.create_and_start(container_spec, &Placement { image, attempt, streak }, observed).await
            }
            Ok(None) => return false,
            Err(why) => Err(why),
        };
        match launched {
            Ok(()) => self.overcome(name),
            Err(ref why) => {
                let reason = match why.reason.as_str() {
                    "ErrImageNeverPull" => "ErrImageNeverPull",
                    "InvalidImageName" | "ImageInspectError" => "InspectFailed",
                    _ => "Failed",
                };
                let event = container_spec.about(Event::warning(
                    self.desired.object,
                    reason,
                    format!("Error: {}", why.message),
                ));
                self.back_off(name, why.clone(), event);
                self.waiting.insert(name.into(), why.clone());
            }
        }
        launched.is_ok()
    }

    async fn create_and_start(
        &mut self,
        container_spec: &ContainerSpec<'_>,
        placement: &Placement,
        observed: &Observed,
    ) -> Result<(), Why> {
        let context = self.context;
        let desired = self.desired;
        let cluster = self.cluster;
        let name = container_spec.name();
        let sandbox = observed.live_sandbox().ok_or_else(|| Why::new("CreateContainerError", "the sandbox is gone"))?;
        let addresses = &self.addresses(observed);
        let guest = desired.spec.ephemeral_containers.iter().flatten().find(|guest| guest.name == name);
        let target = guest.and_then(|guest| observed.latest(guest.target_container_name.as_deref()?));
        let mut inputs = context.inputs(desired, cluster, addresses, &mut self.memory.sources);
        let container = config::container(
            &mut inputs,
            container_spec,
            placement,
            &self.memory.volumes,
            &context.devices,
            target.map(|instance| instance.id.as_str()),
        )
        .await;
        let request = cri::CreateContainerRequest {
            pod_sandbox_id: sandbox.id.clone(),
            config: Some(container.map_err(|error| Why::new(CONFIG_ERROR, error))?),
            sandbox_config: Some(
                config::sandbox(&context.host, desired, sandbox.attempt)
                    .map_err(|error| Why::new(CONFIG_ERROR, error))?,
            ),
        };
        if self.memory.pulls.remove(name).is_none() {
            self.tell(
                container_spec,
                "Pulled",
                format!("Container image {:?} already present on machine", container_spec.image()),
            );
        }
        let created = context.runtime.create_container(request).await;
        let id = created.map_err(|status| Why::new("CreateContainerError", status.message()))?;
        self.tell(container_spec, "Created", format!("Created container: {name}"));

        let subject = self.subject(Some(container_spec), &id, addresses.first().map_or("", String::as_str));
        match context.runtime.start_container(&id).await {
            Ok(()) => self.tell(container_spec, "Started", format!("Started container {name}")),
            // The runtime records a start that failed as an instance that ended, and the restart policy takes over.
            Err(status) if self.has_exited(&id).await => {
                self.notify(container_spec.about(Event::warning(
                    desired.object,
                    "Failed",
                    format!("Error: {}", status.message()),
                )));
            }
            Err(status) => return Err(Why::new("RunContainerError", status.message())),
        }
        self.link_log(name, placement.attempt, &id);
        self.memory.probers.insert(id, Prober::greet(subject));
        Ok(())
    }

    async fn has_exited(&self, id: &str) -> bool {
        let status = self.context.runtime.container_status(id).await;
        status.is_ok_and(|status| status.state() == cri::ContainerState::ContainerExited)
    }

    pub fn tell(&self, container_spec: &ContainerSpec, reason: &str, message: String) {
        self.notify(container_spec.about(Event::normal(self.desired.object, reason, message)));
    }
}
