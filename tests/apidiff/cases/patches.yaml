# Patches, apply and subresources.

json-patch-edges:
- post configmaps/a: {data: {k: v}}
- JSONPATCH configmaps/a: []
- JSONPATCH configmaps/a: [{op: replace, path: /data/nope, value: x}]
- JSONPATCH configmaps/a: [{op: remove, path: /data/gone}]
- JSONPATCH configmaps/a: [{op: add, path: /data/k}]
- JSONPATCH configmaps/a: [{op: add, path: data, value: x}]
- JSONPATCH configmaps/a: [{op: jump, path: /data}]
- JSONPATCH configmaps/a: [{path: /data}]
- JSONPATCH configmaps/a: [{op: move, from: /data/none, path: /data/b}]
- JSONPATCH configmaps/a: [{op: add, path: /data/number, value: 1}]
- {JSONPATCH configmaps/a: [{op: add, path: /nope, value: 1}], warnings: true}
- JSONPATCH configmaps/a?fieldValidation=Strict: [{op: add, path: /nope, value: 1}]
- JSONPATCH configmaps/a: [{op: test, path: /metadata/resourceVersion, value: "1"}]
- JSONPATCH configmaps/a: [{op: replace, path: /metadata/resourceVersion, value: "1"}]
- JSONPATCH configmaps/a: [{op: remove, path: /metadata/name}]
- {JSONPATCH configmaps/a: , text: "["}

merge-patch-edges:
- post configmaps/a: {data: {k: v}}
- {MERGE configmaps/a: , text: "[]"}
- {MERGE configmaps/a: , text: "null"}
- {MERGE configmaps/a: , text: "{"}
- {MERGE configmaps/a: , text: "data: {}"}
- MERGE configmaps/a: {}
- {MERGE configmaps/a: {nope: 1}, warnings: true}
- MERGE configmaps/a?fieldValidation=Strict: {nope: 1}
- {MERGE configmaps/a: , text: '{"data": {"a": "1", "a": "2"}}', warnings: true}
- MERGE configmaps/a: {data: {$patch: replace}}
- {STRATEGIC configmaps/a: , text: "[]"}
- {STRATEGIC configmaps/a: , text: "{"}
- {STRATEGIC configmaps/a: {nope: 1}, warnings: true}
- STRATEGIC configmaps/a?fieldValidation=Strict: {nope: 1}
- STRATEGIC configmaps/a: {data: {k: 1}}
- STRATEGIC configmaps/a: {data: []}
- STRATEGIC configmaps/a: {data: {$patch: delete}}
- STRATEGIC configmaps/a: {metadata: {resourceVersion: "1"}}
- STRATEGIC configmaps/a: {$patch: replace, metadata: {name: a}, data: {only: this}}

strategic-lists:
- post deployments/a:
    spec:
      template:
        spec:
          tolerations: [{key: a, operator: Exists}]
          imagePullSecrets: [{name: a}]
          volumes: [{name: v, emptyDir: {}}]
          containers:
          - name: a
            image: i
            args: [x]
            ports: [{containerPort: 53}, {containerPort: 53, protocol: UDP}]
            env: [{name: A, value: '1'}, {name: B, value: '2'}]
- STRATEGIC deployments/a: {spec: {template: {spec: {tolerations: [{key: b, operator: Exists}], imagePullSecrets: [{name: b}]}}}}
- STRATEGIC deployments/a: {spec: {template: {spec: {containers: [{name: a, args: [z], ports: [{containerPort: 53, name: dns}]}]}}}}
- STRATEGIC deployments/a: {spec: {template: {spec: {containers: [{name: a, env: [{name: A, value: null, valueFrom: {fieldRef: {fieldPath: metadata.name}}}, {name: C, $patch: delete}]}]}}}}
- STRATEGIC deployments/a: {spec: {template: {spec: {containers: [{name: a, env: []}]}}}}
- STRATEGIC deployments/a: {spec: {template: {spec: {volumes: [{name: v, secret: {secretName: s}}]}}}}
- STRATEGIC deployments/a: {spec: {template: {spec: {volumes: [{name: v, $retainKeys: [name, secret], secret: {secretName: s}}]}}}}
- STRATEGIC deployments/a: {spec: {strategy: {type: Recreate}}}
- STRATEGIC deployments/a: {spec: {template: {spec: {containers: [{name: a, env: null}, {name: b, image: i, resources: null}]}}}}
- STRATEGIC deployments/a: {spec: {template: {spec: {$setElementOrder/containers: [{name: b}, {name: none}, {name: a}]}}}}
- STRATEGIC deployments/a: {spec: {template: {spec: {initContainers: [{name: x, $patch: delete}]}}}}
- STRATEGIC deployments/a: {spec: {template: {spec: {tolerations: [{$patch: replace}]}}}}
- STRATEGIC deployments/a: {spec: {template: {spec: {containers: [{name: a, $patch: merge, image: j}]}}}}
  refused: true
- post poddisruptionbudgets/a: {spec: {selector: {matchLabels: {a: b}}}}
- STRATEGIC poddisruptionbudgets/a: {spec: {selector: {matchLabels: {c: d}}}}

apply-edges:
- APPLY configmaps/a?fieldManager=m: {kind: null}
- APPLY configmaps/a?fieldManager=m: {apiVersion: null}
- APPLY configmaps/a?fieldManager=m: {metadata: {name: b}}
- APPLY configmaps/a?fieldManager=m: {metadata: null}
- APPLY configmaps/a?fieldManager=m: {metadata: {namespace: other}}
- APPLY configmaps/a?fieldManager=m: {metadata: {uid: u}}
- APPLY configmaps/b?fieldManager=m: {metadata: {resourceVersion: "5"}}
- {APPLY configmaps/c?fieldManager=m: {data: {}}, keep: managedFields}
- {APPLY configmaps/c?fieldManager=m: , keep: managedFields}
- APPLY configmaps/c?fieldManager=m: {metadata: {resourceVersion: "1"}}
- APPLY configmaps/c?fieldManager=m: {metadata: {uid: other}}
- {APPLY configmaps/c?fieldManager=m: {data: {k: 1}}, refused: true}
- {APPLY configmaps/c?fieldManager=m&fieldValidation=Ignore: {nope: 1}, refused: true}
- {APPLY configmaps/c?fieldManager=m: , text: '{"apiVersion": "v1", "kind": "ConfigMap", "data": {"k": null}}', keep: managedFields}
- {APPLY configmaps/c?fieldManager=m: , text: '{"apiVersion": "v1", "kind": "ConfigMap", "data": null, "metadata": {"creationTimestamp": null}}', keep: managedFields}
- {APPLY configmaps/c?fieldManager=m: , text: "apiVersion: v1\nkind: ConfigMap\ndata: {a: b, a: c}", warnings: true}
- {APPLY configmaps/c?fieldManager=m&fieldValidation=Strict: , text: "apiVersion: v1\nkind: ConfigMap\ndata: {a: b, a: c}"}
- {APPLY configmaps/c?fieldManager=m: , text: "a: ["}
- APPLY configmaps/c?fieldManager=m: {metadata: {managedFields: []}}
- APPLY deployments/none/status?fieldManager=m: {status: {replicas: 1}}
- APPLY configmaps/Bad_Name?fieldManager=m
- APPLY configmaps/d@$ns-none?fieldManager=m

apply-secret:
- {APPLY secrets/a?fieldManager=m: {stringData: {a: one}, data: {b: dg==}}, keep: &m managedFields}
- {APPLY secrets/a?fieldManager=m: {stringData: {a: one}, data: {b: dg==}}, keep: *m}
- {APPLY secrets/a?fieldManager=m: {stringData: {c: one}}, keep: *m}
- {APPLY secrets/a?fieldManager=o: {data: {c: dg==}}, keep: *m}
- {MERGE secrets/a: {stringData: {d: one}}, keep: *m}

apply-service:
- {APPLY services/a?fieldManager=m: {spec: {type: NodePort, selector: {a: b}, ports: [{port: 80}]}}, keep: *m}
- {APPLY services/a?fieldManager=m: {spec: {type: NodePort, selector: {a: b}, ports: [{port: 80}]}}, keep: *m}
- {APPLY services/a?fieldManager=o: {spec: {selector: {c: d}}}, message: true}
- {APPLY services/a?fieldManager=m: {spec: {ports: [{port: 81}]}}, keep: *m}
- {APPLY services/a?fieldManager=m: {spec: {ports: [{port: 81}, {port: 81}]}}, refused: true}
- {APPLY services/a?fieldManager=m: {spec: {type: ExternalName, externalName: a.test}}, keep: *m}

apply-workload:
- {APPLY deployments/a?fieldManager=m: {spec: &spec {selector: {matchLabels: {a: b}}, replicas: 0, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: a, image: i, resources: {limits: {cpu: 0.5}}}]}}}}, keep: *m}
- {APPLY deployments/a?fieldManager=m: {spec: *spec}, keep: *m}
- {APPLY deployments/a?fieldManager=o: {spec: {template: {spec: {containers: [{name: a, resources: {limits: {cpu: 500m}}}]}}}}, keep: *m}
- {APPLY deployments/a?fieldManager=o: {spec: {strategy: {type: Recreate}}}, keep: *m}
- {APPLY deployments/a/scale?fieldManager=s: &scale {apiVersion: autoscaling/v1, kind: Scale, spec: {replicas: 1}}, message: true}
- {APPLY deployments/a/scale?fieldManager=s&force=true: *scale, keep: *m, hide: status}
- {GET deployments/a: , keep: *m}
- {GET deployments/a/scale: , keep: *m, hide: status}
- {APPLY deployments/a?fieldManager=m: {spec: *spec}, message: true}
- {MERGE deployments/a/scale: {spec: {replicas: 0}}, keep: *m, hide: status}
- {GET deployments/a: , keep: *m}
- APPLY deployments/a?fieldManager=m

apply-in-two-versions:
- {APPLY horizontalpodautoscalers/a?fieldManager=m: {spec: {maxReplicas: 2, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: d}}}, keep: *m}
- {APPLY /apis/autoscaling/v1/namespaces/$ns/horizontalpodautoscalers/a?fieldManager=o: {apiVersion: autoscaling/v1, kind: HorizontalPodAutoscaler, spec: {maxReplicas: 3}}, message: true}
- {APPLY /apis/autoscaling/v1/namespaces/$ns/horizontalpodautoscalers/a?fieldManager=o: {apiVersion: autoscaling/v1, kind: HorizontalPodAutoscaler, spec: {targetCPUUtilizationPercentage: 30}}, keep: *m, hide: metadata.annotations}
- {GET horizontalpodautoscalers/a: , keep: *m}

managed-fields-by-hand:
- {POST configmaps/a: {data: {k: v}, metadata: {managedFields: [{manager: apidiff, operation: Apply, apiVersion: v1, fieldsType: FieldsV1, fieldsV1: {"f:data": {"f:k": {}}}}]}}, keep: *m}
- {MERGE configmaps/a: {metadata: {managedFields: []}}, keep: *m}
- {MERGE configmaps/a: {metadata: {managedFields: [{manager: apidiff}]}}, keep: *m}
- {PUT configmaps/a: {data: {j: w}}, keep: *m}
- {APPLY configmaps/a?fieldManager=m: {data: {j: x}}, message: true}
- {POST configmaps/b: , keep: *m}
- {MERGE configmaps/b: {data: {k: v}}, keep: *m}
- {POST pods/a: , keep: *m}
- post pods/a/binding: {apiVersion: v1, kind: Binding, metadata: {labels: {l: v}, annotations: {a: v}}, target: {name: $ns}}
- {GET pods/a: , keep: [managedFields, status]}
- {POST namespaces/$ns-b: , keep: *m}
- {POST jobs/a: , keep: *m}
- {POST serviceaccounts/a: {secrets: [{name: s}]}, keep: *m}

scales:
- post statefulsets/a
- GET statefulsets/a/scale
- PUT statefulsets/a/scale: {apiVersion: autoscaling/v1, kind: Scale, metadata: {resourceVersion: "1"}, spec: {replicas: 1}}
- PUT statefulsets/a/scale: {apiVersion: autoscaling/v1, kind: Scale, metadata: {uid: u}, spec: {replicas: 1}}
- PUT statefulsets/a/scale?dryRun=All: {spec: {replicas: 1}}
- PUT statefulsets/a/scale: {apiVersion: apps/v1, kind: StatefulSet}
- JSONPATCH statefulsets/a/scale?dryRun=All: [{op: replace, path: /spec/replicas, value: 2}]
- STRATEGIC statefulsets/a/scale?dryRun=All: {spec: {replicas: 2}, metadata: {labels: {a: b}}, status: {replicas: 5}}
- post replicationcontrollers/a
- MERGE replicationcontrollers/a/scale?dryRun=All: {spec: {replicas: 2}}
- post replicasets/a: {spec: {selector: {matchExpressions: [{key: app, operator: In, values: [b, a]}]}}}
- GET replicasets/a/scale
- GET replicasets/none/scale
- MERGE replicasets/none/scale: {spec: {replicas: 2}}

bindings-and-evictions:
- post pods/a
- POST pods/a/binding: {apiVersion: v1, kind: Binding, metadata: {name: b}, target: {name: x}}
- POST pods/a/binding: {apiVersion: v1, kind: Binding, metadata: {uid: u}, target: {name: x}}
- POST pods/a/binding?dryRun=All: {apiVersion: v1, kind: Binding, target: {name: x}}
- POST pods/none/binding: {apiVersion: v1, kind: Binding, target: {name: x}}
- POST /api/v1/namespaces/$ns/bindings: {metadata: {name: a}, target: {name: $ns}}
- POST pods/a/binding: {apiVersion: v1, kind: Binding, target: {name: x}}
- post pods/gated: {spec: {schedulingGates: [{name: g}]}}
- POST pods/gated/binding: {apiVersion: v1, kind: Binding, target: {name: x}}
- POST pods/none/eviction: &e {apiVersion: policy/v1, kind: Eviction}
- POST pods/a/eviction: {<<: *e, metadata: {name: b}}
- POST pods/a/eviction: {<<: *e, deleteOptions: {dryRun: [All]}}
- POST pods/a/eviction: {<<: *e, deleteOptions: {gracePeriodSeconds: 500}}
- {GET pods/a: , keep: status, show: [metadata, status.conditions]}
- GET pods/gated/log
- GET pods/gated/log?container=nope
- GET pods/gated/exec?command=ls&stdout=true
- GET pods/none/log

pod-changes:
- post pods/a: {spec: {containers: [{name: app, image: i, resources: {limits: {cpu: "1", memory: 1Gi}, requests: {cpu: 100m}}}]}}
- STRATEGIC pods/a/resize: {spec: {containers: [{name: app, resources: {requests: {cpu: 200m}}}]}}
- STRATEGIC pods/a/resize: {spec: {containers: [{name: app, resources: {requests: {cpu: "1"}}}]}}
- STRATEGIC pods/a/resize: {spec: {containers: [{name: app, image: j}]}}
- STRATEGIC pods/a/resize: {spec: {containers: [{name: other, image: j}]}}
- STRATEGIC pods/a/resize: {spec: {containers: [{name: app, resources: {limits: {memory: 512Mi}, requests: {memory: 512Mi}}}]}}
- STRATEGIC pods/a/resize: {spec: {containers: [{name: app, resources: {limits: {cpu: null}}}]}}
- STRATEGIC pods/a: {spec: {containers: [{name: app, resources: {requests: {cpu: 300m}}}]}}
- {STRATEGIC pods/a/ephemeralcontainers: {spec: {ephemeralContainers: [{name: debug, image: i, targetContainerName: app}]}}, keep: *m}
- STRATEGIC pods/a/ephemeralcontainers: {spec: {ephemeralContainers: [{name: debug, image: j}]}}
- STRATEGIC pods/a/ephemeralcontainers: {spec: {ephemeralContainers: [{name: app, image: j}]}}
- MERGE pods/a/ephemeralcontainers: {spec: {ephemeralContainers: null}}
- MERGE pods/a: {spec: {ephemeralContainers: null}}
- PUT pods/a
- {MERGE pods/a/status: {status: {phase: Running, podIP: 10.0.0.1}, metadata: {labels: {a: b}}, spec: {activeDeadlineSeconds: 5}}, keep: [status, managedFields]}

namespaces:
- post namespaces/$ns-b: {spec: {finalizers: [example.com/hold]}}
- MERGE namespaces/$ns-b: {spec: {finalizers: []}, metadata: {labels: {kubernetes.io/metadata.name: other}}}
- PUT /api/v1/namespaces/$ns-b/finalize: {metadata: {name: $ns-b}, spec: {finalizers: [example.com/hold]}}
- MERGE namespaces/$ns-b/status: {status: {phase: Terminating}}
- DELETE namespaces/$ns-b
- DELETE namespaces/$ns-b
- POST localsubjectaccessreviews@$ns-b: {spec: {user: ann, resourceAttributes: {namespace: $ns-b, verb: get}}}
- PUT leases/a@$ns-b
- PUT /api/v1/namespaces/$ns-b/finalize: {metadata: {name: $ns-b}, spec: {finalizers: []}}
- GET namespaces/$ns-b
- MERGE configmaps/a@$ns-none: {}
- PUT configmaps/a@$ns-none
- DELETE configmaps/a@$ns-none
- POST namespaces: {metadata: {generateName: $ns-}}

services:
- POST services/a: {spec: {type: LoadBalancer, externalTrafficPolicy: Local, allocateLoadBalancerNodePorts: false}}
- MERGE services/a: {spec: {allocateLoadBalancerNodePorts: true}}
- MERGE services/a: {spec: {type: NodePort}}
- MERGE services/a: {spec: {ports: [{name: a, port: 80}, {name: b, port: 80, protocol: UDP}]}}
- MERGE services/a: {spec: {type: ClusterIP}}
- MERGE services/a: {spec: {clusterIP: None}}
- MERGE services/a: {spec: {clusterIP: ""}}
- MERGE services/a: {spec: {type: ExternalName, externalName: a.test}}
- MERGE services/a: {spec: {type: ClusterIP}}
- TRY services/b: {spec: {type: NodePort}}
- POST services/c: {spec: {clusterIPs: [10.96.77.7]}}
- POST services/d: {spec: {clusterIP: 10.96.0.0}}
- POST services/e: {spec: {clusterIP: 10.96.0.1}}
- POST services/f: {spec: {ipFamilies: [IPv6]}}
- POST services/g: {spec: {ipFamilyPolicy: PreferDualStack}}
- POST services/h: {spec: {type: NodePort, ports: [{name: a, port: 53}, {name: b, port: 53, protocol: UDP}]}}
- POST services/i: {spec: {type: NodePort, ports: [{name: a, port: 53, nodePort: 30077}, {name: b, port: 54, nodePort: 30077, protocol: UDP}]}}
- POST services/a

events:
- POST events/a: {involvedObject: {kind: Pod, name: p, namespace: $ns}, message: hello, count: 1, source: {component: c}}
- MERGE /apis/events.k8s.io/v1/namespaces/$ns/events/a: {note: other}
- MERGE /apis/events.k8s.io/v1/namespaces/$ns/events/a: {series: {count: 2, lastObservedTime: "2020-01-01T00:00:00.000000Z"}}
- GET /apis/events.k8s.io/v1/namespaces/$ns/events?fieldSelector=regarding.name=p
- GET /apis/events.k8s.io/v1/namespaces/$ns/events?fieldSelector=involvedObject.name=p
- GET /apis/events.k8s.io/v1/namespaces/$ns/events/none
- POST /apis/events.k8s.io/v1/namespaces/$ns/events: {metadata: {name: b}, eventTime: "2020-01-01T00:00:00.000000Z", reportingController: a.b/c, reportingInstance: i, action: a, reason: r, type: Normal, regarding: {namespace: $ns}}
- DELETE /apis/events.k8s.io/v1/namespaces/$ns/events/a

dry-run-services:
- TRY services/a: {spec: {clusterIP: 10.0.0.10}}
- TRY services/a: {spec: {clusterIP: 10.96.0.1}}
- TRY services/a: {spec: {type: NodePort, ports: [{port: 80, nodePort: 8080}]}}
- TRY services/a: {spec: {type: NodePort, ports: [{name: a, port: 80, nodePort: 30019}, {name: b, port: 81}]}}
- TRY services/a: {spec: {type: NodePort, ports: [{name: a, port: 80}, {name: b, port: 81, nodePort: 30019}, {name: c, port: 82}]}}
- TRY services/a: {spec: {type: NodePort, ports: [{name: a, port: 53}, {name: b, port: 53, protocol: UDP}]}}
- TRY services/a: {spec: {type: NodePort, ports: [{name: a, port: 53}, {name: b, port: 53, protocol: UDP, nodePort: 30019}]}}
- TRY services/a: {spec: {type: NodePort, ports: [{name: a, port: 53}, {name: b, port: 53}]}}
- TRY services/a: {spec: {type: NodePort, ports: [{name: a, port: 53, nodePort: 30019}, {name: b, port: 54, nodePort: 30019}]}}
- TRY services/a: {spec: {type: NodePort, ports: [{port: 80, nodePort: 70000}]}}
- TRY services/a: {spec: {type: NodePort, ports: null}}
- TRY services/a: {spec: {type: NodePort, clusterIP: None}}
- TRY services/a: {spec: {type: LoadBalancer, loadBalancerIP: "<address>"}}
- TRY services/a: {spec: {type: nodePort}}
- TRY services/a: {spec: {clusterIP: none}}
- TRY services/a: {spec: {clusterIP: "", selector: {}, externalIPs: []}}

scale-patch-names-the-workload:
- post deployments/a
- STRATEGIC deployments/a/scale: {apiVersion: apps/v1, kind: Deployment, spec: {replicas: 2}}
  show: [apiVersion, kind, spec]

owners-of-what-is-implied:
- {TRY jobs/a: {spec: {template: {metadata: {labels: {app: a}}}}}, keep: *m, show: [metadata.labels, metadata.managedFields]}
- {TRY jobs/a: {metadata: {labels: {app: a}}, spec: {template: {metadata: {labels: {app: a}}}}}, show: metadata.labels}
- POST /apis/autoscaling/v1/namespaces/$ns/horizontalpodautoscalers?dryRun=All:
    metadata: {name: a}
    spec: {maxReplicas: 2, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: d}}
    status: {currentCPUUtilizationPercentage: 5}
  keep: *m
- POST /apis/networking.k8s.io/v1/servicecidrs?dryRun=All:
    metadata: {name: $ns}
    spec: {cidrs: [10.200.0.0/24]}
    status: {conditions: [{type: Ready, status: "True", reason: R, message: m, lastTransitionTime: "2020-01-01T00:00:00Z"}]}
  keep: *m
- POST /apis/authorization.k8s.io/v1/subjectaccessreviews:
    spec: {user: ann, resourceAttributes: {verb: list, resource: pods, fieldSelector: {rawSelector: nonsense}}}
  keep: *m
