//! What the kubelet is told when it starts.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use k8s_openapi::api::core::v1::Taint;
use serde::Deserialize;
use troupe_model::Quantity;

#[derive(Clone, Debug)]
pub struct Settings {
    pub node_name: String,
    /// Where other machines reach this one.
    pub address: IpAddr,
    /// The kubelet uses `kubelet/`, `containerd/`, `manifests/`, `volumes/` and `cni/` below it.
    pub data_dir: PathBuf,
    pub cri_socket: PathBuf,
    pub cluster_dns: Option<IpAddr>,
    pub cluster_domain: String,
    /// How long a deleted local volume is kept.
    pub undo_window: Duration,
    pub tuning: Tuning,
}

/// The `[kubelet]` table of the settings file. `docs/kubelet.md` explains each key.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tuning {
    pub port: u16,
    pub health_port: u16,
    pub max_pods: u32,
    pub pod_max_pids: Option<u32>,
    pub node_labels: BTreeMap<String, String>,
    pub node_taints: Vec<Taint>,
    pub system_reserved: Reserved,
    pub eviction: Thresholds,
    pub housekeeping_seconds: NonZeroU32,
    pub cgroup_driver: CgroupDriver,
    pub parallel_pulls: u16,
    pub image_gc_high_percent: u8,
    pub image_gc_low_percent: u8,
    pub image_min_age_seconds: u64,
    pub log_max_size: Amount,
    pub log_max_files: u16,
    pub pod_logs_dir: PathBuf,
    pub container_logs_dir: PathBuf,
    pub resolv_conf: Option<PathBuf>,
    pub allowed_unsafe_sysctls: Vec<String>,
    pub plugin_dir: PathBuf,
    pub shutdown_grace_seconds: u64,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            port: 10250,
            health_port: 10248,
            max_pods: 110,
            pod_max_pids: None,
            node_labels: BTreeMap::new(),
            node_taints: Vec::new(),
            system_reserved: Reserved::default(),
            eviction: Thresholds::default(),
            housekeeping_seconds: const { NonZeroU32::new(10).unwrap() },
            cgroup_driver: CgroupDriver::Cgroupfs,
            parallel_pulls: 4,
            image_gc_high_percent: 85,
            image_gc_low_percent: 80,
            image_min_age_seconds: 120,
            log_max_size: Amount::units(10 << 20),
            log_max_files: 5,
            pod_logs_dir: "/var/log/pods".into(),
            container_logs_dir: "/var/log/containers".into(),
            resolv_conf: None,
            allowed_unsafe_sysctls: Vec::new(),
            plugin_dir: "/var/lib/kubelet".into(),
            shutdown_grace_seconds: 60,
        }
    }
}

/// What is kept back from pods.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Reserved {
    pub cpu: Amount,
    pub memory: Amount,
    pub ephemeral_storage: Amount,
}

/// With less than this left, the node is under pressure and evicts pods.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Thresholds {
    pub memory_available: Amount,
    pub disk_available: Amount,
    pub inodes_free: Amount,
    pub pids_available: Amount,
    /// How long the Node's condition outlasts the shortage, so that it does not flap.
    pub hold_seconds: u64,
}

impl Default for Thresholds {
    fn default() -> Self {
        Self {
            memory_available: Amount::units(100 << 20),
            disk_available: Amount::units(1 << 30),
            inodes_free: Amount::Percent(5.0),
            pids_available: Amount::default(),
            hold_seconds: 300,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CgroupDriver {
    Cgroupfs,
    Systemd,
}

/// `"500Mi"`, `"250m"` or `"10%"`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub enum Amount {
    Millis(i64),
    Percent(f64),
}

impl Amount {
    const fn units(units: i64) -> Self {
        Self::Millis(units * 1000)
    }

    /// In whole units, where `total` is 100%.
    pub fn of(self, total: i64) -> i64 {
        self.millis_of(total) / 1000
    }

    pub fn millis_of(self, total: i64) -> i64 {
        match self {
            Self::Millis(millis) => millis,
            Self::Percent(percent) => (total as f64 * percent * 10.0) as i64,
        }
    }
}

impl Default for Amount {
    fn default() -> Self {
        Self::Millis(0)
    }
}

impl TryFrom<String> for Amount {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let amount = match text.strip_suffix('%') {
            Some(number) => number.parse().ok().filter(|percent| (0.0..=100.0).contains(percent)).map(Self::Percent),
            None => text.parse().ok().map(Quantity::millis).filter(|millis| *millis >= 0).map(Self::Millis),
        };
        amount.ok_or_else(|| format!("{text:?} is neither a quantity such as \"500Mi\" nor a share such as \"10%\""))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_are_quantities_or_shares() {
        let of_2000 = |text: &str| Amount::try_from(text.to_owned()).ok().map(|amount| amount.of(2000));
        let read = ["1Ki", "12.5%", "0", "101%", "-1", "lots", "NaN%"].map(of_2000);
        assert_eq!(read, [Some(1024), Some(250), Some(0), None, None, None, None]);
    }
}
