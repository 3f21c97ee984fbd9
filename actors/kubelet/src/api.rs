//! How the kubelet writes to the cluster.

use troupe_bus::Client;
use troupe_model::command::Answer;
use troupe_model::{Action, Notice, Revision, Status};

/// The control plane, as far as the kubelet writes to it.
#[tonic::async_trait]
pub trait ControlPlane: Send + Sync {
    async fn send(&self, action: Action, cause: Option<Revision>) -> Result<Answer, Status>;
    fn notify(&self, notice: Notice, cause: Option<Revision>);
}

#[tonic::async_trait]
impl ControlPlane for Client {
    async fn send(&self, action: Action, cause: Option<Revision>) -> Result<Answer, Status> {
        Client::send(self, action, cause).await
    }

    fn notify(&self, notice: Notice, cause: Option<Revision>) {
        Client::notify(self, notice, cause);
    }
}
