//! How joined nodes reach the control plane: by requests in their own account, which only api actors hear.
//!
//! A node may publish only under `node.ID` and listen only under `to.ID`, so a request's subject proves who sent it.
//! After the ID comes whoever is to answer, and then the request's usual subject.

use std::sync::Arc;

use async_nats::Message;
use jiff::Timestamp;
use smol_str::SmolStr;
use troupe_model::node::NodeId;
use troupe_model::request::Request;

use crate::accounts::{Account, Accounts, Permit};
use crate::discovery::new_name;
use crate::serving::limited;
use crate::{Bus, BusError, Supervisor, envelope};

#[derive(Clone)]
pub struct NodeRpc {
    bus: Bus,
    /// Names this process in subjects for as long as it runs.
    pub server: SmolStr,
}

impl NodeRpc {
    pub async fn open(accounts: &Accounts) -> Result<Self, BusError> {
        Ok(Self { bus: accounts.connect(Account::Nodes).await?, server: new_name() })
    }

    /// What a node's login allows.
    pub fn permit(node: &NodeId, expires: Timestamp) -> Permit {
        let [publish, subscribe] = [outbox(node), inbox(node)].map(|prefix| vec![format!("{prefix}.>")]);
        Permit { name: node.name.to_string(), publish, subscribe, expires: Some(expires) }
    }

    /// Keeps `handler` answering nodes' requests of one type, at most `limit` at a time.
    pub fn serve<S, R, F>(&self, supervisor: &Supervisor, limit: usize, state: S, handler: fn(S, NodeId, R) -> F)
    where
        S: Clone + Send + Sync + 'static,
        R: Request,
        F: Future<Output = R::Reply> + Send + 'static,
    {
        let name = format!("gateway/{}", R::SUBJECT.rsplit('.').next().unwrap_or_default());
        supervisor.spawn(name, (self.clone(), Arc::new(state)), move |(Self { bus, server }, state)| async move {
            let subject = |server: &str| format!("node.*.{server}.{}", R::SUBJECT);
            let own = bus.nats.subscribe(subject(&server)).await.map_err(BusError::unavailable)?;
            let serve = limited(R::SUBJECT, limit, move |(node, request)| handler(S::clone(&state), node, request));
            let asker = |message: &Message| sender(&message.subject, message.reply.as_deref()?);
            let begin = |message: &Message| {
                let node = asker(message)?;
                Some(envelope::decode(&message.payload).and_then(|request| serve((node, request))))
            };
            tokio::select! {
                ended = bus.answer(own, &begin) => ended,
                ended = bus.answer_at(subject, |discovery| asker(discovery).is_some(), &begin) => ended,
            }
        });
    }
}

pub(crate) fn outbox(node: &NodeId) -> String {
    format!("node.{}", word(node))
}

pub(crate) fn inbox(node: &NodeId) -> String {
    format!("to.{}", word(node))
}

/// A name may hold dots, so it is written in hexadecimal. A UID is the server's own, and safe as it is.
fn word(node: &NodeId) -> String {
    let name: String = node.name.bytes().map(|byte| format!("{byte:02x}")).collect();
    format!("{name}_{}", node.uid)
}

/// Who sent a request. Nobody, if the answer is to go to someone else.
fn sender(subject: &str, reply_to: &str) -> Option<NodeId> {
    let (name, uid) = subject.split('.').nth(1)?.split_once('_')?;
    let byte = |pair: &[u8]| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok();
    let name = String::from_utf8(name.as_bytes().chunks(2).map(byte).collect::<Option<_>>()?).ok()?;
    let node = NodeId { name: name.into(), uid: uid.into() };
    reply_to.strip_prefix(&inbox(&node))?.starts_with('.').then_some(node)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_goes_only_to_the_node_that_asked() {
        let node = |name: &str, uid: &str| NodeId { name: name.into(), uid: uid.into() };
        let asker = node("a.example", "1");
        let subject = format!("{}.any.troupe.api.command", outbox(&asker));
        let answered = |listener: &NodeId| sender(&subject, &format!("{}.x", inbox(listener)));
        assert_eq!(answered(&asker), Some(asker.clone()));
        assert_eq!([answered(&node("b.example", "1")), answered(&node("a.example", "12"))], [None, None]);
        assert_eq!(sender("node.zz_1.any.x", "to.zz_1.x"), None);
    }
}
