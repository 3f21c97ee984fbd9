# What the script `compose` changes in the Compose file: the images, the registry, and a network that nothing leaves.

# Docker would pass unknown names on to this machine's resolver.
x-quiet: &quiet
  dns: [127.0.0.1]

x-troupe: &troupe
  <<: *quiet
  image: ${COMPOSE_PROJECT_NAME}/troupe

x-node: &node
  <<: *troupe
  environment: {TROUPE_REGISTRY_CONFIG: /certs.d}
  volumes: ["./certs.d:/certs.d:ro"]

services:
  prepare: {image: "${COMPOSE_PROJECT_NAME}/troupe"}
  postgres: {<<: *quiet, image: "${COMPOSE_PROJECT_NAME}/postgres"}
  nats: {<<: *quiet, image: "${COMPOSE_PROJECT_NAME}/nats"}
  store: *troupe
  api:
    <<: *troupe
    environment: {TROUPE_POD_RANGE: 192.168.128.0/17}
  controllers:
    <<: *troupe
    environment: {TROUPE_POD_RANGE: 192.168.128.0/17}
  scheduler: *troupe
  admit: *troupe
  node-1: *node
  node-2: *node

networks:
  default:
    internal: true
    driver_opts:
      com.docker.network.bridge.name: ${BRIDGE}
      com.docker.network.bridge.inhibit_ipv4: "true"
    # The stack shares the seal's 192.168.77.0/24. Docker drops whatever crosses an internal network with an address
    # from outside its subnet, so the subnet takes in the pods' range too.
    ipam:
      config:
        - {subnet: 192.168.0.0/16, ip_range: 192.168.77.128/25}
