# Alerts for what Kubernetes' usual rules cannot know of. See docs/monitoring.md.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: troupe
spec:
  groups:
    - name: troupe
      rules:
        - alert: TroupeActorRestarting
          expr: increase(troupe_actor_restarts_total[5m]) > 3
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.actor }} keeps failing on {{ $labels.instance }}"
            description: Run `troupe status --verbose` for its last error.
        - alert: TroupeStoreFailing
          expr: |
            sum without (result) (rate(troupe_store_commits_total{result="error"}[5m]))
              / sum without (result) (rate(troupe_store_commits_total[5m])) > 0.05
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: "{{ $value | humanizePercentage }} of writes fail on {{ $labels.instance }}"
            description: Postgres is away, overloaded, or out of room.
        - alert: TroupeStoreSlow
          expr: histogram_quantile(0.99, rate(troupe_store_batch_duration_seconds_bucket[5m])) > 0.5
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "Transactions take {{ $value | humanizeDuration }} on {{ $labels.instance }}"
            description: Every write waits for one. Look at Postgres's disk, and at its synchronous standbys.
        - alert: TroupeDiskAlmostFull
          expr: troupe_store_disk_free_bytes < 4 * troupe_store_disk_reserve_bytes
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: "Postgres has {{ $value | humanize1024 }}B left on {{ $labels.instance }}"
            description: Once only the reserve is left, new objects are refused. Free some room.
        - alert: TroupeCompactionBehind
          expr: troupe_compaction_lag_seconds > 600
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "The log's compaction is {{ $value | humanizeDuration }} behind"
            description: The log grows until it catches up. The store's log says what holds it up.
        - alert: TroupeWorkQueueBehind
          expr: histogram_quantile(0.9, rate(workqueue_queue_duration_seconds_bucket[5m])) > 10
            and on (job, instance) group by (job, instance) (troupe_actor_restarts_total)
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "Work waits {{ $value | humanizeDuration }} in {{ $labels.name }} on {{ $labels.instance }}"
            description: The process is short of CPU, or its writes are slow.
        - alert: TroupeProxySyncFailing
          expr: increase(kubeproxy_sync_proxy_rules_nftables_sync_failures_total[2m]) > 0
          for: 10m
          labels: {severity: critical}
          annotations:
            summary: "The proxy cannot write its rules on {{ $labels.instance }}"
            description: Services and NetworkPolicies are out of date on that node. Its log has the error from nft.
