//! What the process uses, and how its actors fare. It is read at each scrape.

use std::{fmt, fs};

use jiff::Timestamp;
use nix::sys::resource::{Resource, UsageWho, getrlimit, getrusage};
use nix::sys::time::TimeValLike;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;

use crate::Supervisor;

pub struct ProcessCollector {
    started: Timestamp,
    supervisors: [Supervisor; 2],
}

impl ProcessCollector {
    pub fn new(supervisors: [Supervisor; 2]) -> Self {
        Self { started: Timestamp::now(), supervisors }
    }

    /// A figure that the kernel does not give is left out.
    fn encode_usage(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        if let Ok(usage) = getrusage(UsageWho::RUSAGE_SELF) {
            let seconds = (usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6;
            let family = encoder.encode_descriptor("process_cpu_seconds", "CPU time.", None, MetricType::Counter)?;
            ConstCounter::new(seconds).encode(family)?;
        }
        let open_files = fs::read_dir("/proc/self/fd").ok().map(|files| files.count() as f64);
        let max_files = getrlimit(Resource::RLIMIT_NOFILE).ok().map(|(soft, _)| soft as f64);
        let gauges = [
            ("process_start_time_seconds", "When the actors started.", Some(self.started.as_second() as f64)),
            ("process_resident_memory_bytes", "Resident memory.", resident_bytes()),
            ("process_open_fds", "Open files.", open_files),
            ("process_max_fds", "The limit on open files.", max_files),
        ];
        for (name, help, value) in gauges {
            let Some(value) = value else { continue };
            ConstGauge::new(value).encode(encoder.encode_descriptor(name, help, None, MetricType::Gauge)?)?;
        }
        Ok(())
    }

    fn encode_actors(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        let actors = Vec::from_iter(self.supervisors.iter().flat_map(Supervisor::health));
        let help = "Times that an actor failed, and was started afresh.";
        let mut restarts = encoder.encode_descriptor("troupe_actor_restarts", help, None, MetricType::Counter)?;
        for (actor, health) in &actors {
            ConstCounter::new(health.restarts).encode(restarts.encode_family(&[("actor", actor)])?)?;
        }
        Ok(())
    }
}

impl Collector for ProcessCollector {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        self.encode_usage(&mut encoder)?;
        self.encode_actors(&mut encoder)
    }
}

impl fmt::Debug for ProcessCollector {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("ProcessCollector").finish_non_exhaustive()
    }
}

fn resident_bytes() -> Option<f64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB"))?;
    Some(kibibytes.trim().parse::<f64>().ok()? * 1024.0)
}
