# Authentication, authorization and admission.

reviews:
- post roles/r: {rules: [{apiGroups: [""], resources: [pods, pods/log], verbs: [get], resourceNames: [a]}]}
- post rolebindings/b
- {POST subjectaccessreviews: {spec: {user: ann, resourceAttributes: {namespace: $ns, resource: pods, subresource: log, name: a, verb: get}}}, until: status.allowed}
- POST subjectaccessreviews: {spec: {user: bob, resourceAttributes: {namespace: $ns, resource: pods, verb: get}}}
- POST subjectaccessreviews: {spec: {groups: [system:masters], nonResourceAttributes: {path: /x, verb: get}}}
- POST subjectaccessreviews: {spec: {groups: [system:authenticated], nonResourceAttributes: {path: /apis/x, verb: get}}}
- POST subjectaccessreviews/named: {spec: {user: ann, nonResourceAttributes: {path: /x, verb: get}}}
- POST localsubjectaccessreviews: {spec: {user: ann, resourceAttributes: {namespace: $ns, resource: pods, name: a, verb: get}}}
- POST localsubjectaccessreviews: {spec: {user: ann, resourceAttributes: {resource: pods, verb: get}}}
- POST selfsubjectaccessreviews: {spec: {}}
- {POST selfsubjectaccessreviews: {spec: {resourceAttributes: {verb: "*", resource: "*"}}}, as: ann}
- {POST selfsubjectrulesreviews: {spec: {namespace: $ns}}, as: ann, show: [status.incomplete, "status.resourceRules[resourceNames=['a']]"]}
- POST selfsubjectrulesreviews: {spec: {}}
- {POST selfsubjectreviews: , as: "system:serviceaccount:$ns:s"}
- {POST selfsubjectreviews: , as: "system:anonymous"}
- POST tokenreviews: {spec: {}}
- POST tokenreviews: {spec: {token: nonsense}}
- {POST selfsubjectaccessreviews: {spec: {resourceAttributes: {verb: get}}}, token: ""}

missing-role:
- post rolebindings/b
- {POST subjectaccessreviews: {spec: {user: ann, resourceAttributes: {namespace: $ns, resource: pods, verb: get}}}, until: status.reason}
- {GET secrets: , as: ann, message: true}

tokens:
- post serviceaccounts/s
- post secrets/holder
- post pods/p: {spec: {serviceAccountName: s}}
- POST serviceaccounts/s/token: {<<: &t {apiVersion: authentication.k8s.io/v1, kind: TokenRequest}, spec: {audiences: [vault], boundObjectRef: {apiVersion: v1, kind: Pod, name: p}}}
- POST tokenreviews: {spec: {token: $4.status.token, audiences: [vault, other]}}
  show: status
- {POST tokenreviews: {spec: {token: $4.status.token}}, show: [status.authenticated, status.user]}
- {GET secrets: , token: $4.status.token}
- POST serviceaccounts/s/token: {<<: *t, spec: {boundObjectRef: {apiVersion: v1, kind: Secret, name: holder}}}
- {get /apis: , token: $8.status.token}
- POST serviceaccounts/s/token: {<<: *t, spec: {boundObjectRef: {apiVersion: v1, kind: Secret, name: none}}}
- POST serviceaccounts/s/token: {<<: *t, spec: {boundObjectRef: {apiVersion: v1, kind: Secret, name: holder, uid: u}}}
- POST serviceaccounts/s/token: {<<: *t, spec: {boundObjectRef: {apiVersion: v1, kind: ConfigMap, name: a}}}
- POST serviceaccounts/default/token: {<<: *t, spec: {boundObjectRef: {apiVersion: v1, kind: Pod, name: p}}}
- POST serviceaccounts/s/token?dryRun=All: {<<: *t, spec: {}}
- POST serviceaccounts/s/token: {<<: *t, spec: {expirationSeconds: 99999999999}}
- GET serviceaccounts/s/token

verbs:
- post roles/r: {rules: [{apiGroups: ["", coordination.k8s.io], resources: [configmaps, leases], verbs: [patch, update, delete]}, {apiGroups: [""], resources: [secrets], verbs: [create, watch], resourceNames: [a]}]}
- post rolebindings/b
- post configmaps/a
- {merge configmaps/a: {}, as: ann, until: 200}
- {APPLY configmaps/b?fieldManager=m: , as: ann}
- {PUT leases/a: , as: ann}
- {DELETE configmaps: , as: ann, message: true}
- {POST secrets/a: , as: ann}
- {WATCH secrets?fieldSelector=metadata.name=a: , as: ann}
- {GET namespaces/$ns: , as: ann, message: true}
- {GET pods/a/log: , as: ann, message: true}
- {GET /apis/nope.test/v1/things: , as: ann, message: true}
- {GET nodes/a: , as: ann, message: true}

escalation:
- post roles/r: {rules: [{apiGroups: [rbac.authorization.k8s.io], resources: [roles, rolebindings], verbs: [create, patch]}, {apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], resourceNames: [view], verbs: [bind]}]}
- post rolebindings/b
- {POST rolebindings/view: {roleRef: {kind: ClusterRole, name: view}, subjects: []}, as: ann, until: 201}
- {POST rolebindings/none: {roleRef: {kind: Role, name: none}}, as: ann}
- {MERGE roles/r: {rules: [{apiGroups: ["*"], resources: ["*"], verbs: [get]}]}, as: ann}
- post roles/big: {rules: [{apiGroups: ["*"], resources: ["*"], verbs: [get]}]}
- {MERGE roles/big: {metadata: {labels: {a: b}}}, as: ann}
- {MERGE roles/big: {metadata: {finalizers: [example.com/hold]}}, as: ann}

limit-ranges:
- post limitranges/a: {spec: {limits: [{type: Container, min: {cpu: 100m}, max: {cpu: "1"}, maxLimitRequestRatio: {cpu: "2"}}, {type: Pod, max: {cpu: 1500m}}]}}
- {TRY pods/a: , until: metadata.annotations}
- {TRY pods/a: {spec: {containers: [{name: a, image: i, resources: {requests: {cpu: 50m}}}]}}, message: true}
- {TRY pods/a: {spec: {containers: [{name: a, image: i, resources: {requests: {cpu: "2"}}}]}}}
- {TRY pods/a: {spec: {containers: [{name: a, image: i}, {name: b, image: i}]}}, message: true}
- TRY pods/a: {spec: {initContainers: [{name: i, image: i}], containers: [{name: a, image: i, resources: {limits: {cpu: 500m}}}]}}
- TRY deployments/a

quotas:
- post resourcequotas/q: {spec: {hard: &hard {services: "2", services.nodeports: "1", services.loadbalancers: "0", count/deployments.apps: "0", requests.storage: 1Gi, fast.storageclass.storage.k8s.io/persistentvolumeclaims: "0", limits.memory: 1Gi, requests.example.com/gpu: "1"}}}
- merge resourcequotas/q/status: {status: {hard: *hard, used: {services: "0", services.nodeports: "0", services.loadbalancers: "0", count/deployments.apps: "0", requests.storage: "0", fast.storageclass.storage.k8s.io/persistentvolumeclaims: "0", limits.memory: "0", requests.example.com/gpu: "0"}}}
- {TRY deployments/a: , until: 403, message: true}
- {POST services/a: {spec: {type: LoadBalancer}}, message: true}
- {POST services/a: {spec: {type: NodePort, ports: [{name: a, port: 1}, {name: b, port: 2}]}}, message: true}
- post services/a: {spec: {type: NodePort}}
- post services/b
- {MERGE services/b: {spec: {type: NodePort}}, message: true}
- {POST persistentvolumeclaims/a: {spec: {storageClassName: fast}}, message: true}
- {POST persistentvolumeclaims/a: {spec: {resources: {requests: {storage: 2Gi}}}}, message: true}
- {POST pods/a: , message: true}
- {POST pods/a: {spec: {containers: [{name: a, image: i, resources: {limits: {memory: 1Mi, example.com/gpu: 2}}}]}}, message: true}
- try pods/a: {spec: {containers: [{name: a, image: i, resources: {limits: {memory: 1Gi}}}]}}
- post pods/a: {spec: {containers: [{name: a, image: i, resources: {limits: {memory: 1Gi}}}]}}
- {GET resourcequotas/q: , keep: status}

scoped-quota:
- post resourcequotas/q: {spec: {hard: {pods: "0"}, scopes: [Terminating]}}
- merge resourcequotas/q/status: {status: {hard: {pods: "0"}, used: {pods: "0"}}}
- {TRY pods/a: {spec: {activeDeadlineSeconds: 5}}, until: 403}
- post pods/a
- MERGE pods/a: {spec: {activeDeadlineSeconds: 5}}

pod-security:
- merge namespaces/$ns: {metadata: {labels: {pod-security.kubernetes.io/enforce: baseline, pod-security.kubernetes.io/warn: restricted, pod-security.kubernetes.io/warn-version: v1.24}}}
- {TRY pods/a: {spec: {hostPID: true, hostNetwork: true, volumes: [{name: v, hostPath: {path: /}}], securityContext: {sysctls: [{name: kernel.msgmax, value: "1"}], seLinuxOptions: {user: u}, seccompProfile: {type: Unconfined}, appArmorProfile: {type: Unconfined}}, containers: [{name: a, image: i, ports: [{containerPort: 80}], livenessProbe: {tcpSocket: {host: h, port: 1}}, securityContext: {privileged: true, capabilities: {add: [SYS_ADMIN, CHOWN]}}}]}}, until: 403, message: true, warnings: true}
- {TRY pods/a: {spec: {securityContext: {runAsUser: 0, runAsNonRoot: false}, volumes: [{name: v, nfs: {server: s, path: /}}]}}, warnings: true, show: kind}
- {TRY cronjobs/a: , warnings: true, show: kind}
- post pods/a
- {MERGE namespaces/$ns?dryRun=All: {metadata: {labels: {pod-security.kubernetes.io/enforce: restricted}}}, warnings: true}
- STRATEGIC pods/a/ephemeralcontainers: {spec: {ephemeralContainers: [{name: d, image: i, securityContext: {privileged: true}}]}}
- MERGE namespaces/$ns: {metadata: {labels: {pod-security.kubernetes.io/enforce-version: "1.30", pod-security.kubernetes.io/other: x}}}

enforce-alone-warns-of-workloads:
- merge namespaces/$ns: {metadata: {labels: {pod-security.kubernetes.io/enforce: restricted}}}
- {try pods/a: , until: 403}
- {TRY deployments/a: , warnings: true, show: kind}

accounts-and-priorities:
- post serviceaccounts/s: {secrets: [{name: allowed}], metadata: {annotations: {kubernetes.io/enforce-mountable-secrets: "true"}}}
- TRY pods/a: {spec: {serviceAccountName: s, volumes: [{name: v, secret: {secretName: other}}]}}
- TRY pods/a: {spec: {containers: [{name: a, image: i, volumeMounts: [{name: v, mountPath: /var/run/secrets/kubernetes.io/serviceaccount}]}], volumes: [{name: v}]}}
- TRY pods/a: {metadata: {annotations: {kubernetes.io/config.mirror: x}}, spec: {nodeName: a}}
- TRY pods/a: {metadata: {annotations: {kubernetes.io/config.mirror: x}}, spec: {nodeName: a, serviceAccountName: s}}
- TRY pods/a: {spec: {priority: 5}}
- TRY pods/a: {spec: {preemptionPolicy: Never}}
- TRY pods/a: {spec: {overhead: {cpu: "1"}}}
- DELETE /apis/scheduling.k8s.io/v1/priorityclasses/system-node-critical?dryRun=All
- DELETE namespaces/kube-node-lease?dryRun=All

failing-webhooks:
- merge namespaces/$ns: {metadata: {labels: {hooked: $ns}}}
- post validatingwebhookconfigurations/$ns:
    webhooks:
    - name: a.b.test
      sideEffects: None
      admissionReviewVersions: [v1]
      namespaceSelector: {matchLabels: {hooked: $ns}}
      objectSelector: {matchLabels: {k: v}}
      matchConditions: [{name: a, expression: object.metadata.name != 'free'}]
      clientConfig: {service: {namespace: $ns, name: none}}
      rules: [{operations: [CREATE], apiGroups: [''], apiVersions: [v1], resources: [secrets]}]
- {TRY secrets/a: &labelled {metadata: {labels: {k: v}}}, until: 500}
- try secrets/a
- try secrets/free: *labelled
- try configmaps/a: *labelled
