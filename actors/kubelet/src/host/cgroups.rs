//! The cgroups above the containers' own: one for all pods, one for each QoS class, and one for each pod.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use parking_lot::Mutex;
use tokio::process::Command;
use troupe_model::pod::QosClass;

use super::{blocking, entries, run, unless_absent};
use crate::CgroupDriver;
use crate::error::{At, Result};

const CPU_PERIOD: i64 = 100_000;
const KILL_DELAY: Duration = Duration::from_millis(100);
const CLASSES: [QosClass; 3] = [QosClass::BestEffort, QosClass::Burstable, QosClass::Guaranteed];
const CONTROLLERS: [&str; 3] = ["cpu", "memory", "pids"];

#[derive(Clone)]
pub struct Cgroups {
    mount: PathBuf,
    /// cgroup v2.
    pub unified: bool,
    /// A runtime of the user's own has the last word, once it answers.
    driver: Arc<Mutex<CgroupDriver>>,
}

/// A cgroup, as the names on the way down to it.
#[derive(Clone, Debug, Default)]
pub struct Cgroup {
    names: Vec<String>,
    /// The id of a container, for the group that the runtime makes for it in its pod's.
    container: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct CgroupLimits {
    pub requested_millis: i64,
    pub cpu_millis: Option<i64>,
    pub memory: Option<i64>,
    pub pids: Option<i64>,
}

impl Cgroup {
    /// The group of the Guaranteed class is that of all pods.
    pub fn of_class(class: QosClass) -> Self {
        let tier = (class != QosClass::Guaranteed).then(|| class.name().to_lowercase());
        Self { names: ["kubepods".to_owned()].into_iter().chain(tier).collect(), container: None }
    }

    pub fn of_pod(uid: &str, class: QosClass) -> Self {
        let mut group = Self::of_class(class);
        group.names.push(format!("pod{uid}"));
        group
    }

    pub fn of_container(&self, id: &str) -> Self {
        Self { names: self.names.clone(), container: Some(id.into()) }
    }

    /// systemd nests slices by the dashes in their names.
    fn slice(names: &[String]) -> String {
        format!("{}.slice", names.iter().map(|name| name.replace('-', "_")).collect::<Vec<_>>().join("-"))
    }
}

impl CgroupLimits {
    pub const PERIOD: i64 = CPU_PERIOD;

    pub fn shares(&self) -> i64 {
        (self.requested_millis.saturating_mul(1024) / 1000).clamp(2, 262_144)
    }

    /// Microseconds in each period.
    pub fn quota(&self) -> Option<i64> {
        self.cpu_millis.map(|millis| millis.saturating_mul(CPU_PERIOD / 1000).max(1000))
    }

    fn weight(&self) -> i64 {
        1 + (self.shares() - 2) * 9999 / 262_142
    }
}

impl Cgroups {
    pub fn at(mount: &Path, driver: CgroupDriver) -> Self {
        Self {
            mount: mount.into(),
            unified: mount.join("cgroup.controllers").exists(),
            driver: Arc::new(driver.into()),
        }
    }

    pub fn of_host(driver: CgroupDriver) -> Self {
        Self::at(Path::new("/sys/fs/cgroup"), driver)
    }

    fn driver(&self) -> CgroupDriver {
        *self.driver.lock()
    }

    pub fn set_driver(&self, driver: CgroupDriver) {
        *self.driver.lock() = driver;
    }

    /// The path below a hierarchy's root.
    pub fn path(&self, Cgroup { names, container }: &Cgroup) -> String {
        let parts: Vec<_> = match self.driver() {
            CgroupDriver::Cgroupfs => names.iter().chain(container).cloned().collect(),
            CgroupDriver::Systemd => {
                let slices = (1..=names.len()).map(|depth| Cgroup::slice(&names[..depth]));
                slices.chain(container.iter().map(|id| format!("cri-containerd-{id}.scope"))).collect()
            }
        };
        parts.join("/")
    }

    pub(super) fn directory(&self, controller: &str, group: &Cgroup) -> PathBuf {
        self.mount.join(if self.unified { "" } else { controller }).join(self.path(group))
    }

    /// Makes the group if need be, and sets its limits.
    pub async fn limit(&self, group: Cgroup, limits: CgroupLimits) -> Result<()> {
        if self.driver() == CgroupDriver::Systemd {
            let or_none = |limit: Option<i64>| limit.map_or("infinity".into(), |limit| limit.to_string());
            let quota = limits.quota().map(|quota| format!("{}%", (quota - 1) / (CPU_PERIOD / 100) + 1));
            let properties = [
                format!("CPUWeight={}", limits.weight()),
                format!("CPUQuota={}", quota.unwrap_or_default()),
                format!("MemoryMax={}", or_none(limits.memory)),
                format!("TasksMax={}", or_none(limits.pids)),
            ];
            let unit = Cgroup::slice(&group.names);
            return run(Command::new("systemctl").args(["set-property", "--runtime", &unit]).args(properties)).await;
        }
        let cgroups = self.clone();
        blocking(move || cgroups.write_limits(&group, limits)).await
    }

    fn write_limits(&self, group: &Cgroup, limits: CgroupLimits) -> Result<()> {
        let or = |limit: Option<i64>, none: &str| limit.map_or(none.into(), |limit| limit.to_string());
        let files = if self.unified {
            self.delegate(group)?;
            [
                ("cpu", "weight", limits.weight().to_string()),
                ("cpu", "max", format!("{} {CPU_PERIOD}", or(limits.quota(), "max"))),
                ("memory", "max", or(limits.memory, "max")),
            ]
        } else {
            [
                ("cpu", "shares", limits.shares().to_string()),
                ("cpu", "cfs_quota_us", or(limits.quota(), "-1")),
                ("memory", "limit_in_bytes", or(limits.memory, "-1")),
            ]
        };
        let pids = limits.pids.map(|pids| ("pids", "max", pids.to_string()));
        for (controller, name, value) in files.into_iter().chain(pids) {
            let directory = self.directory(controller, group);
            let file = directory.join(format!("{controller}.{name}"));
            fs::create_dir_all(&directory).and_then(|()| fs::write(&file, value)).at(&file)?;
        }
        Ok(())
    }

    /// In v2 a group has only the controllers that each of its ancestors hands down.
    fn delegate(&self, Cgroup { names, .. }: &Cgroup) -> Result<()> {
        let wanted = CONTROLLERS.map(|controller| format!("+{controller}")).join(" ");
        (0..names.len()).try_for_each(|depth| {
            let directory = self.directory("", &Cgroup { names: names[..depth].to_vec(), container: None });
            let file = directory.join("cgroup.subtree_control");
            fs::create_dir_all(&directory).and_then(|()| fs::write(&file, &wanted)).at(&file)
        })
    }

    /// For a pod that the runtime has stopped. A process that is still there is one that the runtime lost track of.
    pub async fn remove_pod(&self, uid: &str) -> Result<()> {
        let groups = CLASSES.map(|class| Cgroup::of_pod(uid, class));
        if self.remove(groups.clone()).await.is_ok() {
            return Ok(());
        }
        groups.iter().try_for_each(|group| kill_all(&self.directory("pids", group)))?;
        tokio::time::sleep(KILL_DELAY).await;
        self.remove(groups).await
    }

    /// Removes the groups of the classes. It fails while a pod is left in them.
    pub async fn remove_classes(&self) -> Result<()> {
        self.remove(CLASSES.map(Cgroup::of_class)).await
    }

    async fn remove(&self, groups: [Cgroup; 3]) -> Result<()> {
        if self.driver() == CgroupDriver::Systemd {
            for group in groups.iter().filter(|group| self.directory("memory", group).exists()) {
                for verb in ["stop", "revert"] {
                    run(Command::new("systemctl").args([verb, &Cgroup::slice(&group.names)])).await?;
                }
            }
        }
        let mount = self.mount.clone();
        let unified = self.unified;
        let paths = groups.map(|group| self.path(&group));
        blocking(move || {
            // In v1 the runtime has made the group in every hierarchy, not only in those that have limits.
            let hierarchies = if unified { vec![mount] } else { entries(&mount)? };
            let mut directories = hierarchies.iter().flat_map(|root| paths.iter().map(|path| root.join(path)));
            directories.try_for_each(|directory| remove_with_children(&directory))
        })
        .await
    }
}

fn kill_all(group: &Path) -> Result<()> {
    for directory in entries(group)?.into_iter().chain([group.into()]) {
        let listed = fs::read_to_string(directory.join("cgroup.procs")).unwrap_or_default();
        // One in another PID namespace is listed as 0, and any may just have ended.
        for process in listed.lines().filter_map(|id| id.parse().ok()).filter(|id| *id > 0) {
            let _ = kill(Pid::from_raw(process), Signal::SIGKILL);
        }
    }
    Ok(())
}

/// A container whose runtime died while removing it leaves its empty group behind.
fn remove_with_children(group: &Path) -> Result<()> {
    let children = entries(group)?.into_iter().filter(|entry| entry.is_dir());
    children.chain([group.into()]).try_for_each(|directory| unless_absent(fs::remove_dir(&directory)).at(&directory))
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMITS: CgroupLimits =
        CgroupLimits { requested_millis: 500, cpu_millis: Some(250), memory: Some(1 << 26), pids: None };

    /// Sets the limits of one pod in a directory laid out like the kernel's, and reads `files` back.
    async fn written<const N: usize>(unified: bool, files: [&str; N]) -> [String; N] {
        let mount = tempfile::tempdir().unwrap();
        if unified {
            fs::write(mount.path().join("cgroup.controllers"), "cpu memory pids").unwrap();
        }
        let cgroups = Cgroups::at(mount.path(), CgroupDriver::Cgroupfs);
        cgroups.limit(Cgroup::of_pod("a", QosClass::Burstable), LIMITS).await.unwrap();
        files.map(|file| fs::read_to_string(mount.path().join(file.replace("POD", "kubepods/burstable/poda"))).unwrap())
    }

    #[tokio::test]
    async fn limits_reach_the_files_of_both_versions() {
        let v1 = ["cpu/POD/cpu.shares", "cpu/POD/cpu.cfs_quota_us", "memory/POD/memory.limit_in_bytes"];
        assert_eq!(written(false, v1).await, ["512", "25000", "67108864"]);
        let v2 = ["POD/cpu.weight", "POD/cpu.max", "POD/memory.max", "kubepods/burstable/cgroup.subtree_control"];
        assert_eq!(written(true, v2).await, ["20", "25000 100000", "67108864", "+cpu +memory +pids"]);
    }

    #[test]
    fn systemd_slices_repeat_their_parents() {
        let path = Cgroups::of_host(CgroupDriver::Systemd).path(&Cgroup::of_pod("a-b", QosClass::BestEffort));
        assert_eq!(path, "kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-poda_b.slice");
    }
}
