//! The messages of the device plugin API, version `v1beta1`, as far as the kubelet uses them.

use std::collections::HashMap;

use prost::Message;

use crate::runtime::cri;

pub const VERSION: &str = "v1beta1";
pub const REGISTER: &str = "/v1beta1.Registration/Register";
pub const OPTIONS: &str = "/v1beta1.DevicePlugin/GetDevicePluginOptions";
pub const PREFER: &str = "/v1beta1.DevicePlugin/GetPreferredAllocation";
pub const LIST_AND_WATCH: &str = "/v1beta1.DevicePlugin/ListAndWatch";
pub const ALLOCATE: &str = "/v1beta1.DevicePlugin/Allocate";
pub const PRE_START: &str = "/v1beta1.DevicePlugin/PreStartContainer";

#[derive(Clone, PartialEq, Message)]
pub struct RegisterRequest {
    #[prost(string, tag = "1")]
    pub version: String,
    /// The name of the plugin's socket, beside the kubelet's.
    #[prost(string, tag = "2")]
    pub endpoint: String,
    #[prost(string, tag = "3")]
    pub resource: String,
    #[prost(message, optional, tag = "4")]
    pub options: Option<PluginOptions>,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct PluginOptions {
    #[prost(bool, tag = "1")]
    pub pre_start_required: bool,
    #[prost(bool, tag = "2")]
    pub has_preferences: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct PreferenceRequest {
    #[prost(message, repeated, tag = "1")]
    pub containers: Vec<DeviceChoice>,
}

#[derive(Clone, PartialEq, Message)]
pub struct DeviceChoice {
    #[prost(string, repeated, tag = "1")]
    pub available: Vec<String>,
    #[prost(int32, tag = "3")]
    pub count: i32,
}

#[derive(Clone, PartialEq, Message)]
pub struct PreferenceResponse {
    #[prost(message, repeated, tag = "1")]
    pub containers: Vec<Ids>,
}

#[derive(Clone, PartialEq, Message)]
pub struct DeviceList {
    #[prost(message, repeated, tag = "1")]
    pub devices: Vec<Device>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Device {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(string, tag = "2")]
    pub health: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct Ids {
    #[prost(string, repeated, tag = "1")]
    pub ids: Vec<String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct AllocateRequest {
    #[prost(message, repeated, tag = "1")]
    pub containers: Vec<Ids>,
}

#[derive(Clone, PartialEq, Message)]
pub struct AllocateResponse {
    #[prost(message, repeated, tag = "1")]
    pub containers: Vec<ContainerAllocation>,
}

/// What a container needs in order to use its devices.
#[derive(Clone, PartialEq, Message)]
pub struct ContainerAllocation {
    #[prost(map = "string, string", tag = "1")]
    pub envs: HashMap<String, String>,
    /// A plugin's mounts, devices and CDI devices are CRI's, or the first fields of CRI's, by number and meaning.
    #[prost(message, repeated, tag = "2")]
    pub mounts: Vec<cri::Mount>,
    #[prost(message, repeated, tag = "3")]
    pub devices: Vec<cri::Device>,
    #[prost(map = "string, string", tag = "4")]
    pub annotations: HashMap<String, String>,
    #[prost(message, repeated, tag = "5")]
    pub cdi_devices: Vec<cri::CdiDevice>,
}
