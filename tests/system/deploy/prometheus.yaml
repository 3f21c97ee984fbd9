# The usual jobs, as a Prometheus in a pod has them: a service account's token, and the cluster's CA.
# Debian builds Prometheus without Kubernetes' discovery, so these name the addresses that it would find.
global: {scrape_interval: 2s}
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: apiserver
    scheme: https
    authorization: &token {credentials_file: token}
    tls_config: {ca_file: ca.crt, server_name: kubernetes}
    static_configs: [{targets: ["192.168.77.1:6443"]}]
  - job_name: kubelet
    scheme: https
    authorization: *token
    tls_config: &ca {ca_file: ca.crt}
    static_configs: &nodes [{targets: ["192.168.77.1:10250"]}]
  - job_name: cadvisor
    scheme: https
    metrics_path: /metrics/cadvisor
    authorization: *token
    tls_config: *ca
    static_configs: *nodes
  - job_name: troupe
    static_configs: [{targets: ["127.0.0.1:8081"]}]
