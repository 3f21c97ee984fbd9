//! The kubelet, with real containers.
