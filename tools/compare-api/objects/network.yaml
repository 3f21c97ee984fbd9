# Valid objects that use most of their kind's fields. A status is one that could be written after the create.
balanced:
  apiVersion: v1
  kind: Service
  spec:
    type: LoadBalancer
    clusterIP: 10.96.0.20
    selector: {app: a}
    ports:
    - {name: web, port: 80, targetPort: web, nodePort: 30001, protocol: TCP, appProtocol: http}
    - {name: dns, port: 53, nodePort: 30002, protocol: UDP}
    externalIPs: [192.0.2.1]
    externalTrafficPolicy: Local
    internalTrafficPolicy: Local
    healthCheckNodePort: 30003
    allocateLoadBalancerNodePorts: true
    loadBalancerClass: example.com/balancer
    loadBalancerSourceRanges: [10.0.0.0/8]
    sessionAffinity: ClientIP
    sessionAffinityConfig: {clientIP: {timeoutSeconds: 60}}
    trafficDistribution: PreferClose
    ipFamilies: [IPv4]
    ipFamilyPolicy: PreferDualStack
  status: {loadBalancer: {ingress: [{ip: 192.0.2.2, ipMode: VIP}, {hostname: a.test}]}}
headless:
  apiVersion: v1
  kind: Service
  spec: {type: ClusterIP, clusterIP: None, ports: [{port: 80}]}
alias:
  apiVersion: v1
  kind: Service
  spec: {type: ExternalName, externalName: db.test., ports: [{port: 80}]}
endpoints:
  apiVersion: v1
  kind: Endpoints
  subsets:
  - addresses: [{ip: 10.0.0.1, hostname: a, nodeName: node}, {ip: "fd00::1"}]
    notReadyAddresses: [{ip: 10.0.0.2}]
    ports: [{name: web, port: 80, appProtocol: http}, {name: dns, port: 53, protocol: UDP}]
slice:
  apiVersion: discovery.k8s.io/v1
  kind: EndpointSlice
  metadata: {labels: {kubernetes.io/service-name: web}}
  addressType: IPv4
  endpoints:
  - addresses: [10.0.0.1]
    hostname: a
    nodeName: node
    zone: z
    deprecatedTopology: {k: v}
    conditions: {ready: true}
    hints: {forZones: [{name: z}], forNodes: [{name: node}]}
  ports: [{name: web, port: 80, protocol: TCP, appProtocol: http}]
ingress:
  apiVersion: networking.k8s.io/v1
  kind: Ingress
  metadata: {annotations: {kubernetes.io/ingress.class: edge}}
  spec:
    ingressClassName: edge
    defaultBackend: {resource: {apiGroup: example.com, kind: Bucket, name: b}}
    tls: [{hosts: [a.test], secretName: s}]
    rules:
    - {host: a.test, http: {paths: [{path: /a, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}]}}
    - host: "*.b.test"
      http: {paths: [{path: /b, pathType: ImplementationSpecific, backend: {service: {name: web, port: {name: web}}}}]}
    - host: c.test
  status: {loadBalancer: {ingress: [{ip: 192.0.2.2}, {hostname: a.test}]}}
ingress-class:
  apiVersion: networking.k8s.io/v1
  kind: IngressClass
  spec:
    controller: example.com/edge
    parameters: {apiGroup: example.com, kind: Config, name: c, scope: Namespace, namespace: a}
network-policy:
  apiVersion: networking.k8s.io/v1
  kind: NetworkPolicy
  spec:
    podSelector: {matchLabels: {app: a}}
    policyTypes: [Ingress, Egress]
    ingress: [{from: [{podSelector: {}, namespaceSelector: {matchLabels: {k: v}}}], ports: [{port: web}]}]
    egress: [{to: [{ipBlock: {cidr: 10.0.0.0/8, except: [10.1.0.0/16]}}], ports: [{port: 80, endPort: 90, protocol: UDP}]}]
service-range:
  apiVersion: networking.k8s.io/v1
  kind: ServiceCIDR
  spec: {cidrs: [10.97.0.0/24]}
  status: {conditions: [{type: Ready, status: "True", reason: Ready, lastTransitionTime: "2020-01-01T00:00:00Z"}]}
address:
  apiVersion: networking.k8s.io/v1
  kind: IPAddress
  metadata: {name: 10.97.0.9}
  spec: {parentRef: {group: example.com, resource: gateways, namespace: a, name: g}}
