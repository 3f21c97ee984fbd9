# What generators and careless authors leave in manifests.

empty-and-null-values:
- TRY deployments/a:
    status: {}
    metadata: {labels: {}, annotations: {}}
    spec:
      strategy: {}
      template:
        spec:
          nodeSelector: {}
          affinity: {}
          tolerations: []
          imagePullSecrets: []
          securityContext: {}
          volumes: []
          initContainers: []
          containers:
          - name: a
            image: i
            resources: {}
            env: []
            args: []
            securityContext: {capabilities: {}}
            lifecycle: {}
- {TRY deployments: , text: '{"metadata": {"name": "a", "creationTimestamp": null, "annotations": null, "labels": {"a": null}}, "spec": {"replicas": null, "selector": {"matchLabels": {"a": "b"}}, "template": {"metadata": {"creationTimestamp": null, "labels": {"a": "b"}}, "spec": {"volumes": [{"name": "v", "emptyDir": null}], "containers": [{"name": "a", "image": "i", "args": [null], "env": [{"name": "A", "value": null}], "resources": {"limits": null, "requests": {"cpu": null}}, "ports": null}]}}}}'}
- {TRY pods: , text: '{"metadata": {"name": "a"}, "spec": {"containers": [{"name": "a", "image": "i", "env": [null]}], "tolerations": [null]}}'}
- TRY pods/a: {spec: {affinity: {nodeAffinity: {}, podAffinity: {}, podAntiAffinity: {preferredDuringSchedulingIgnoredDuringExecution: []}}, dnsConfig: {}, serviceAccountName: "", priorityClassName: "", nodeName: ""}}
- TRY pods/a: {spec: {containers: [{name: a, image: i, livenessProbe: {}, resources: {limits: {}}}]}}
- TRY networkpolicies/a: {spec: {podSelector: {}, ingress: [{}], egress: []}}
- TRY networkpolicies/a: {spec: {ingress: [{from: [], ports: [{}]}], egress: [{to: [{podSelector: {matchLabels: {}}}]}]}}
- TRY clusterroles/$ns: {rules: [], aggregationRule: {clusterRoleSelectors: [{}]}}
- TRY rolebindings/a: {subjects: [{kind: ServiceAccount, name: a, apiGroup: ""}], roleRef: {apiGroup: ""}}
- TRY configmaps/a: {data: {}, binaryData: {k: ""}}
- TRY secrets/a: {data: {k: ""}, stringData: {j: ""}, type: ""}
- TRY serviceaccounts/a: {secrets: [], imagePullSecrets: [{name: ""}]}
- TRY endpoints/a: {subsets: [{addresses: [{ip: 10.0.0.2}, {ip: 10.0.0.1}, {ip: 10.0.0.1}], ports: [{port: 1}]}, {addresses: [{ip: 10.0.0.3}], ports: [{port: 1}]}]}
- TRY ingresses/a: {spec: {defaultBackend: null, rules: [{}], tls: [{}]}}
- TRY poddisruptionbudgets/a: {spec: {selector: {}, minAvailable: "1"}}
- TRY horizontalpodautoscalers/a: {spec: {metrics: [], behavior: {}}, status: {desiredReplicas: 1}}
- TRY statefulsets/a: {spec: {updateStrategy: {type: RollingUpdate}, volumeClaimTemplates: [{metadata: {name: d, annotations: {}}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1073741824}}}, status: {}}]}}
- TRY statefulsets/a: {spec: {volumeClaimTemplates: [{apiVersion: x/v1, kind: Other, metadata: {name: d}, spec: {}}]}}
- TRY daemonsets/a: {spec: {updateStrategy: {type: OnDelete, rollingUpdate: {maxUnavailable: 1}}}}
- TRY jobs/a: {metadata: {labels: {app: a}}, spec: {template: {metadata: {name: t, labels: {app: a}}}}}
- TRY jobs/a: {spec: {template: {metadata: {labels: {app: a}}}, selector: {matchLabels: {app: a}}}}
- TRY jobs: {metadata: {generateName: a-}}
- TRY cronjobs/a: {spec: {schedule: "0 0 * * 7"}}
- TRY cronjobs/a: {spec: {schedule: "@every 1m", jobTemplate: {metadata: {name: Bad_, labels: {"a b": c}}}}}
- TRY replicationcontrollers/a: {spec: {selector: {}, template: {metadata: {name: t, namespace: other}}}}
- TRY persistentvolumes/$ns: {spec: {capacity: {storage: 1000Mi}, hostPath: {path: a, type: ""}, claimRef: {}, mountOptions: [], storageClassName: ""}}
- TRY storageclasses/$ns: {provisioner: kubernetes.io/no-provisioner, parameters: {}, mountOptions: [a], reclaimPolicy: ""}
- TRY limitranges/a: {spec: {limits: [{type: Container, default: {memory: 0.5Gi}}]}}
- TRY resourcequotas/a: {spec: {hard: {pods: 10, cpu: 0.5, hugepages-2Mi: 1e3}}}
- TRY apiservices/v1beta1.$ns.test: {spec: {group: $ns.test, version: v1beta1, groupPriorityMinimum: 1, versionPriority: 1, service: {name: a, namespace: b}, caBundle: ""}}
- TRY validatingwebhookconfigurations/$ns: {webhooks: [{name: a.b.c, sideEffects: None, admissionReviewVersions: [v1beta1], clientConfig: {caBundle: Cg==, service: {name: a, namespace: b}}, rules: []}]}
- TRY customresourcedefinitions:
    status: {acceptedNames: {kind: '', plural: ''}, conditions: [], storedVersions: []}
    spec:
      preserveUnknownFields: false
      versions:
      - name: v1
        served: true
        storage: true
        subresources: {}
        additionalPrinterColumns: []
        schema:
          openAPIV3Schema:
            type: object
            required: []
            properties:
              metadata: {type: object, description: d}
              a: {type: number, minimum: 0, maximum: 10000000000.0, default: 1.0}
              b: {type: object, properties: {}, default: {}}
              c: {type: string, default: '', enum: ['']}

misplaced-fields:
- {TRY pods/a: {spec: {containers: [{name: a, image: i, restartPolicy: Never, imagePullSecrets: [], securityContext: {fsGroup: 1}}]}}, warnings: true}
- {TRY pods/a: {spec: {volumes: [{name: v, image: {reference: r}}, {name: w}], containers: [{name: a, image: i, volumeMounts: [{name: v, mountPath: /v}, {name: w, mountPath: /w}]}]}}, warnings: true}
- {TRY deployments/a: {spec: {serviceName: s, rollbackTo: {revision: 1}, template: {spec: {containers: [{name: a, image: " i ", ports: [{containerPort: "80"}]}]}}}}, warnings: true}
- {TRY deployments/a: {spec: {template: {spec: {hostNetwork: true, containers: [{name: a, image: " i ", ports: [{containerPort: 80, hostPort: 81}]}]}}}}, warnings: true}
- {TRY deployments/a: {spec: {template: {spec: {containers: [{name: a, ports: [{containerPort: 80}, {containerPort: 80}], env: [{name: a.b-c}, {name: a.b-c}, {name: "1"}]}]}}}}, warnings: true}
- {TRY pods/a: {spec: {containers: [{name: a, image: i, resources: {limits: {memory: 1G, cpu: 1e-4, alpha.kubernetes.io/nvidia-gpu: 1}, requests: {memory: 100m}}}]}}, warnings: true}
- {TRY pods/a: {spec: {containers: [{name: a, image: i, resources: {limits: {memory: 128mb}}}]}}, warnings: true}
- {TRY pods/a: {spec: {containers: [{name: a, image: i, livenessProbe: {httpGet: {port: "80"}}, lifecycle: {preStop: {tcpSocket: {port: 1}}}}]}}, warnings: true}
- {TRY ingresses/a: {spec: {rules: [{host: a.test, http: {paths: [{path: /, backend: {serviceName: a, servicePort: 80}}]}}]}}, warnings: true}
- {TRY secrets/a: {type: kubernetes.io/tls, data: {tls.crt: "", tls.key: ""}}, warnings: true}
- {TRY secrets/a: {data: {k: "dg==\n", j: "d g=="}}, warnings: true}
- {TRY services/a: {metadata: {annotations: {a: true}}}, warnings: true}
- {TRY namespaces/$ns-b: {metadata: {namespace: a, labels: {name: a}}, spec: {}, status: {phase: Terminating}}, warnings: true}
- TRY pods/a: {spec: {resources: {}}}
