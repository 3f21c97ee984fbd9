//! Join tokens, and the credentials that a host gets for one and later renews.
//!
//! A token's secret is its expiry, sealed. Nothing is stored, so any api actor can check it.

use std::time::Duration;

use k8s_openapi::api::core::v1::Node;
use rcgen::DnType;
use serde_json::{Value, json};
use troupe_bus::accounts::{Account, Accounts};
use troupe_bus::{NodeRpc, tls};
use troupe_model::command::Command;
use troupe_model::node::{CERTIFIED_BY, JoinRequest, JoinResponse, JoinToken, MintJoinToken, NodeId};
use troupe_model::pki::NODE_UID;
use troupe_model::store::Origin;
use troupe_model::{Action, Json, Key, Status, Timestamp};

use super::{refuse_api_names, require_member};
use crate::api::Api;
use crate::authn::Certified;
use crate::commands;
use troupe_model::user::{NODE_PREFIX, NODES};
use troupe_pki::ca::{CertificateProfile, SigningRequest};

const PURPOSE: &str = "join";
/// NATS cannot be told that a Node is gone, so its login is short. The certificate is what gets the next one.
const MAX_LOGIN: Duration = Duration::from_secs(24 * 3600);

pub fn mint_token(api: &Api, asked: &MintJoinToken) -> Result<JoinToken, Status> {
    accounts(api)?;
    let expires = Timestamp::now().checked_add(asked.lifetime).map_err(Status::bad_request)?;
    let keys = api.keyring.get();
    let secret = keys.secrets.seal(expires.as_millisecond().to_be_bytes().into(), PURPOSE);
    let pin = tls::pin_of_first(keys.ca.bundle()).map_err(Status::internal)?;
    Ok(JoinToken { server: api.advertised(), pin, secret: secret.map_err(Status::internal)? })
}

/// Makes the Node, if the join request has a token. Without one, the caller's certificate must be that node's.
pub async fn admit(api: &Api, caller: Option<&Certified>, join_request: JoinRequest) -> Result<JoinResponse, Status> {
    let JoinRequest { name, secret, request, bus_key } = join_request;
    api.keyring.catch_up(&api.runtime.cache.snapshot().await).await?;
    let member = match &secret {
        Some(secret) => check_secret(api, secret).map(|()| None)?,
        None => {
            let caller = caller.filter(|caller| caller.until > Timestamp::now()).and_then(Certified::node);
            Some(caller.filter(|node| node.name == name).ok_or_else(Status::unauthorized)?)
        }
    };
    let request = SigningRequest::from_pem(request.as_bytes()).map_err(Status::bad_request)?;
    let accounts = accounts(api)?;
    let ca = &api.keyring.get().ca;
    let pin = tls::pin_of_first(ca.bundle()).map_err(Status::internal)?;
    let metadata = json!({"metadata": {"annotations": {CERTIFIED_BY: pin}}});
    let node = match member {
        Some(node) => {
            let found = api.decide(|cluster| require_member(cluster, &node)).await?;
            if found.field(&["metadata", "annotations", CERTIFIED_BY]) != pin
                && let Err(error) = commands::act(api, Action::patch(&found, metadata).at_any_revision()).await
            {
                // A webhook that refuses this must not keep the node from renewing.
                tracing::warn!(%error, "a node's new CA was not recorded");
            }
            node
        }
        None => {
            // Found out before the Node is made, or a bad join request would take the name.
            accounts.admit(Account::Nodes, &bus_key, &Default::default()).map_err(Status::bad_request)?;
            register(api, &name, metadata).await?
        }
    };

    let settings = &api.settings;
    let expires = Timestamp::now().checked_add(settings.node_credential_lifetime.min(MAX_LOGIN));
    let expires = expires.map_err(Status::internal)?;
    let lifetime = settings.node_credential_lifetime.try_into().map_err(Status::internal)?;
    let CertificateProfile(mut profile) = CertificateProfile::client(&format!("{NODE_PREFIX}{name}"), NODES);
    profile.distinguished_name.push(DnType::OrganizationalUnitName, format!("{NODE_UID}{}", node.uid));
    profile.not_after = time::OffsetDateTime::now_utc().saturating_add(lifetime);
    Ok(JoinResponse {
        ca: ca.bundle().into(),
        certificate: ca.certify(CertificateProfile(profile), &request).map_err(Status::internal)?,
        bus_url: accounts.public_url().into(),
        bus_ca: accounts.ca()?,
        bus_jwt: accounts.admit(Account::Nodes, &bus_key, &NodeRpc::permit(&node, expires))?,
        expires,
        pod_cidr: settings.pod_cidr.to_string(),
        service_cidr: settings.service_cidr.to_string(),
        cluster_domain: settings.cluster_domain.clone(),
        node,
    })
}

fn accounts(api: &Api) -> Result<&Accounts, Status> {
    let why = "no host can join, because this cluster's NATS lacks Troupe's accounts: see `troupe nats-config`";
    api.runtime.bus.accounts().ok_or_else(|| Status::new(403, "Forbidden", why))
}

fn check_secret(api: &Api, secret: &str) -> Result<(), Status> {
    let sealer = &api.keyring.get().secrets;
    // Whoever has an earlier key could make tokens with it.
    let opened = sealer.open(secret, PURPOSE).ok().filter(|_| !sealer.is_superseded(secret));
    let opened = opened.and_then(|bytes| bytes.try_into().ok());
    let fault = match opened.and_then(|bytes| Timestamp::from_millisecond(i64::from_be_bytes(bytes)).ok()) {
        Some(expires) if expires > Timestamp::now() => return Ok(()),
        Some(expires) => format!("the token expired at {expires:.0}"),
        None => "the token is damaged, or not this cluster's".into(),
    };
    Err(Status::new(401, "Unauthorized", format_args!("{fault}: make a new one with `troupe token`")))
}

async fn register(api: &Api, name: &str, node: Value) -> Result<NodeId, Status> {
    refuse_api_names(api, &api.runtime.cache.snapshot().await, name, &[])?;
    let origin = Origin { author: format!("{NODE_PREFIX}{name}").into(), ..Origin::default() };
    let action = Action::create(Key::of::<Node>("", name), node);
    match commands::carry_out(api, Command { origin, action }).await {
        Ok(made) => Ok(NodeId { name: name.into(), uid: made.object["metadata"]["uid"].text().into() }),
        Err(status) if status.code == 409 => {
            let remedy = "delete that Node, or choose another name with TROUPE_NODE_NAME";
            Err(Status { message: format!("the name {name:?} is in use: {remedy}"), ..status })
        }
        Err(status) => Err(status),
    }
}
