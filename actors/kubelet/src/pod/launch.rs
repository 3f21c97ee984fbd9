//! Starting one container: its image, its configuration, and then the runtime.

use troupe_model::Notice;

use super::worker::Pass;
use crate::config::{self, Placement};
use crate::desired::Member;
use crate::lifecycle::Observed;
use crate::lifecycle::Why;
use crate::prober::Attendant;
use crate::runtime::cri;

const CONFIG_ERROR: &str = "CreateContainerConfigError";

impl Pass<'_> {
    /// True if the runtime has a new run of it. Otherwise `waiting` says why not, if there is anything to say.
    pub async fn launch(&mut self, member: &Member<'_>, attempt: u32, streak: u32, observed: &Observed) -> bool {
        let name = member.name();
        // A missing ConfigMap is looked for at every turn, since its arrival is what wakes the worker.
        if let Some(why) = self.held_back(name).filter(|why| why.reason != CONFIG_ERROR) {
            self.waiting.insert(name.into(), why);
            return false;
        }
        let launched = match self.image(member).await {
            Ok(Some(_)) if !self.may_start() => return false,
            Ok(Some(image)) => self.create_and_start(member, &Placement { image, attempt, streak }, observed).await,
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
                let notice =
                    member.about(Notice::warning(self.wanted.object, reason, format!("Error: {}", why.message)));
                self.set_back(name, why.clone(), notice);
                self.waiting.insert(name.into(), why.clone());
            }
        }
        launched.is_ok()
    }

    async fn create_and_start(
        &mut self,
        member: &Member<'_>,
        placement: &Placement,
        observed: &Observed,
    ) -> Result<(), Why> {
        let (context, wanted, cluster, name) = (self.context, self.wanted, self.cluster, member.name());
        let sandbox = observed.live_sandbox().ok_or_else(|| Why::new("CreateContainerError", "the sandbox is gone"))?;
        let addresses = &self.addresses(observed);
        let guest = wanted.spec.ephemeral_containers.iter().flatten().find(|guest| guest.name == name);
        let target = guest.and_then(|guest| observed.latest(guest.target_container_name.as_deref()?));
        let mut inputs = context.inputs(wanted, cluster, addresses, &mut self.memory.sources);
        let container = config::container(
            &mut inputs,
            member,
            placement,
            &self.memory.volumes,
            &context.devices,
            target.map(|run| run.id.as_str()),
        )
        .await;
        let request = cri::CreateContainerRequest {
            pod_sandbox_id: sandbox.id.clone(),
            config: Some(container.map_err(|error| Why::new(CONFIG_ERROR, error))?),
            sandbox_config: Some(
                config::sandbox(&context.host, wanted, sandbox.attempt)
                    .map_err(|error| Why::new(CONFIG_ERROR, error))?,
            ),
        };
        if self.memory.pulls.remove(name).is_none() {
            self.tell(member, "Pulled", format!("Container image {:?} already present on machine", member.image()));
        }
        let created = context.runtime.create_container(request).await;
        let id = created.map_err(|status| Why::new("CreateContainerError", status.message()))?;
        self.tell(member, "Created", format!("Created container: {name}"));

        let subject = self.subject(Some(member), &id, addresses.first().map_or("", String::as_str));
        match context.runtime.start_container(&id).await {
            Ok(()) => self.tell(member, "Started", format!("Started container {name}")),
            // The runtime records a start that failed as a run that ended, and the restart policy takes over.
            Err(status) if self.has_exited(&id).await => {
                self.notify(member.about(Notice::warning(
                    wanted.object,
                    "Failed",
                    format!("Error: {}", status.message()),
                )));
            }
            Err(status) => return Err(Why::new("RunContainerError", status.message())),
        }
        self.memory.attendants.insert(id, Attendant::greet(subject));
        Ok(())
    }

    async fn has_exited(&self, id: &str) -> bool {
        let status = self.context.runtime.container_status(id).await;
        status.is_ok_and(|status| status.state() == cri::ContainerState::ContainerExited)
    }

    pub fn tell(&self, member: &Member, reason: &str, message: String) {
        self.notify(member.about(Notice::normal(self.wanted.object, reason, message)));
    }
}
