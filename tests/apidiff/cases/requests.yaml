# URLs, methods, options and media types.

odd-urls:
- post configmaps/a
- GET /api/v1/namespaces/$ns/configmaps/a/
- GET /api/v1/configmaps/a
- GET /api/v1/namespaces/$ns/nodes
- GET /api/v1/namespaces/$ns/configmaps/a/b/c
- GET /api/v2/namespaces/$ns/configmaps
- GET /apis/apps/v1beta1/deployments
- GET /apis/apps/v1/things
- GET /api/v1/namespaces/$ns/configmaps/a%b
- {GET /api/v1/namespaces/$ns/status: , show: kind}
- GET /api/v1/namespaces/$ns/finalize
- GET /api/v1/namespaces/$ns/pods/a/binding
- GET /api/v1/namespaces/$ns/bindings
- GET tokenreviews
- GET /api/v1/namespaces/Bad_Name/configmaps
- POST /api/v1/namespaces/Bad_Name/configmaps: {metadata: {name: a}}

odd-methods:
- post configmaps/a
- POST /api/v1/namespaces/$ns/configmaps/a: {metadata: {name: a}}
- POST /api/v1/configmaps: {metadata: {name: b, namespace: $ns}}
- PUT /api/v1/namespaces/$ns/configmaps: {metadata: {name: a}}
- MERGE configmaps: {}
- DELETE /api/v1/namespaces
- DELETE /api/v1/configmaps?labelSelector=never=never
- DELETE deployments/a/scale
- DELETE deployments/a/status
- post /version: {}
- POST /apis/apps/v1: {}
- DELETE /api/v1/componentstatuses/a

empty-and-odd-bodies:
- {POST configmaps: , text: ' '}
- {POST configmaps: , text: 'null'}
- {POST configmaps: , text: '{}'}
- {POST configmaps: , text: '"a"'}
- {POST configmaps: , text: '{"metadata": {"name": "a"}} x'}
- {POST configmaps: , text: '{"metadata": null, "data": null}'}
- {POST configmaps: , text: '{"Metadata": {"name": "b"}}', warnings: true}
- {POST configmaps: , text: '{"metadata": {"name": "c"}, "data": {"k": null}}'}
- {POST configmaps: , text: '{"kind": "ConfigMap", "metadata": {"name": "d"}}'}
- {POST configmaps: , text: '{"apiVersion": "v1", "metadata": {"name": "e"}}'}
- {POST configmaps: , text: '{"apiVersion": 1, "metadata": {"name": "f"}}'}
- {POST configmaps: , text: '{"metadata": {"name": "g"}, "data": {"k": "\ud800 \u0000"}}'}
- {POST configmaps: , text: '{"metadata": {"name": "h"}}', type: "application/json; charset=utf-8"}
- {POST configmaps: , text: '{"metadata": {"name": "i"}}', type: application/x-www-form-urlencoded}
- {POST configmaps: , text: '{"metadata": {"name": "j"}}', type: application/yaml}
- {POST configmaps?fieldValidation=Strict: , text: "metadata: {name: l}\ndata: {a: '1', a: '2'}", type: application/yaml}
- {POST configmaps: , text: '{"apiVersion": "v1", "kind": "List", "items": []}'}
- {POST configmaps: , text: '{"metadata": {"name": "m"}}', type: Application/JSON}
- {POST deployments: , text: '{"apiVersion": "v1", "kind": "Deployment"}'}
- {POST leases: , text: '{"metadata": {"name": "n"}, "spec": {"leaseTransitions": 1.0}}'}
- {POST leases: , text: '{"metadata": {"name": "o"}, "spec": {"renewTime": "2020-01-01T00:00:00Z"}}'}

metadata-on-create:
- POST configmaps/a: {metadata: {uid: mine, generation: 5, selfLink: /x, creationTimestamp: "2020-01-01T00:00:00Z", deletionTimestamp: "2020-01-01T00:00:00Z"}}
- POST configmaps/b: {metadata: {resourceVersion: "0"}}
- POST configmaps/c: {metadata: {resourceVersion: abc}}
- TRY configmaps/d: {metadata: {resourceVersion: "5"}}
- POST configmaps: {metadata: {generateName: $x70}}
- POST configmaps: {metadata: {generateName: Bad_}}
- POST services: {metadata: {generateName: $x70}}
- POST clusterroles/$ns: {metadata: {namespace: other}}
- POST configmaps/e: {metadata: {finalizers: [plain]}}
- POST configmaps/f: {metadata: {finalizers: [a.b/c, a.b/c]}}
- POST configmaps/g: {metadata: {annotations: {k: $x262144}}}
- POST configmaps/a/status
- POST roles/..
- POST roles: {metadata: {name: a/b}}
- {POST configmaps/h: {metadata: {ownerReferences: [&o {apiVersion: v1, kind: Namespace, name: $ns, uid: u}, *o]}}, warnings: true}

metadata-on-update:
- POST configmaps/a
- PUT configmaps/a: {metadata: {uid: other}}
- MERGE configmaps/a: {metadata: {uid: other}}
- MERGE configmaps/a: {metadata: {name: b}}
- MERGE configmaps/a: {metadata: {namespace: b}}
- MERGE configmaps/a: {metadata: {creationTimestamp: "2020-01-01T00:00:00Z", generation: 9}}
- MERGE configmaps/a: {metadata: {deletionTimestamp: "2020-01-01T00:00:00Z"}}
- MERGE configmaps/a: {metadata: {deletionGracePeriodSeconds: 3}}
- MERGE configmaps/a: {metadata: {generateName: x}}
- MERGE configmaps/a: {kind: Secret}
- MERGE configmaps/a: {apiVersion: v2}
- MERGE configmaps/a: {metadata: null}
- MERGE configmaps/a: {metadata: {resourceVersion: null}, data: {a: b}}
- PUT configmaps/a: {metadata: {name: ""}}
- PUT configmaps/b: {metadata: {uid: u}}
- PUT leases/b: {metadata: {uid: u}}
- PUT leases/c: {metadata: {resourceVersion: "7"}}
- PUT leases/c
- PUT endpoints/d
- PUT services/e
- PUT secrets/f
- PUT serviceaccounts/g
- PUT roles/h
- PUT limitranges/i
- PUT networkpolicies/j
- PUT poddisruptionbudgets/k
- PUT deployments/l/status

options:
- post configmaps/a
- POST configmaps/b?fieldManager=$x129
- {POST configmaps/c?fieldManager=with space: , keep: managedFields}
- POST configmaps/d?dryRun=
- POST configmaps/e?dryRun=All&dryRun=All
- POST configmaps/g?timeout=30s&pretty=true
- GET configmaps/a?resourceVersion=0
- GET secrets?limit=abc
- GET secrets?limit=-1
- GET secrets?timeoutSeconds=abc
- GET secrets?resourceVersion=abc
- GET secrets?resourceVersion=-1
- GET secrets?watch=false
- GET secrets?allowWatchBookmarks=true
- WATCH secrets?resourceVersionMatch=Exact&resourceVersion=1
- WATCH secrets?continue=abc&sendInitialEvents=true&resourceVersionMatch=NotOlderThan
- WATCH secrets?labelSelector=a in

delete-options:
- post configmaps/a
- DELETE configmaps/a?propagationPolicy=Sideways
- DELETE configmaps/a: {propagationPolicy: Orphan, orphanDependents: true}
- DELETE configmaps/a?gracePeriodSeconds=abc
- DELETE configmaps/a: {dryRun: [Some]}
- DELETE configmaps/a: {dryRun: [All], kind: DeleteOptions, apiVersion: meta.k8s.io/v1}
- DELETE configmaps/a?dryRun=All&gracePeriodSeconds=-5
- DELETE configmaps/a?dryRun=All&orphanDependents=true
- DELETE configmaps/a?dryRun=All&orphanDependents=false
- DELETE configmaps/a?dryRun=All&propagationPolicy=Foreground
- DELETE configmaps/a: {preconditions: {uid: ""}}
- DELETE configmaps/a: {ignoreStoreReadErrorWithClusterBreakingPotential: true, dryRun: [All]}
- GET configmaps/a

delete-twice-with-finalizer:
- POST secrets/a: {metadata: {finalizers: [example.com/hold]}}
- DELETE secrets/a
- DELETE secrets/a
- DELETE secrets/a?orphanDependents=false
- MERGE secrets/a: {metadata: {deletionTimestamp: null, labels: {k: v}}}
- POST secrets/a
- DELETE secrets
- MERGE secrets/a?dryRun=All: {metadata: {finalizers: null}}
- MERGE secrets/a: {metadata: {finalizers: null, labels: {k: w}}}
- GET secrets/a

delete-collections:
- post secrets/a: {metadata: {labels: {k: v}}}
- post secrets/b
- post secrets/c
- DELETE secrets?dryRun=All
- DELETE secrets?labelSelector=k=w
- DELETE secrets?fieldSelector=metadata.name=c
- DELETE secrets?fieldSelector=nope=c
- DELETE secrets?labelSelector=k: {preconditions: {uid: other}}
- {DELETE secrets?limit=1: , show: items.*.metadata.name}
- GET secrets
- post services/a
- DELETE services
- post pods/a
- DELETE pods

delete-replies:
- post deployments/a
- DELETE deployments/a
- post jobs/a
- {DELETE jobs/a?dryRun=All: , warnings: true}
- post replicationcontrollers/a
- DELETE replicationcontrollers/a?dryRun=All
- post cronjobs/a
- DELETE cronjobs/a
- post statefulsets/a
- DELETE statefulsets/a?dryRun=All&propagationPolicy=Foreground
- post persistentvolumeclaims/a
- DELETE persistentvolumeclaims/a
- post namespaces/$ns-b
- DELETE namespaces/$ns-b?dryRun=All
- DELETE namespaces/$ns-b?dryRun=All&propagationPolicy=Foreground
- post events/a: {involvedObject: {namespace: $ns}}
- DELETE events/a?propagationPolicy=Foreground

pod-deletion:
- post pods/a: {spec: {nodeName: $ns}}
- WATCH pods?resourceVersion=$1.metadata.resourceVersion
- DELETE pods/a?dryRun=All&gracePeriodSeconds=0
- DELETE pods/a?gracePeriodSeconds=100
- DELETE pods/a?gracePeriodSeconds=200
- DELETE pods/a?gracePeriodSeconds=-1
- DELETE pods/a?gracePeriodSeconds=0
- {EVENTS 4: , show: metadata}

unscheduled-pod-deletion-events:
- post pods/a
- WATCH pods?resourceVersion=$1.metadata.resourceVersion&timeoutSeconds=2
- DELETE pods/a
- {EVENTS all: , show: metadata}

accept:
- post configmaps/a
- {GET configmaps/a: , accept: "application/json;as=Table;v=v1beta1;g=meta.k8s.io"}
- {GET configmaps/a: , accept: "application/yaml;as=Table;v=v1;g=meta.k8s.io", show: kind}
- {GET configmaps/a: , accept: "application/json;as=PartialObjectMetadataList;v=v1;g=meta.k8s.io"}
- {GET secrets: , accept: "application/json;as=PartialObjectMetadata;v=v1;g=meta.k8s.io"}
- {GET secrets: , accept: "application/json;as=PartialObjectMetadataList;v=v1;g=meta.k8s.io"}
- {GET secrets: , accept: &table "application/json;as=Table;v=v1;g=meta.k8s.io"}
- {GET secrets?includeObject=Nope: , accept: *table}
- GET secrets?includeObject=Nope
- {GET configmaps/a: , accept: "application/json;as=Thing;v=v1;g=meta.k8s.io"}
- {GET configmaps/a: , accept: "text/html, */*;q=0.1"}
- {GET configmaps/a: , accept: "application/cbor"}
- {GET configmaps/b: , accept: application/yaml}
- {POST configmaps/c: , accept: *table}
- {MERGE configmaps/c: {data: {k: v}}, accept: "application/json;as=PartialObjectMetadata;v=v1;g=meta.k8s.io"}
- {DELETE configmaps/c: , accept: *table}
- {POST configmaps/d: , accept: text/csv}
- get configmaps/d
- post deployments/a
- {GET deployments/a/scale: , accept: *table}
- {GET deployments/a/status?includeObject=None: , accept: *table}
- {GET /apis/apps: , accept: application/yaml}
- {get /api/v1: , accept: text/csv}

selectors:
- post secrets/a: {metadata: {labels: {k: v, size: "5"}}}
- post secrets/b: {type: example.com/other, metadata: {labels: {k: ""}}}
- {GET secrets?labelSelector=size>3: , show: &names items.*.metadata.name}
- {GET secrets?labelSelector=size<3: , show: *names}
- {GET secrets?labelSelector=size>x: , show: *names}
- {GET secrets?labelSelector=k=: , show: *names}
- {GET secrets?labelSelector=k!=: , show: *names}
- {GET secrets?labelSelector=k in (): , show: *names}
- {"GET secrets?labelSelector=k in (v,)": , show: *names}
- {"GET secrets?labelSelector= k == v , !other ": , show: *names}
- {"GET secrets?labelSelector=k,": , show: *names}
- {"GET secrets?labelSelector=!k=v": , show: *names}
- {"GET secrets?labelSelector=k=a b": , show: *names}
- {"GET secrets?labelSelector=in": , show: *names}
- {"GET secrets?labelSelector=k=in": , show: *names}
- {"GET secrets?labelSelector=k=v,k=w": , show: *names}
- {"GET secrets?labelSelector=k=$x64": , show: *names}
- {GET secrets?fieldSelector=type!=Opaque: , show: *names}
- {GET secrets?fieldSelector=metadata.name!=a: , show: *names}
- {GET secrets?fieldSelector=metadata.namespace=other: , show: *names}
- {GET secrets?fieldSelector=metadata.name=: , show: *names}
- {GET secrets?fieldSelector=metadata.name=a/b: , show: *names}
- {GET secrets?fieldSelector=metadata.name: , show: *names}
- get nodes?fieldSelector=metadata.namespace=a
- get namespaces?fieldSelector=metadata.namespace=a
- get clusterroles?fieldSelector=metadata.namespace=a
- get pods?fieldSelector=status.podIPs=a
- get pods?fieldSelector=status.hostIP=a
- get deployments?fieldSelector=status.replicas=1
- get replicasets?fieldSelector=status.replicas=1
- get statefulsets?fieldSelector=status.successful=1
- get cronjobs?fieldSelector=status.successful=1
- get persistentvolumeclaims?fieldSelector=status.phase=Bound
- get persistentvolumes?fieldSelector=name=a
- get namespaces?fieldSelector=name=a

paging:
- post secrets/a
- post secrets/b: {metadata: {labels: {k: v}}}
- post secrets/c
- GET secrets?limit=1
- GET secrets?limit=1&continue=$4.metadata.continue
- GET secrets?continue=$4.metadata.continue
- GET secrets?limit=1&continue=$4.metadata.continue&resourceVersion=1
- GET secrets?limit=1&labelSelector=k=v
- GET secrets?limit=1&resourceVersion=$2.metadata.resourceVersion
- {GET secrets?limit=2: , accept: *table, show: [metadata, rows.*.cells]}
- {GET secrets?limit=2: , accept: "application/json;as=PartialObjectMetadataList;v=v1;g=meta.k8s.io"}

order-across-namespaces:
- post namespaces/$ns-b
- post leases/a: {metadata: {labels: {case: $ns}}}
- post leases/b@$ns-b: {metadata: {labels: {case: $ns}}}
- {GET leases@*?labelSelector=case=$ns: , show: *names}

watches:
- post secrets/a
- WATCH secrets/a?resourceVersion=0
- WATCH secrets?resourceVersion=0&limit=1
- EVENTS 1
- {WATCH secrets?resourceVersion=0: , accept: application/yaml}
- {WATCH secrets?resourceVersion=0: , accept: *table}
- EVENTS 1
- merge secrets/a: {metadata: {labels: {k: v}}}
- {EVENTS 1: , show: [kind, columnDefinitions]}
- WATCH /api/v1/watch/namespaces/$ns/secrets?resourceVersion=0
- EVENTS 1
- WATCH /api/v1/watch/namespaces/$ns/pods/a/status
- WATCH tokenreviews
- WATCH /api/v1/componentstatuses

health:
- GET /healthz/ping
- GET /livez/ping
- get /livez/nope
- GET /readyz?exclude=etcd
- {GET /version/: , show: [major, minor]}
- {get /healthz: , token: ""}
- {get /livez: , token: ""}
- {GET /apis: , token: ""}
- {GET /metrics: , token: ""}
- {GET /metrics: , as: ann}
- {get /openapi/v3: , as: ann}
- {GET /.well-known/openid-configuration: , show: [issuer, response_types_supported]}
- {GET /openapi/v3/apis/nope/v1: }
- {GET /apis/apps/: }
- {GET /api/v1/: , show: kind}
- {GET /apis/autoscaling: }
- {GET /apis: , accept: "application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList,application/json", show: [kind, apiVersion]}

built-in-objects:
- {GET services/kubernetes@default: , hide: spec.ports.0.targetPort}
- {GET /apis/scheduling.k8s.io/v1/priorityclasses/system-node-critical: , hide: description}
- GET clusterroles/cluster-admin
- GET clusterroles/system:discovery
- GET clusterrolebindings/system:basic-user
- {GET namespaces/kube-system: }

strict-faults-come-in-order:
- POST leases?fieldValidation=Strict:
  text: '{"z": 1, "spec": {"y": 1, "holderIdentity": "a", "holderIdentity": "b", "x": 1}, "metadata": {"name": "a", "w": 1}}'
  message: true

reviews-have-no-table:
- POST /apis/authorization.k8s.io/v1/selfsubjectaccessreviews: &review {spec: {nonResourceAttributes: {path: /, verb: get}}}
  accept: application/json;as=Table;v=v1;g=meta.k8s.io
- POST /apis/authorization.k8s.io/v1/selfsubjectaccessreviews: *review
  accept: application/json;as=Table;v=v1;g=meta.k8s.io,application/json
  show: kind
