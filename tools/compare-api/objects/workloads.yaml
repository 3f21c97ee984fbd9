# Valid objects that use most of their kind's fields. A status is one that could be written after the create.
deployment:
  apiVersion: apps/v1
  kind: Deployment
  metadata: {labels: {app: a}, annotations: {note: text}}
  spec:
    replicas: 2
    minReadySeconds: 1
    revisionHistoryLimit: 3
    progressDeadlineSeconds: 60
    paused: true
    strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 0, maxUnavailable: 10%}}
    selector: {matchLabels: {app: a}, matchExpressions: [{key: tier, operator: NotIn, values: [db]}]}
    template: &template
      metadata: {labels: {app: a}}
      spec: {restartPolicy: Always, containers: [{name: app, image: app}]}
  status:
    {observedGeneration: 1, replicas: 3, updatedReplicas: 2, readyReplicas: 2, availableReplicas: 1, collisionCount: 1}
replica-set:
  apiVersion: apps/v1
  kind: ReplicaSet
  spec: {replicas: 2, minReadySeconds: 1, selector: &selector {matchLabels: {app: a}}, template: *template}
  status: {replicas: 3, fullyLabeledReplicas: 3, readyReplicas: 2, availableReplicas: 1}
replication-controller:
  apiVersion: v1
  kind: ReplicationController
  spec: {replicas: 2, minReadySeconds: 1, selector: {app: a}, template: *template}
  status: {replicas: 3, fullyLabeledReplicas: 3, readyReplicas: 2, availableReplicas: 1}
daemon-set:
  apiVersion: apps/v1
  kind: DaemonSet
  spec:
    minReadySeconds: 1
    revisionHistoryLimit: 1
    updateStrategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 10%, maxUnavailable: 0}}
    selector: *selector
    template: *template
  status: {currentNumberScheduled: 1, desiredNumberScheduled: 2, numberReady: 1, numberAvailable: 1, collisionCount: 1}
stateful-set:
  apiVersion: apps/v1
  kind: StatefulSet
  spec:
    replicas: 2
    serviceName: db
    podManagementPolicy: Parallel
    revisionHistoryLimit: 1
    ordinals: {start: 1}
    updateStrategy: {type: RollingUpdate, rollingUpdate: {partition: 1, maxUnavailable: 2}}
    persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete}
    selector: *selector
    template:
      metadata: {labels: {app: a}}
      spec: {containers: [{name: app, image: app, volumeMounts: [{name: data, mountPath: /data}]}]}
    volumeClaimTemplates:
    - {metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}
  status: {replicas: 3, readyReplicas: 2, currentReplicas: 2, availableReplicas: 1, collisionCount: 1}
revision:
  apiVersion: apps/v1
  kind: ControllerRevision
  metadata: {ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: d, uid: u, controller: true}]}
  revision: 1
  data: {spec: a}
indexed-job:
  apiVersion: batch/v1
  kind: Job
  spec:
    completionMode: Indexed
    completions: 5
    parallelism: 2
    backoffLimitPerIndex: 1
    maxFailedIndexes: 2
    activeDeadlineSeconds: 60
    ttlSecondsAfterFinished: 1
    managedBy: example.com/queue
    podReplacementPolicy: Failed
    successPolicy: {rules: [{succeededIndexes: "0,2-3", succeededCount: 2}]}
    podFailurePolicy:
      rules:
      - {action: FailIndex, onExitCodes: {containerName: app, operator: In, values: [1, 2]}}
      - {action: Ignore, onPodConditions: [{type: DisruptionTarget}]}
    template: &once
      metadata: {labels: {app: a}}
      spec: {restartPolicy: Never, nodeSelector: {disk: ssd}, containers: [{name: app, image: app}]}
  status:
    startTime: "2020-01-01T00:00:00Z"
    completionTime: "2020-01-01T00:05:03Z"
    succeeded: 2
    failed: 1
    completedIndexes: "0,2"
    failedIndexes: "1"
    conditions: [{type: SuccessCriteriaMet, status: "True"}, {type: Complete, status: "True"}]
suspended-job:
  apiVersion: batch/v1
  kind: Job
  metadata: {labels: {own: label}}
  spec: {suspend: true, parallelism: 3, manualSelector: true, selector: *selector, template: *once}
  status:
    active: 2
    ready: 1
    terminating: 1
    succeeded: 1
    uncountedTerminatedPods: {succeeded: [a], failed: [b]}
    conditions: [{type: Suspended, status: "True"}]
cron-job:
  apiVersion: batch/v1
  kind: CronJob
  spec:
    schedule: "*/5 * * * *"
    timeZone: Europe/Paris
    concurrencyPolicy: Forbid
    startingDeadlineSeconds: 10
    successfulJobsHistoryLimit: 1
    suspend: true
    jobTemplate: {metadata: {labels: {k: v}}, spec: {backoffLimit: 1, manualSelector: false, template: *once}}
  status: {active: [{name: a}]}
autoscaler:
  apiVersion: autoscaling/v2
  kind: HorizontalPodAutoscaler
  spec:
    scaleTargetRef: &target {apiVersion: apps/v1, kind: Deployment, name: web}
    minReplicas: 2
    maxReplicas: 4
    metrics:
    - {type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 50}}}
    - type: Object
      object:
        describedObject: {apiVersion: v1, kind: Service, name: web}
        metric: {name: hits}
        target: {type: Value, value: 1k}
    - {type: Pods, pods: {metric: {name: load, selector: *selector}, target: {type: AverageValue, averageValue: "1"}}}
    - {type: External, external: {metric: {name: queue}, target: {type: AverageValue, averageValue: "30"}}}
    - type: ContainerResource
      containerResource: {name: memory, container: app, target: {type: AverageValue, averageValue: 1Gi}}
    behavior:
      scaleUp: {stabilizationWindowSeconds: 5, selectPolicy: Min, policies: [{type: Pods, value: 1, periodSeconds: 60}]}
  status:
    currentReplicas: 2
    desiredReplicas: 3
    conditions: [{type: AbleToScale, status: "True", reason: Ready}]
    currentMetrics:
    - {type: Resource, resource: {name: cpu, current: {averageUtilization: 60, averageValue: 60m}}}
    - type: Object
      object: {describedObject: {kind: Service, name: web}, metric: {name: hits}, current: {value: "5"}}
older-autoscaler:
  apiVersion: autoscaling/v1
  kind: HorizontalPodAutoscaler
  spec: {scaleTargetRef: *target, minReplicas: 2, maxReplicas: 4, targetCPUUtilizationPercentage: 50}
  status: {currentReplicas: 2, desiredReplicas: 3, currentCPUUtilizationPercentage: 60}
budget:
  apiVersion: policy/v1
  kind: PodDisruptionBudget
  spec: {minAvailable: 50%, selector: *selector, unhealthyPodEvictionPolicy: AlwaysAllow}
  status:
    disruptionsAllowed: 1
    expectedPods: 2
    conditions: [{type: DisruptionAllowed, status: "True", reason: Enough, lastTransitionTime: "2020-01-01T00:00:00Z"}]
