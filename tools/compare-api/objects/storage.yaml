# Valid objects that use most of their kind's fields. A status is one that could be written after the create.
claim:
  apiVersion: v1
  kind: PersistentVolumeClaim
  spec:
    accessModes: [ReadWriteOnce]
    resources: {requests: {storage: 2Gi}, limits: {storage: 3Gi}}
    selector: {matchLabels: {k: v}}
    storageClassName: fast
    volumeAttributesClassName: gold
    volumeMode: Block
    volumeName: v
    dataSource: {apiGroup: snapshot.storage.k8s.io, kind: VolumeSnapshot, name: s}
  status:
    phase: Bound
    accessModes: [ReadWriteOnce, ReadOnlyMany]
    capacity: {storage: 2Gi}
    allocatedResources: {storage: 2Gi}
    allocatedResourceStatuses: {storage: NodeResizePending}
    currentVolumeAttributesClassName: gold
pending-claim:
  apiVersion: v1
  kind: PersistentVolumeClaim
  metadata: {annotations: {volume.beta.kubernetes.io/storage-class: slow}}
  spec:
    accessModes: [ReadWriteOncePod]
    resources: {requests: {storage: 2Gi}}
    dataSourceRef: {apiGroup: example.com, kind: Backup, name: b}
volume:
  apiVersion: v1
  kind: PersistentVolume
  spec:
    accessModes: [ReadWriteMany]
    capacity: {storage: 1Gi}
    claimRef: {namespace: a, name: c}
    persistentVolumeReclaimPolicy: Delete
    storageClassName: fast
    volumeAttributesClassName: gold
    volumeMode: Block
    csi: {driver: csi.test, volumeHandle: h, controllerExpandSecretRef: {name: s, namespace: a}}
  status: {phase: Failed, reason: Lost}
local-volume:
  apiVersion: v1
  kind: PersistentVolume
  spec:
    accessModes: [ReadWriteOnce]
    capacity: {storage: 1Gi}
    persistentVolumeReclaimPolicy: Recycle
    local: {path: /a}
    nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: k, operator: In, values: [v]}]}]}}
storage-class:
  apiVersion: storage.k8s.io/v1
  kind: StorageClass
  metadata: {annotations: {storageclass.kubernetes.io/is-default-class: "true"}}
  provisioner: example.com/Disk
  parameters: {k: v}
  reclaimPolicy: Retain
  volumeBindingMode: WaitForFirstConsumer
  allowVolumeExpansion: true
  allowedTopologies: [{matchLabelExpressions: [{key: zone, values: [a]}]}]
attributes-class:
  {apiVersion: storage.k8s.io/v1, kind: VolumeAttributesClass, driverName: csi.test, parameters: {k: v}}
driver:
  apiVersion: storage.k8s.io/v1
  kind: CSIDriver
  spec:
    attachRequired: false
    podInfoOnMount: true
    fsGroupPolicy: File
    volumeLifecycleModes: [Ephemeral]
    tokenRequests: [{audience: a, expirationSeconds: 600}]
storage-node:
  apiVersion: storage.k8s.io/v1
  kind: CSINode
  spec: {drivers: [{name: csi.test, nodeID: a, topologyKeys: [example.com/zone], allocatable: {count: 1}}]}
capacity:
  apiVersion: storage.k8s.io/v1
  kind: CSIStorageCapacity
  storageClassName: fast
  capacity: 1Gi
  maximumVolumeSize: 1Gi
  nodeTopology: {matchLabels: {k: v}}
attachment:
  apiVersion: storage.k8s.io/v1
  kind: VolumeAttachment
  spec: {attacher: csi.test, nodeName: node, source: {persistentVolumeName: v}}
  status: {attached: true, attachmentMetadata: {k: v}, attachError: {message: late}}
device-class:
  apiVersion: resource.k8s.io/v1
  kind: DeviceClass
  spec: {selectors: [{cel: {expression: "true"}}], config: [{opaque: &opaque {driver: gpu.test, parameters: {k: v}}}]}
device-claim:
  apiVersion: resource.k8s.io/v1
  kind: ResourceClaim
  spec:
    devices:
      requests:
      - {name: a, exactly: {deviceClassName: gpu, allocationMode: ExactCount, count: 2}}
      - {name: b, firstAvailable: [{name: big, deviceClassName: gpu, allocationMode: All}]}
      constraints: [{requests: [a, b/big], matchAttribute: gpu.test/model}]
      config: [{requests: [a], opaque: *opaque}]
  status:
    allocation: {devices: {results: [{request: a, driver: gpu.test, pool: p, device: d}]}}
    reservedFor: [{resource: pods, name: p, uid: u}]
    devices: [{driver: gpu.test, pool: p, device: d}]
device-template:
  apiVersion: resource.k8s.io/v1
  kind: ResourceClaimTemplate
  spec: {metadata: {labels: {k: v}}, spec: {devices: {requests: [{name: a, exactly: {deviceClassName: gpu}}]}}}
device-slice:
  apiVersion: resource.k8s.io/v1
  kind: ResourceSlice
  spec:
    driver: gpu.test
    nodeName: node
    pool: {name: a/b, generation: 1, resourceSliceCount: 1}
    devices:
    - {name: d, attributes: {model: {string: m}, gpu.test/v: {version: 1.2.3}}, capacity: {memory: {value: 1Gi}}}
