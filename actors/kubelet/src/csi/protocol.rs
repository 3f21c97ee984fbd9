//! The messages of plugin registration and of CSI's node service, as far as the kubelet uses them.

use std::collections::BTreeMap;

use prost::Message;

pub const GET_INFO: &str = "/pluginregistration.Registration/GetInfo";
pub const NOTIFY: &str = "/pluginregistration.Registration/NotifyRegistrationStatus";
pub const NODE_INFO: &str = "/csi.v1.Node/NodeGetInfo";
pub const CAPABILITIES: &str = "/csi.v1.Node/NodeGetCapabilities";
pub const STAGE: &str = "/csi.v1.Node/NodeStageVolume";
pub const UNSTAGE: &str = "/csi.v1.Node/NodeUnstageVolume";
pub const PUBLISH: &str = "/csi.v1.Node/NodePublishVolume";
pub const UNPUBLISH: &str = "/csi.v1.Node/NodeUnpublishVolume";

pub type Texts = BTreeMap<String, String>;

/// What a driver can do beyond publishing.
#[derive(Clone, Copy)]
pub enum Ability {
    Stage = 1,
    TellOneWriterFromMany = 5,
    MountForGroup = 6,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AccessMode {
    OneNode = 1,
    ManyReaders = 3,
    ManyWriters = 5,
    OneNodeOneWriter = 6,
    OneNodeManyWriters = 7,
}

#[derive(Clone, PartialEq, Message)]
pub struct PluginInfo {
    #[prost(string, tag = "1")]
    pub kind: String,
    #[prost(string, tag = "2")]
    pub name: String,
    /// The driver's own socket. If it is empty, that is the socket which answered.
    #[prost(string, tag = "3")]
    pub endpoint: String,
    #[prost(string, repeated, tag = "4")]
    pub versions: Vec<String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct RegistrationStatus {
    #[prost(bool, tag = "1")]
    pub registered: bool,
    #[prost(string, tag = "2")]
    pub error: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct NodeInfo {
    #[prost(string, tag = "1")]
    pub node_id: String,
    #[prost(int64, tag = "2")]
    pub most_volumes: i64,
    #[prost(message, optional, tag = "3")]
    pub topology: Option<CsiTopology>,
}

#[derive(Clone, PartialEq, Message)]
pub struct CsiTopology {
    #[prost(btree_map = "string, string", tag = "1")]
    pub segments: Texts,
}

#[derive(Clone, PartialEq, Message)]
pub struct Capabilities {
    #[prost(message, repeated, tag = "1")]
    pub all: Vec<Capability>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Capability {
    #[prost(message, optional, tag = "1")]
    pub ability: Option<Enumerated>,
}

/// CSI wraps each enumeration in a message of its own.
#[derive(Clone, PartialEq, Message)]
pub struct Enumerated {
    #[prost(int32, tag = "1")]
    pub value: i32,
}

/// How a volume is to be used: as a `block` device, or else as a `mount`.
#[derive(Clone, PartialEq, Message)]
pub struct VolumeCapability {
    #[prost(message, optional, tag = "1")]
    pub block: Option<()>,
    #[prost(message, optional, tag = "2")]
    pub mount: Option<Mount>,
    #[prost(message, optional, tag = "3")]
    pub access: Option<Enumerated>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Mount {
    #[prost(string, tag = "1")]
    pub file_system: String,
    #[prost(string, repeated, tag = "2")]
    pub options: Vec<String>,
    #[prost(string, tag = "3")]
    pub group: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct NodeStageRequest {
    #[prost(string, tag = "1")]
    pub handle: String,
    #[prost(btree_map = "string, string", tag = "2")]
    pub attachment: Texts,
    #[prost(string, tag = "3")]
    pub staging: String,
    #[prost(message, optional, tag = "4")]
    pub usage: Option<VolumeCapability>,
    #[prost(btree_map = "string, string", tag = "5")]
    pub secrets: Texts,
    #[prost(btree_map = "string, string", tag = "6")]
    pub attributes: Texts,
}

#[derive(Clone, PartialEq, Message)]
pub struct Publish {
    #[prost(string, tag = "1")]
    pub handle: String,
    #[prost(btree_map = "string, string", tag = "2")]
    pub attachment: Texts,
    #[prost(string, tag = "3")]
    pub staging: String,
    #[prost(string, tag = "4")]
    pub target: String,
    #[prost(message, optional, tag = "5")]
    pub usage: Option<VolumeCapability>,
    #[prost(bool, tag = "6")]
    pub read_only: bool,
    #[prost(btree_map = "string, string", tag = "7")]
    pub secrets: Texts,
    #[prost(btree_map = "string, string", tag = "8")]
    pub attributes: Texts,
}

/// Undoes a [`NodeStageRequest`] or a [`Publish`].
#[derive(Clone, PartialEq, Message)]
pub struct Undo {
    #[prost(string, tag = "1")]
    pub handle: String,
    #[prost(string, tag = "2")]
    pub path: String,
}
