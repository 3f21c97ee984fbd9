//! How the kubelet writes to the cluster.

use troupe_bus::Client;
use troupe_model::command::Answer;
use troupe_model::{Action, Event, Revision, Status};

/// The control plane, as far as the kubelet writes to it.
#[tonic::async_trait]
pub trait ApiWriter: Send + Sync {
    async fn send(&self, action: Action, cause: Option<Revision>) -> Result<Answer, Status>;
    fn notify(&self, event: Event, cause: Option<Revision>);
}

#[tonic::async_trait]
impl ApiWriter for Client {
    async fn send(&self, action: Action, cause: Option<Revision>) -> Result<Answer, Status> {
        Client::send(self, action, cause).await
    }

    fn notify(&self, event: Event, cause: Option<Revision>) {
        Client::notify(self, event, cause);
    }
}
