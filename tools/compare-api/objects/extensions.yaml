# Valid objects that use most of their kind's fields. A status is one that could be written after the create.
definition:
  apiVersion: apiextensions.k8s.io/v1
  kind: CustomResourceDefinition
  metadata: {name: geese.farm.test}
  spec:
    group: farm.test
    scope: Namespaced
    names: {plural: geese, kind: Goose, shortNames: [gs], categories: [all]}
    conversion:
      strategy: Webhook
      webhook: {conversionReviewVersions: [v1], clientConfig: {service: {namespace: a, name: b, path: /convert}}}
    versions:
    - name: v1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, properties: {spec: {type: object, properties: {color: {type: string}}}}}}
      subresources:
        status: {}
        scale: {specReplicasPath: .spec.size, statusReplicasPath: .status.size, labelSelectorPath: .status.selector}
      additionalPrinterColumns: [{name: Color, type: string, format: byte, jsonPath: .spec.color}]
      selectableFields: [{jsonPath: .spec.color}]
    - name: v1beta1
      served: true
      storage: false
      deprecated: true
      deprecationWarning: Use v1.
      schema: {openAPIV3Schema: {type: object}}
api-service:
  apiVersion: apiregistration.k8s.io/v1
  kind: APIService
  metadata: {name: v1.zoo.test}
  spec:
    group: zoo.test
    version: v1
    groupPriorityMinimum: 100
    versionPriority: 10
    insecureSkipTLSVerify: true
    service: {namespace: a, name: b, port: 443}
mutating:
  apiVersion: admissionregistration.k8s.io/v1
  kind: MutatingWebhookConfiguration
  webhooks:
  - name: a.hooks.test
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    matchPolicy: Exact
    reinvocationPolicy: IfNeeded
    timeoutSeconds: 5
    objectSelector: {matchLabels: {k: v}}
    matchConditions: [{name: a, expression: "true"}]
    clientConfig: {service: {namespace: a, name: b, port: 443, path: /a/b}}
    rules: [&rule {operations: [CREATE], apiGroups: [farm.test], apiVersions: ["*"], resources: [hens/*], scope: Cluster}]
validating:
  apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingWebhookConfiguration
  webhooks:
  - {name: a.hooks.test, admissionReviewVersions: [v1], sideEffects: None, clientConfig: {url: "https://hooks.test/a"}}
policy:
  apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicy
  spec:
    failurePolicy: Ignore
    paramKind: {apiVersion: v1, kind: ConfigMap}
    matchConstraints: {resourceRules: [*rule]}
    variables: [{name: a, expression: "1"}]
    validations: [{expression: "true", message: Refused., messageExpression: "'no'", reason: Invalid}]
    auditAnnotations: [{key: k, valueExpression: "'v'"}]
policy-binding:
  apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicyBinding
  spec:
    policyName: p
    validationActions: [Audit]
    paramRef: {name: a, namespace: b, parameterNotFoundAction: Allow}
    matchResources: {namespaceSelector: {matchLabels: {k: v}}}
flow-schema:
  apiVersion: flowcontrol.apiserver.k8s.io/v1
  kind: FlowSchema
  spec:
    matchingPrecedence: 500
    priorityLevelConfiguration: {name: low}
    distinguisherMethod: {type: ByUser}
    rules:
    - subjects: [{kind: User, user: {name: ann}}, {kind: ServiceAccount, serviceAccount: {namespace: a, name: b}}]
      resourceRules: [{verbs: [get], apiGroups: ["*"], resources: [pods], namespaces: [a]}]
      nonResourceRules: [{verbs: ["*"], nonResourceURLs: [/a/*]}]
  status: {conditions: [{type: Dangling, status: "True"}]}
priority-level:
  apiVersion: flowcontrol.apiserver.k8s.io/v1
  kind: PriorityLevelConfiguration
  spec:
    type: Limited
    limited:
      nominalConcurrencyShares: 5
      lendablePercent: 10
      borrowingLimitPercent: 10
      limitResponse: {type: Queue, queuing: {queues: 16, handSize: 4, queueLengthLimit: 10}}
