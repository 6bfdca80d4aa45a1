# Accelbus for a team: see docs/deployment.md, and deploy/compose/example.env for the settings.
#
#   docker compose up -d
#   (umask 077; docker compose run --rm -T admin credential >admin.creds)
#   accelbus login admin.creds

x-locked: &locked
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: json-file
    options: {max-size: 10m, max-file: "3"}

x-accelbus: &accelbus
  <<: *locked
  image: ${ACCELBUS_IMAGE:-accelbus:local}
  # `init` builds it.
  pull_policy: never

x-checked: &checked
  interval: 2s
  timeout: 5s
  retries: 5
  start_period: 2m

x-part: &part
  <<: *accelbus
  restart: unless-stopped
  # Emptied by a restart, so that no old heartbeat passes for a new one.
  tmpfs: ["/run/accelbus:uid=10001,gid=10001"]
  healthcheck:
    <<: *checked
    test: [CMD, healthy]

x-environment: &environment
  NATS_URL: nats://nats:4222
  ACCELBUS_HEARTBEAT_FILE: /run/accelbus/heartbeat
  ACCELBUS_LOG:
  ACCELBUS_LOG_FORMAT:
  ACCELBUS_METRICS_LISTEN:

x-database: &database
  ACCELBUS_DATABASE: postgres://accelbus@postgres/accelbus

# By default the file store is a folder in the volume `tracker`, which standbys share.
x-files: &files
  ACCELBUS_FILES:
  # They have names of their own in .env, so that the keys of whoever runs Compose are not passed on.
  AWS_ACCESS_KEY_ID: ${ACCELBUS_S3_KEY_ID:-}
  AWS_SECRET_ACCESS_KEY: ${ACCELBUS_S3_SECRET_KEY:-}
  AWS_ENDPOINT_URL: ${ACCELBUS_S3_ENDPOINT:-}
  AWS_REGION: ${ACCELBUS_S3_REGION:-}

services:
  # Makes the secrets on the first start, gives each part its own, and exits.
  init:
    <<: *locked
    image: ${ACCELBUS_IMAGE:-accelbus:local}
    build:
      context: .
      args:
        RUST_IMAGE: ${RUST_IMAGE:-rust:1-bookworm}
        DEBIAN_IMAGE: ${DEBIAN_IMAGE:-debian:bookworm-slim}
        PREBUILT: ${ACCELBUS_PREBUILT:-}
    command:
      - accelbus
      - init
      - /var/lib/accelbus
      - --agent=${ACCELBUS_NAME:-compose}
      - --address=${ACCELBUS_DOCKER_HOST:-127.0.0.1}:${ACCELBUS_PORT:-4222}
    environment:
      ACCELBUS_BIND: ${ACCELBUS_BIND:-127.0.0.1}
      ACCELBUS_TLS:
      ACCELBUS_WEB_URL:
    network_mode: none
    volumes:
      - admin:/var/lib/accelbus/admin
      - tls:/var/lib/accelbus/tls
      - nats:/var/lib/accelbus/nats
      - postgres-password:/var/lib/accelbus/postgres
      - inventory:/var/lib/accelbus/inventory
      - tracker:/var/lib/accelbus/tracker
      - mapper:/var/lib/accelbus/mapper
      - renter:/var/lib/accelbus/renter
      - web:/var/lib/accelbus/web
      - agent:/var/lib/accelbus/agent

  nats:
    <<: *locked
    # An Alpine variant, which has wget for the health check.
    image: ${NATS_IMAGE:-nats:2.12-alpine}
    command: [nats-server, --config, /var/lib/accelbus/nats/nats.conf]
    user: "10001:10001"
    restart: unless-stopped
    read_only: true
    ports: ["${ACCELBUS_BIND:-127.0.0.1}:${ACCELBUS_PORT:-4222}:4222"]
    networks: [bus]
    volumes: ["nats:/var/lib/accelbus/nats"]
    healthcheck:
      <<: *checked
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8222/healthz"]
    depends_on:
      init: {condition: service_completed_successfully}

  postgres:
    <<: *locked
    image: ${POSTGRES_IMAGE:-postgres:17-bookworm}
    user: postgres
    restart: unless-stopped
    # A fast shutdown, which does not wait for clients.
    stop_signal: SIGINT
    shm_size: 256m
    environment:
      POSTGRES_USER: accelbus
      POSTGRES_DB: accelbus
      POSTGRES_PASSWORD_FILE: /secrets/password
      PGDATA: /var/lib/postgresql/data
    networks: [database]
    volumes:
      - postgres:/var/lib/postgresql/data
      - postgres-password:/secrets:ro
    healthcheck:
      <<: *checked
      # Over TCP, since the server that sets the database up listens on its socket alone.
      test: [CMD, pg_isready, --quiet, --host=127.0.0.1, --username=accelbus]
    depends_on:
      init: {condition: service_completed_successfully}

  inventory:
    <<: *part
    command: [accelbus, serve, inventory]
    read_only: true
    environment:
      <<: [*environment, *database]
      PGPASSFILE: /var/lib/accelbus/inventory/pgpass
    networks: [bus, database]
    volumes: ["inventory:/var/lib/accelbus/inventory"]
    depends_on:
      nats: {condition: service_healthy}
      postgres: {condition: service_healthy}

  process-tracker:
    <<: *part
    command: [accelbus, serve, process-tracker]
    environment:
      <<: [*environment, *database, *files]
      PGPASSFILE: /var/lib/accelbus/tracker/pgpass
      # The container has no other folder that can be written.
      TMPDIR: /var/lib/accelbus/tracker
      ACCELBUS_SHARED_PATH:
      ACCELBUS_KEEP_JOBS:
      ACCELBUS_KEEP_FILES:
      ACCELBUS_KEEP_OUTPUTS:
      ACCELBUS_SAVE_EVERY:
    read_only: true
    networks: [bus, database]
    volumes: ["tracker:/var/lib/accelbus/tracker"]
    depends_on:
      nats: {condition: service_healthy}
      postgres: {condition: service_healthy}

  mapper:
    <<: *part
    command: [accelbus, serve, mapper]
    read_only: true
    environment: *environment
    networks: [bus]
    volumes: ["mapper:/var/lib/accelbus/mapper"]
    depends_on:
      nats: {condition: service_healthy}

  renter:
    <<: *part
    command: [accelbus, serve, renter]
    # It reaps what a provider's command leaves behind.
    init: true
    read_only: true
    environment:
      <<: [*environment, *database]
      PGPASSFILE: /var/lib/accelbus/renter/pgpass
    networks: [bus, database]
    volumes: ["renter:/var/lib/accelbus/renter"]
    depends_on:
      nats: {condition: service_healthy}
      postgres: {condition: service_healthy}

  web:
    <<: *part
    command: [serve-web, "${ACCELBUS_WEB_BIND:-127.0.0.1}", "${ACCELBUS_DOCKER_HOST:-127.0.0.1}:${ACCELBUS_WEB_PORT:-4280}"]
    read_only: true
    environment:
      <<: [*environment, *database]
      PGPASSFILE: /var/lib/accelbus/web/pgpass
      ACCELBUS_WEB_BIND: 0.0.0.0
      ACCELBUS_WEB_PORT: 4280
      ACCELBUS_WEB_TLS:
      ACCELBUS_WEB_URL:
    ports: ["${ACCELBUS_WEB_BIND:-127.0.0.1}:${ACCELBUS_WEB_PORT:-4280}:4280"]
    networks: [bus, database]
    volumes: ["web:/var/lib/accelbus/web"]
    depends_on:
      nats: {condition: service_healthy}
      postgres: {condition: service_healthy}

  # Jobs run in here, so it is kept off the database's network.
  agent:
    <<: *part
    command: [accelbus, agent]
    # Only root can give each user's jobs a uid of their own. It keeps the capabilities with which it
    # changes to that uid, hands folders over, cleans them up, and stops jobs. No job has any.
    user: "0:0"
    cap_add: [SETUID, SETGID, CHOWN, DAC_OVERRIDE, FOWNER, KILL]
    # Keepers outlive their parent, and something must reap them.
    init: true
    hostname: ${ACCELBUS_NAME:-compose}
    shm_size: 2g
    environment:
      <<: *environment
      ACCELBUS_HOME: /var/lib/accelbus/agent
      ACCELBUS_CONTAINER_ENGINE: none
      # The container's /sys shows devices that it has not been given.
      ACCELBUS_SYSFS: /var/empty
      ACCELBUS_SIMULATE_GPUS:
      ACCELBUS_CPUS:
      ACCELBUS_MEMORY:
      ACCELBUS_RUN_AS:
    networks: [bus]
    volumes:
      - agent:/var/lib/accelbus/agent
      - outputs:/var/lib/accelbus/outputs
    depends_on:
      nats: {condition: service_healthy}

  # Not started by `up`: docker compose run --rm -T admin credential|backup|restore|accelbus ...
  admin:
    <<: *accelbus
    profiles: [admin]
    environment:
      <<: [*database, *files]
      NATS_URL: nats://nats:4222
      NATS_CREDS: /var/lib/accelbus/admin/admin.creds
      PGPASSFILE: /var/lib/accelbus/admin/pgpass
    # What it prints is a key or a backup.
    logging: {driver: none}
    networks: [bus, database]
    volumes:
      - admin:/var/lib/accelbus/admin
      - tls:/var/lib/accelbus/tls
      - inventory:/var/lib/accelbus/inventory
      - tracker:/var/lib/accelbus/tracker
      - mapper:/var/lib/accelbus/mapper
    depends_on:
      postgres: {condition: service_healthy}

networks:
  bus:
  database:
    internal: true

# A part's volume holds its credential. All but the mapper's and the agent's also hold the password of the
# one PostgreSQL account, which they share.
volumes:
  admin:
  # The deployment's certificate authority, with its key.
  tls:
  # The servers' configuration and files, and the cluster's password.
  nats:
  # Every record, providers' keys among them.
  postgres:
  postgres-password:
  # The signing keys.
  inventory:
  # The file store: uploads, and the results and logs that have been saved from hosts.
  tracker:
  # Catalogs and tiers.
  mapper:
  renter:
  # Its credential can act as any user.
  web:
  # The journal, and jobs' logs.
  agent:
  # Jobs' output folders, and each user's home folder.
  outputs:
