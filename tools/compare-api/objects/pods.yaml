# Valid objects that use most of their kind's fields. A status is one that could be written after the create.
containers:
  apiVersion: v1
  kind: Pod
  metadata:
    labels: {app: a}
    annotations: {example.com/note: text, controller.kubernetes.io/pod-deletion-cost: "5"}
    finalizers: [example.com/hold]
    ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: r, uid: u, controller: true}]
  spec:
    restartPolicy: OnFailure
    terminationGracePeriodSeconds: 20
    activeDeadlineSeconds: 100
    readinessGates: [{conditionType: example.com/gate}]
    resourceClaims: [{name: gpu, resourceClaimName: gpu}, {name: nic, resourceClaimTemplateName: nic}]
    volumes: [{name: data}, {name: disk, persistentVolumeClaim: {claimName: disk}}]
    initContainers:
    - {name: setup, image: "setup:1"}
    - {name: proxy, image: proxy, restartPolicy: Always, readinessProbe: {tcpSocket: {port: 81}}}
    containers:
    - name: app
      image: "app:1"
      imagePullPolicy: Never
      terminationMessagePolicy: File
      ports: [{name: web, containerPort: 80, hostPort: 8080, hostIP: 10.0.0.1, protocol: TCP}]
      env:
      - {name: A, value: a}
      - {name: B, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: "metadata.labels['app']"}}}
      - {name: C, valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: 1Mi}}}
      - {name: D, valueFrom: {configMapKeyRef: {name: c, key: k}}}
      envFrom: [{prefix: P_, secretRef: {name: s}}]
      resources:
        limits: {cpu: "1", memory: 1Gi, example.com/gpu: "1", hugepages-2Mi: 4Mi}
        requests: {cpu: 100m, example.com/gpu: "1"}
        claims: [{name: gpu, request: first}]
      resizePolicy: [{resourceName: cpu, restartPolicy: NotRequired}]
      volumeMounts:
      - {name: data, mountPath: /a, subPath: a, readOnly: true, recursiveReadOnly: Enabled, mountPropagation: None}
      - {name: data, mountPath: /b, subPathExpr: $(A)}
      volumeDevices: [{name: disk, devicePath: /dev/a}]
      livenessProbe:
        httpGet: {path: /, port: web, scheme: HTTP, httpHeaders: [{name: X-A, value: b}]}
        successThreshold: 1
        terminationGracePeriodSeconds: 5
      readinessProbe: {grpc: {port: 90}, initialDelaySeconds: 1, periodSeconds: 2}
      startupProbe: {exec: {command: [check]}}
      lifecycle: {postStart: {exec: {command: [start]}}, preStop: {sleep: {seconds: 5}}}
  status:
    phase: Running
    observedGeneration: 1
    nominatedNodeName: node
    hostIP: 10.0.0.1
    hostIPs: [{ip: 10.0.0.1}]
    podIP: 10.1.0.1
    podIPs: [{ip: 10.1.0.1}, {ip: "fd00::1"}]
    conditions: [{type: Initialized, status: "True"}, {type: example.com/gate, status: "True", observedGeneration: 1}]
    resourceClaimStatuses: [{name: nic, resourceClaimName: nic-a}]
    initContainerStatuses:
    - {name: setup, restartCount: 1, state: {terminated: {exitCode: 0, reason: Completed}}}
    - {name: proxy, started: true, ready: true, restartCount: 2, state: {running: {}}}
    containerStatuses: [{name: app, ready: true, restartCount: 3, state: {running: {}}, resources: {}}]
placement:
  apiVersion: v1
  kind: Pod
  metadata: {labels: {app: a, tenant: t}}
  spec:
    containers: [{name: app, image: app}]
    nodeSelector: {disk: ssd}
    schedulingGates: [{name: example.com/gate}]
    schedulerName: other
    priorityClassName: high
    preemptionPolicy: Never
    runtimeClassName: sandbox
    overhead: {cpu: 10m}
    tolerations: [{key: k, operator: Equal, value: v, effect: NoExecute, tolerationSeconds: 5}, {operator: Exists}]
    topologySpreadConstraints:
    - maxSkew: 1
      topologyKey: zone
      whenUnsatisfiable: DoNotSchedule
      minDomains: 2
      nodeAffinityPolicy: Honor
      matchLabelKeys: [tenant]
      labelSelector: {matchLabels: {app: a}}
    affinity:
      nodeAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
          nodeSelectorTerms:
          - matchExpressions: [{key: k, operator: In, values: [v]}, {key: cores, operator: Gt, values: ["2"]}]
            matchFields: [{key: metadata.name, operator: In, values: [node]}]
        preferredDuringSchedulingIgnoredDuringExecution:
        - {weight: 1, preference: {matchExpressions: [{key: beta.kubernetes.io/os, operator: NotIn, values: [v]}]}}
      podAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
        - topologyKey: zone
          namespaces: [other]
          namespaceSelector: {matchExpressions: [{key: k, operator: Exists}]}
          labelSelector: {matchLabels: {role: db}}
          matchLabelKeys: [app]
          mismatchLabelKeys: [tenant]
      podAntiAffinity:
        preferredDuringSchedulingIgnoredDuringExecution: [{weight: 100, podAffinityTerm: {topologyKey: zone}}]
security:
  apiVersion: v1
  kind: Pod
  metadata:
    annotations:
      container.apparmor.security.beta.kubernetes.io/app: localhost/p
      seccomp.security.alpha.kubernetes.io/pod: localhost/a.json
  spec:
    os: {name: linux}
    hostUsers: false
    hostPID: false
    hostIPC: false
    hostNetwork: false
    shareProcessNamespace: true
    serviceAccountName: robot
    hostname: a
    subdomain: b
    dnsPolicy: None
    dnsConfig: {nameservers: [10.0.0.1], searches: [a.test.], options: [{name: ndots, value: "2"}]}
    hostAliases: [{ip: 10.0.0.2, hostnames: [a.test]}]
    imagePullSecrets: [{name: s}]
    resources: {limits: {cpu: "2", memory: 2Gi}, requests: {cpu: "1"}}
    securityContext:
      runAsUser: 1
      fsGroup: 2
      supplementalGroups: [3]
      supplementalGroupsPolicy: Strict
      fsGroupChangePolicy: Always
      seLinuxChangePolicy: Recursive
      sysctls: [{name: net.core.somaxconn, value: "1"}, {name: kernel.shmmax, value: "1"}]
      seccompProfile: {type: Localhost, localhostProfile: a.json}
      appArmorProfile: {type: RuntimeDefault}
    containers:
    - name: app
      image: app
      resources: {limits: {cpu: "1", memory: 1Gi}}
      securityContext:
        privileged: false
        allowPrivilegeEscalation: false
        procMount: Unmasked
        runAsGroup: 1
        capabilities: {add: [NET_ADMIN]}
        appArmorProfile: {type: Localhost, localhostProfile: p}
  status:
    phase: Succeeded
    containerStatuses: [{name: app, state: {terminated: {exitCode: 0, reason: Completed}}}]
windows:
  apiVersion: v1
  kind: Pod
  spec:
    os: {name: windows}
    hostNetwork: true
    nodeName: node
    restartPolicy: Never
    securityContext: {windowsOptions: {hostProcess: true, runAsUserName: 'corp\ann', gmsaCredentialSpecName: g}}
    initContainers: [{name: setup, image: setup, ports: [{containerPort: 81}]}]
    containers:
    - {name: app, image: app, ports: [{containerPort: 80}], securityContext: {windowsOptions: {hostProcess: true}}}
  status:
    phase: Pending
    reason: Slow
    initContainerStatuses: [{name: setup, restartCount: 1, state: {terminated: {exitCode: 1, signal: 9}}}]
    containerStatuses: [{name: app, state: {waiting: {reason: PodInitializing}}}]
volumes:
  apiVersion: v1
  kind: PodTemplate
  template:
    metadata: {labels: {app: a}, annotations: {container.apparmor.security.beta.kubernetes.io/app: runtime/default}}
    spec:
      containers: [{name: app, image: app, volumeMounts: [{name: b, mountPath: /b}]}]
      volumes:
      - {name: a, emptyDir: {medium: Memory, sizeLimit: 1Gi}}
      - {name: b, hostPath: {path: /b, type: Directory}}
      - {name: c, secret: {secretName: s, defaultMode: 256, items: [{key: k, path: p, mode: 256}]}}
      - {name: d, configMap: {name: c, items: [{key: k, path: p}, {key: l, path: p/q}]}}
      - name: e
        downwardAPI:
          items:
          - {path: a, fieldRef: {fieldPath: metadata.labels}}
          - {path: b, resourceFieldRef: {containerName: app, resource: requests.cpu, divisor: 1m}}
      - name: f
        projected:
          sources:
          - secret: {name: s, items: [{key: k, path: a}]}
          - configMap: {name: c, items: [{key: k, path: b}]}
          - downwardAPI: {items: [{path: c, fieldRef: {fieldPath: metadata.name}}]}
          - serviceAccountToken: {path: t, expirationSeconds: 600}
      - {name: g, csi: {driver: csi.test, nodePublishSecretRef: {name: s}}}
      - name: h
        ephemeral:
          volumeClaimTemplate:
            metadata: {labels: {k: v}}
            spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
      - {name: i, nfs: {server: s, path: /p}}
old-volumes:
  apiVersion: v1
  kind: PodTemplate
  template:
    spec:
      containers: [{name: app, image: app}]
      volumes:
      - {name: a, gitRepo: {repository: r, directory: d}}
      - {name: b, gcePersistentDisk: {pdName: p, partition: 1}}
      - {name: c, awsElasticBlockStore: {volumeID: v}}
      - name: d
        iscsi: {targetPortal: p, iqn: "iqn.2001-04.com.example:a", lun: 1, chapAuthSession: true, secretRef: {name: s}}
      - {name: e, glusterfs: {endpoints: e, path: p}}
      - {name: f, flocker: {datasetName: d}}
      - {name: g, rbd: {monitors: [m], image: i}}
      - {name: h, cinder: {volumeID: v, secretRef: {name: s}}}
      - {name: i, cephfs: {monitors: [m]}}
      - {name: j, quobyte: {registry: "a:1", volume: v}}
      - {name: k, fc: {targetWWNs: [w], lun: 1}}
      - {name: l, flexVolume: {driver: d, options: {k: v}}}
      - {name: m, azureFile: {secretName: s, shareName: s}}
      - {name: o, vsphereVolume: {volumePath: p}}
      - {name: p, photonPersistentDisk: {pdID: p}}
      - {name: q, portworxVolume: {volumeID: v}}
      - {name: r, azureDisk: {diskName: d, diskURI: "https://a.test/d", kind: Shared, cachingMode: None}}
      - {name: s, storageos: {volumeName: v, volumeNamespace: a, secretRef: {name: s}}}
      - {name: t, scaleIO: {gateway: g, system: s, volumeName: v}}
