//! How large the machine is, what it runs, and how much of it is left.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use k8s_openapi::api::core::v1::NodeSystemInfo;
use nix::sys::statvfs::statvfs;
use nix::unistd::{SysconfVar, sysconf};
use troupe_model::Quantity;
use troupe_model::pod::{Amounts, CPU, EPHEMERAL_STORAGE, MEMORY, PODS};
use troupe_model::quantity::Notation;

use super::{entries, figure, name_of, signed};
use crate::Tuning;
use crate::error::{At, Result};

pub const ARCHITECTURE: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
const MEMORY_TABLE: &str = "/proc/meminfo";

#[derive(Clone, Debug, Default)]
pub struct Machine {
    pub cores: i64,
    pub memory: i64,
    pub disk: i64,
    /// Bytes set aside, by the size of a page.
    pub huge_pages: BTreeMap<i64, i64>,
    pub system: NodeSystemInfo,
    pub has_selinux: bool,
    /// `br_netfilter` is not loaded, so no NetworkPolicy sees what a pod sends to another on this node.
    pub lacks_bridge_filter: bool,
}

/// Something that can run out.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Supply {
    pub available: i64,
    pub total: i64,
}

pub struct FileSystem {
    pub bytes: Supply,
    pub inodes: Supply,
}

impl Machine {
    pub fn read(data_dir: &Path) -> Result<Self> {
        let huge_pages = entries(Path::new("/sys/kernel/mm/hugepages"))?.into_iter().filter_map(|directory| {
            let kibibytes: i64 = name_of(&directory).strip_prefix("hugepages-")?.strip_suffix("kB")?.parse().ok()?;
            Some((kibibytes << 10, line(directory.join("nr_hugepages")).parse::<i64>().ok()? * (kibibytes << 10)))
        });
        let release = line("/etc/os-release");
        let os_image = release.lines().find_map(|line| line.strip_prefix("PRETTY_NAME=")).unwrap_or("Linux");
        Ok(Self {
            cores: sysconf(SysconfVar::_NPROCESSORS_ONLN).ok().flatten().unwrap_or(1),
            memory: Supply::memory()?.total,
            disk: FileSystem::at(data_dir)?.bytes.total,
            huge_pages: huge_pages.collect(),
            has_selinux: Path::new("/sys/fs/selinux/enforce").exists(),
            lacks_bridge_filter: !Path::new("/proc/sys/net/bridge/bridge-nf-call-iptables").exists(),
            system: NodeSystemInfo {
                architecture: ARCHITECTURE.into(),
                boot_id: line("/proc/sys/kernel/random/boot_id"),
                kernel_version: line("/proc/sys/kernel/osrelease"),
                kubelet_version: "v1.34.0+troupe".into(),
                machine_id: line("/etc/machine-id"),
                operating_system: "linux".into(),
                os_image: os_image.trim_matches('"').into(),
                system_uuid: line("/sys/class/dmi/id/product_uuid"),
                ..Default::default()
            },
        })
    }

    pub fn capacity(&self, tuning: &Tuning) -> Amounts {
        let pages =
            self.huge_pages.iter().map(|(size, all)| (format!("hugepages-{}", bytes(*size)).into(), bytes(*all)));
        let common = [
            (CPU, Quantity::from_millis(self.cores * 1000)),
            (MEMORY, bytes(self.memory)),
            (EPHEMERAL_STORAGE, bytes(self.disk)),
            (PODS, Quantity::from_units(tuning.max_pods.into(), Notation::Decimal)),
        ];
        common.into_iter().map(|(name, amount)| (name.into(), amount)).chain(pages).collect()
    }

    /// What is left for pods after the system's share and the eviction thresholds.
    pub fn allocatable(&self, tuning: &Tuning) -> Amounts {
        let Tuning { system_reserved: reserved, eviction, .. } = tuning;
        let huge: i64 = self.huge_pages.values().sum();
        let memory = self.memory - reserved.memory.of(self.memory) - eviction.memory_available.of(self.memory) - huge;
        let disk = self.disk - reserved.ephemeral_storage.of(self.disk) - eviction.disk_available.of(self.disk);
        let millis = self.cores * 1000 - reserved.cpu.millis_of(self.cores);
        let mut amounts = self.capacity(tuning);
        amounts.insert(CPU.into(), Quantity::from_millis(millis.max(0)));
        amounts.insert(MEMORY.into(), bytes(memory.max(0)));
        amounts.insert(EPHEMERAL_STORAGE.into(), bytes(disk.max(0)));
        amounts
    }
}

impl Supply {
    pub fn used(self) -> i64 {
        self.total.saturating_sub(self.available)
    }

    pub fn memory() -> Result<Self> {
        let table = fs::read_to_string(MEMORY_TABLE).at(MEMORY_TABLE)?;
        let [available, total] = ["MemAvailable:", "MemTotal:"].map(|name| figure(&table, name).unwrap_or(0) << 10);
        Ok(Self { available, total })
    }

    pub fn pids() -> Option<Self> {
        let limit = |name: &str| line(format!("/proc/sys/kernel/{name}")).parse::<i64>().ok();
        let total = limit("pid_max")?.min(limit("threads-max")?);
        let threads: i64 = line("/proc/loadavg").split([' ', '/']).nth(4)?.parse().ok()?;
        Some(Self { available: total - threads, total })
    }
}

impl FileSystem {
    pub fn at(path: &Path) -> Result<Self> {
        let disk = statvfs(path).at(path)?;
        let in_bytes = |blocks: u64| signed(blocks.saturating_mul(disk.fragment_size()));
        Ok(Self {
            bytes: Supply { available: in_bytes(disk.blocks_available()), total: in_bytes(disk.blocks()) },
            inodes: Supply { available: signed(disk.files_free()), total: signed(disk.files()) },
        })
    }
}

fn bytes(amount: i64) -> Quantity {
    Quantity::from_units(amount, Notation::Binary)
}

/// A fact that not every machine gives.
fn line(file: impl AsRef<Path>) -> String {
    fs::read_to_string(file).unwrap_or_default().trim().into()
}
