//! What the kernel has counted for a cgroup, in either version. A group that is not there gives zeros.

use std::collections::BTreeMap;
use std::fs;

use super::{Cgroup, Cgroups, figure, name_of};

/// Version 1 shows no limit as the largest whole number of pages.
const NO_MEMORY_LIMIT: i64 = 1 << 62;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct CgroupUsage {
    pub cpu_nanos: i64,
    pub memory: i64,
    /// The memory that cannot simply be dropped.
    pub working_set: i64,
    pub rss: i64,
    pub pids: i64,
}

/// What only monitoring asks for.
#[derive(Debug, Default, PartialEq)]
pub struct CgroupDetails {
    /// Microseconds in each period.
    pub cpu_quota: Option<i64>,
    pub periods: i64,
    pub throttled_periods: i64,
    pub throttled_nanos: i64,
    pub memory_limit: Option<i64>,
    pub cache: i64,
    pub swap: i64,
    pub oom_kills: i64,
    pub disks: Vec<DiskIo>,
}

#[derive(Debug, Default, PartialEq)]
pub struct DiskIo {
    /// `MAJOR:MINOR`.
    number: String,
    pub reads: i64,
    pub read_bytes: i64,
    pub writes: i64,
    pub written_bytes: i64,
}

impl DiskIo {
    /// Such as `/dev/sda`.
    pub fn device(&self) -> String {
        let named = fs::read_link(format!("/sys/dev/block/{}", self.number));
        named.map_or_else(|_| self.number.clone(), |path| format!("/dev/{}", name_of(&path)))
    }
}

impl Cgroups {
    fn read(&self, group: &Cgroup, controller: &str, name: &str) -> String {
        fs::read_to_string(self.directory(controller, group).join(format!("{controller}.{name}"))).unwrap_or_default()
    }

    /// The number with which a file begins, which `max` is not.
    fn number(&self, group: &Cgroup, controller: &str, name: &str) -> Option<i64> {
        self.read(group, controller, name).split_whitespace().next()?.parse().ok()
    }

    pub fn usage(&self, group: &Cgroup) -> CgroupUsage {
        let number = |controller, name| self.number(group, controller, name).unwrap_or(0);
        let (cpu_nanos, memory, names) = if self.unified {
            let micros = figure(&self.read(group, "cpu", "stat"), "usage_usec").unwrap_or(0);
            (micros.saturating_mul(1000), number("memory", "current"), ["inactive_file", "anon"])
        } else {
            (number("cpuacct", "usage"), number("memory", "usage_in_bytes"), ["total_inactive_file", "total_rss"])
        };
        let table = self.read(group, "memory", "stat");
        let [inactive, rss] = names.map(|name| figure(&table, name).unwrap_or(0));
        CgroupUsage { cpu_nanos, memory, working_set: (memory - inactive).max(0), rss, pids: number("pids", "current") }
    }

    pub fn details(&self, group: &Cgroup) -> CgroupDetails {
        let read = |controller, name| self.read(group, controller, name);
        let number = |controller, name| self.number(group, controller, name);
        let count = |table: &str, name| figure(table, name).unwrap_or(0);
        let cpu = read("cpu", "stat");
        let memory = read("memory", "stat");
        let common = CgroupDetails {
            periods: count(&cpu, "nr_periods"),
            throttled_periods: count(&cpu, "nr_throttled"),
            ..Default::default()
        };
        if self.unified {
            CgroupDetails {
                cpu_quota: number("cpu", "max"),
                throttled_nanos: count(&cpu, "throttled_usec").saturating_mul(1000),
                memory_limit: number("memory", "max"),
                cache: count(&memory, "file"),
                swap: number("memory", "swap.current").unwrap_or(0),
                oom_kills: count(&read("memory", "events"), "oom_kill"),
                disks: read("io", "stat").lines().filter_map(disk_of_v2).collect(),
                ..common
            }
        } else {
            let calls = read("blkio", "throttle.io_serviced_recursive");
            CgroupDetails {
                cpu_quota: number("cpu", "cfs_quota_us").filter(|quota| *quota > 0),
                throttled_nanos: count(&cpu, "throttled_time"),
                memory_limit: number("memory", "limit_in_bytes").filter(|limit| *limit < NO_MEMORY_LIMIT),
                cache: count(&memory, "total_cache"),
                swap: count(&memory, "total_swap"),
                oom_kills: count(&read("memory", "oom_control"), "oom_kill"),
                disks: disks_of_v1(&calls, &read("blkio", "throttle.io_service_bytes_recursive")),
                ..common
            }
        }
    }

    /// One of the group's own processes. One in another PID namespace is listed as 0.
    pub fn any_process(&self, group: &Cgroup) -> Option<i32> {
        let listed = fs::read_to_string(self.directory("pids", group).join("cgroup.procs")).ok()?;
        listed.lines().filter_map(|id| id.parse().ok()).find(|id| *id > 0)
    }
}

/// From a row such as `8:0 rbytes=1 wbytes=2 rios=3 wios=4`.
fn disk_of_v2(row: &str) -> Option<DiskIo> {
    let count = |name: &str| row.split(' ').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('=')?.parse().ok());
    Some(DiskIo {
        number: row.split(' ').next()?.into(),
        reads: count("rios")?,
        read_bytes: count("rbytes")?,
        writes: count("wios")?,
        written_bytes: count("wbytes")?,
    })
}

/// From two tables of rows such as `8:0 Read 1`.
fn disks_of_v1(calls: &str, bytes: &str) -> Vec<DiskIo> {
    let by_disk = |table: &str, operation: &str| -> BTreeMap<String, i64> {
        let rows = table.lines().filter_map(|row| row.split_once(' '));
        rows.filter_map(|(disk, rest)| Some((disk.into(), figure(rest, operation)?))).collect()
    };
    let tables = [by_disk(calls, "Read"), by_disk(bytes, "Read"), by_disk(calls, "Write"), by_disk(bytes, "Write")];
    let disks = tables[0].keys().map(|number| {
        let [reads, read_bytes, writes, written_bytes] =
            tables.each_ref().map(|it| it.get(number).copied().unwrap_or(0));
        DiskIo { number: number.clone(), reads, read_bytes, writes, written_bytes }
    });
    // Version 1 lists every disk of the machine.
    disks.filter(|disk| disk.reads > 0 || disk.writes > 0).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::CgroupDriver;

    fn read(files: &[(&str, &str)]) -> (CgroupUsage, CgroupDetails) {
        let mount = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let file = mount.path().join(name);
            fs::create_dir_all(file.parent().unwrap()).and_then(|()| fs::write(file, text)).unwrap();
        }
        let cgroups = Cgroups::at(mount.path(), CgroupDriver::Cgroupfs);
        (cgroups.usage(&Cgroup::default()), cgroups.details(&Cgroup::default()))
    }

    #[test]
    fn both_versions_give_the_same_figures_and_the_working_set_leaves_out_inactive_files() {
        let v2 = read(&[
            ("cgroup.controllers", ""),
            ("cpu.stat", "usage_usec 7\nnr_periods 9\nnr_throttled 2\nthrottled_usec 3\n"),
            ("cpu.max", "25000 100000\n"),
            ("memory.current", "100\n"),
            ("memory.max", "max\n"),
            ("memory.stat", "anon 60\nfile 35\ninactive_anon 1\ninactive_file 30\n"),
            ("memory.events", "oom 5\noom_kill 1\n"),
            ("io.stat", "8:0 rbytes=10 wbytes=20 rios=1 wios=2 dbytes=0 dios=0\n7:0 \n"),
        ]);
        let v1 = read(&[
            ("cpuacct/cpuacct.usage", "7000\n"),
            ("cpu/cpu.stat", "nr_periods 9\nnr_throttled 2\nthrottled_time 3000\n"),
            ("cpu/cpu.cfs_quota_us", "25000\n"),
            ("memory/memory.usage_in_bytes", "100\n"),
            ("memory/memory.limit_in_bytes", "9223372036854771712\n"),
            ("memory/memory.stat", "total_rss 60\ntotal_cache 35\ntotal_inactive_file 30\n"),
            ("memory/memory.oom_control", "oom_kill_disable 0\noom_kill 1\n"),
            ("blkio/blkio.throttle.io_serviced_recursive", "7:0 Read 0\n8:0 Read 1\n8:0 Write 2\nTotal 3\n"),
            ("blkio/blkio.throttle.io_service_bytes_recursive", "8:0 Read 10\n8:0 Write 20\nTotal 30\n"),
        ]);
        let usage = CgroupUsage { cpu_nanos: 7000, memory: 100, working_set: 70, rss: 60, pids: 0 };
        let details = CgroupDetails {
            cpu_quota: Some(25_000),
            periods: 9,
            throttled_periods: 2,
            throttled_nanos: 3000,
            memory_limit: None,
            cache: 35,
            swap: 0,
            oom_kills: 1,
            disks: vec![DiskIo { number: "8:0".into(), reads: 1, read_bytes: 10, writes: 2, written_bytes: 20 }],
        };
        assert_eq!(v1, v2);
        assert_eq!(v2, (usage, details));
    }
}
