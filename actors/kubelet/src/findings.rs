//! What the kubelet's actors find out about the node, for its status and for admission.

use k8s_openapi::api::core::v1::ContainerImage;
use parking_lot::Mutex;

use crate::wakes::Wakes;

/// What is known of the host and belongs in the Node's status.
#[derive(Clone, Default, PartialEq)]
pub struct NodeFindings {
    /// Such as `containerd://1.7.0`, while the runtime can run pods.
    pub runtime: Option<String>,
    /// Whether the runtime obeys `supplementalGroupsPolicy`. One that does not know the field ignores it.
    pub has_strict_groups: bool,
    /// The runtime is set up to give containers no SELinux label.
    pub ignores_selinux: bool,
    pub pressures: Vec<Pressure>,
    pub images: Vec<ContainerImage>,
}

pub struct SharedFindings {
    current: Mutex<NodeFindings>,
    node_wakes: Wakes<()>,
}

impl SharedFindings {
    pub fn new(node_wakes: Wakes<()>) -> Self {
        Self { current: Mutex::default(), node_wakes }
    }

    pub fn read(&self) -> impl std::ops::Deref<Target = NodeFindings> {
        self.current.lock()
    }

    /// Changes the findings, and has the Node's status follow.
    pub fn update(&self, change: impl FnOnce(&mut NodeFindings)) {
        let mut findings = self.current.lock();
        let before = findings.clone();
        change(&mut findings);
        if *findings != before {
            self.node_wakes.wake(());
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pressure {
    Memory,
    Disk,
    Pids,
}

impl Pressure {
    pub const ALL: [Self; 3] = [Self::Memory, Self::Disk, Self::Pids];

    pub fn condition(self) -> &'static str {
        match self {
            Self::Memory => "MemoryPressure",
            Self::Disk => "DiskPressure",
            Self::Pids => "PIDPressure",
        }
    }

    /// The reason and the message of its condition.
    pub fn wording(self, holds: bool) -> (&'static str, &'static str) {
        match (self, holds) {
            (Self::Memory, true) => ("KubeletHasInsufficientMemory", "kubelet has insufficient memory available"),
            (Self::Memory, false) => ("KubeletHasSufficientMemory", "kubelet has sufficient memory available"),
            (Self::Disk, true) => ("KubeletHasDiskPressure", "kubelet has disk pressure"),
            (Self::Disk, false) => ("KubeletHasNoDiskPressure", "kubelet has no disk pressure"),
            (Self::Pids, true) => ("KubeletHasInsufficientPID", "kubelet has insufficient PID available"),
            (Self::Pids, false) => ("KubeletHasSufficientPID", "kubelet has sufficient PID available"),
        }
    }
}
