# A cluster on one Docker engine: Postgres, NATS, a service for each role, and two nodes. See docs/deploying.md.
#
#   docker compose up --detach
#   kubectl --kubeconfig kubeconfig get nodes
#   docker compose up --detach --scale controllers=3

x-troupe: &troupe
  image: localhost/troupe
  pull_policy: never # `prepare` builds it

x-bus: &bus
  TROUPE_NATS_URL: tls://nats:4222
  TROUPE_BUS_KEY_FILE: /keys/bus/key

x-control: &control
  <<: *troupe
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  tmpfs: [/tmp]
  environment: &control-settings
    <<: *bus
    TROUPE_DATA_DIR: /tmp/troupe
  volumes: ["bus-key:/keys/bus:ro"]
  depends_on:
    store: {condition: service_healthy}

x-step: &step
  <<: *troupe
  user: root
  healthcheck: {disable: true}
  environment: *control-settings

x-node: &node
  <<: *troupe
  entrypoint: [troupe-node, /join/token]
  restart: unless-stopped
  user: root
  # As good as `privileged`, which cannot start where the host's own root lacks SYS_RESOURCE, as in many virtual machines.
  cap_add: [ALL]
  cap_drop: [SYS_RESOURCE]
  security_opt: ["seccomp:unconfined", "apparmor:unconfined"]
  device_cgroup_rules: ["a *:* rwm"]
  init: true
  tmpfs: [/run]
  depends_on:
    admit: {condition: service_completed_successfully}

services:
  prepare:
    <<: *step
    build: {context: ../.., dockerfile: deploy/Dockerfile}
    entrypoint: [bash, /prepare]
    network_mode: none
    volumes:
      - ./prepare:/prepare:ro
      - root-key:/keys/root
      - bus-key:/keys/bus
      - database-login:/keys/database
      - nats:/servers/nats

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: troupe
      POSTGRES_PASSWORD_FILE: /keys/database/password
    volumes: ["database-login:/keys/database:ro", "postgres:/var/lib/postgresql/data"]
    # Over TCP, because the server that makes the database listens only on its socket.
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, troupe]
      interval: 2s
      start_period: 60s
    depends_on:
      prepare: {condition: service_completed_successfully}

  nats:
    image: nats:2.11-alpine
    command: [nats-server, --config, nats.conf]
    working_dir: /nats
    restart: unless-stopped
    volumes: ["nats:/nats"]
    healthcheck:
      test: [CMD, wget, -qO-, "http://127.0.0.1:8222/healthz"]
      interval: 2s
      start_period: 60s
    depends_on:
      prepare: {condition: service_completed_successfully}

  store:
    <<: *control
    command: [run, store]
    environment:
      <<: *control-settings
      TROUPE_CONFIG: /keys/database/troupe.toml
    volumes: ["bus-key:/keys/bus:ro", "database-login:/keys/database:ro"]
    depends_on:
      postgres: {condition: service_healthy}
      nats: {condition: service_healthy}

  api:
    <<: *control
    command: [run, api]
    environment:
      <<: *bus
      TROUPE_ROOT_KEY_FILE: /keys/root/key
    volumes: ["bus-key:/keys/bus:ro", "root-key:/keys/root:ro", "api:/var/lib/troupe"]
    ports: ["127.0.0.1:${API_PORT:-6443}:6443"]

  controllers:
    <<: *control
    command: [run, controllers]

  scheduler:
    <<: *control
    command: [run, scheduler]

  admit:
    <<: *step
    entrypoint: [bash, /admit]
    environment:
      <<: *bus
      API_PORT: ${API_PORT:-6443}
    volumes: ["./admit:/admit:ro", ".:/out", "bus-key:/keys/bus:ro", "api:/api:ro", "join:/join"]
    depends_on:
      api: {condition: service_healthy}

  node-1:
    <<: *node
    hostname: node-1
    volumes: ["join:/join:ro", "node-1:/var/lib/troupe"]

  node-2:
    <<: *node
    hostname: node-2
    volumes: ["join:/join:ro", "node-2:/var/lib/troupe"]

volumes:
  root-key:
  bus-key:
  database-login:
  postgres:
  nats:
  api:
  join:
  node-1:
  node-2:
