# Valid objects that use most of their kind's fields. A status is one that could be written after the create.
config-map: {apiVersion: v1, kind: ConfigMap, immutable: true, data: {a.txt: text}, binaryData: {b: dg==}}
secret:
  apiVersion: v1
  kind: Secret
  type: kubernetes.io/dockerconfigjson
  immutable: true
  data: {a: dg==}
  stringData: {.dockerconfigjson: "{}"}
password: {apiVersion: v1, kind: Secret, type: kubernetes.io/basic-auth, stringData: {username: ann}}
account: {apiVersion: v1, kind: ServiceAccount, secrets: [{name: s, namespace: other}], imagePullSecrets: [{name: s}]}
namespace: {apiVersion: v1, kind: Namespace, spec: {finalizers: [example.com/hold]}, status: {phase: Active}}
node:
  apiVersion: v1
  kind: Node
  metadata: {labels: {node-role.kubernetes.io/edge: "", kubernetes.io/role: worker}}
  spec:
    podCIDR: 10.1.0.0/24
    podCIDRs: [10.1.0.0/24, "fd00::/64"]
    providerID: cloud://a
    unschedulable: true
    taints: [{key: k, value: v, effect: NoSchedule}]
  status:
    capacity: {cpu: "2", pods: "10"}
    addresses: [{type: InternalIP, address: 10.0.0.1}]
    conditions: [{type: Ready, status: "True"}]
    nodeInfo: {kubeletVersion: v1, osImage: Linux}
limit-range:
  apiVersion: v1
  kind: LimitRange
  spec:
    limits:
    - type: Container
      min: {cpu: 100m}
      max: {cpu: "2", example.com/gpu: "1"}
      default: {cpu: "1"}
      defaultRequest: {cpu: 200m}
      maxLimitRequestRatio: {cpu: "4"}
    - {type: Pod, max: {memory: 1Gi}}
    - {type: PersistentVolumeClaim, min: {storage: 1Gi}}
quota:
  apiVersion: v1
  kind: ResourceQuota
  spec:
    hard: {pods: "5", requests.cpu: "1", limits.cpu: "2", count/jobs.batch: "1"}
    scopes: [NotTerminating]
    scopeSelector: {matchExpressions: [{scopeName: PriorityClass, operator: In, values: [high]}]}
  status: {hard: {pods: "5", limits.cpu: "2"}, used: {pods: "1"}}
event:
  apiVersion: v1
  kind: Event
  involvedObject: {kind: Pod, name: p, namespace: default, fieldPath: spec}
  type: Normal
  reason: Started
  message: " It started. "
  count: 2
  source: {component: kubelet, host: node}
newer-event:
  apiVersion: events.k8s.io/v1
  kind: Event
  regarding: {kind: Pod, name: p, namespace: default}
  eventTime: "2020-01-01T00:00:00.000000Z"
  series: {count: 2, lastObservedTime: "2020-01-01T00:00:01.000000Z"}
  type: Warning
  action: Start
  reason: Failed
  note: It failed.
  reportingController: example.com/robot
  reportingInstance: robot-1
lease:
  apiVersion: coordination.k8s.io/v1
  kind: Lease
  spec: {holderIdentity: a, leaseDurationSeconds: 10, leaseTransitions: 1, strategy: OldestEmulationVersion}
priority-class:
  {apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, value: 10, globalDefault: false, preemptionPolicy: Never}
runtime-class:
  apiVersion: node.k8s.io/v1
  kind: RuntimeClass
  handler: sandbox
  overhead: {podFixed: {cpu: 10m}}
  scheduling: {nodeSelector: {k: v}, tolerations: [{key: k, operator: Exists}]}
role:
  apiVersion: rbac.authorization.k8s.io/v1
  kind: Role
  rules: [{apiGroups: [""], resources: [pods], resourceNames: [p], verbs: [get]}]
cluster-role:
  apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRole
  aggregationRule: {clusterRoleSelectors: [{matchLabels: {k: v}}]}
  rules: [{nonResourceURLs: [/metrics], verbs: [get]}]
role-binding:
  apiVersion: rbac.authorization.k8s.io/v1
  kind: RoleBinding
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: r}
  subjects: [{kind: User, name: ann}, {kind: ServiceAccount, name: robot}]
cluster-role-binding:
  apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRoleBinding
  roleRef: {kind: ClusterRole, name: r}
  subjects: [{kind: Group, apiGroup: rbac.authorization.k8s.io, name: g}, {kind: ServiceAccount, name: a, namespace: b}]
signing-request:
  apiVersion: certificates.k8s.io/v1
  kind: CertificateSigningRequest
  spec:
    signerName: example.com/signer
    usages: [client auth]
    expirationSeconds: 3600
    request: "LS0tLS1CRUdJTiBDRVJUSUZJQ0FURSBSRVFVRVNULS0tLS0KTUlISU1IQUNBUUF3RGpFTU1Bb0dBMVVFQXd3RFlXNXVNRmt3RXdZ\
      SEtvWkl6ajBDQVFZSUtvWkl6ajBEQVFjRApRZ0FFWU1MbFZCcmFXclMvUVlUM1FuLzFIa09wV3lGZW5FSmY3bnlEemlRaVB4ZzNZ\
      ckF1VzNCNDdtSys3dStNCkdCL3lONFBnMmZ3V0FORVRJdDJhNDQwU3c2QUFNQW9HQ0NxR1NNNDlCQU1DQTBnQU1FVUNJUUNiMC94\
      ZXpONHIKRGRYd0IzUHdyNDk5SXRoVzJwNlUzWDhGM0Eyd1ZCWkVDZ0lnRHI1dkt5cjJQWE1VUDN6b3UyUldFMzN0bUV3MAoxUlJ2\
      RmU3NGFOQUFCdE09Ci0tLS0tRU5EIENFUlRJRklDQVRFIFJFUVVFU1QtLS0tLQo="
  status: {conditions: [{type: Failed, status: "True", reason: Broken}]}
access-review:
  apiVersion: authorization.k8s.io/v1
  kind: SubjectAccessReview
  metadata: {name: ""}
  spec:
    user: ann
    resourceAttributes:
      verb: list
      resource: pods
      fieldSelector: {rawSelector: a=b}
      labelSelector: {requirements: [{key: k, operator: In, values: [v]}]}
local-access-review:
  apiVersion: authorization.k8s.io/v1
  kind: LocalSubjectAccessReview
  metadata: {name: ""}
  spec: {groups: [g], resourceAttributes: {namespace: default, verb: get}}
