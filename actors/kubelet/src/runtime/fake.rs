use crate::Settings;
use std::path::Path;
pub fn settings(data_dir: &Path) -> Settings {
    Settings {
        node_name: "node-1".into(),
        address: [192, 0, 2, 1].into(),
        data_dir: data_dir.into(),
        cri_socket: data_dir.join("cri.sock"),
        cluster_dns: Some([10, 96, 0, 10].into()),
        cluster_domain: "cluster.local".into(),
        tuning: Default::default(),
    }
}
