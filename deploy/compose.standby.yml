# Adds two NATS nodes, to make a cluster of three, and a standby of each service.
#
#   docker compose -f docker-compose.yml -f deploy/compose.standby.yml up -d

x-node: &node
  image: ${NATS_IMAGE:-nats:2.12-alpine}
  user: "10001:10001"
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: json-file
    options: {max-size: 10m, max-file: "3"}
  networks: [bus]
  # Each node keeps its files in a folder of its own there.
  volumes: ["nats:/var/lib/accelbus/nats"]
  healthcheck:
    test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8222/healthz"]
    interval: 2s
    timeout: 5s
    retries: 5
    start_period: 2m
  depends_on:
    init: {condition: service_completed_successfully}

x-client: &client
  environment:
    NATS_URL: nats://nats:4222,nats://nats-2:4222,nats://nats-3:4222

x-service: &service
  <<: *client
  # Whichever copy comes second is the standby. Both have the service's volume.
  deploy: {replicas: 2}
  depends_on:
    nats-2: {condition: service_healthy}
    nats-3: {condition: service_healthy}

services:
  init:
    command:
      - accelbus
      - init
      - /var/lib/accelbus
      - --agent=${ACCELBUS_NAME:-compose}
      - "--address=\
        nats://${ACCELBUS_DOCKER_HOST:-127.0.0.1}:${ACCELBUS_PORT:-4222},\
        nats://${ACCELBUS_DOCKER_HOST:-127.0.0.1}:${ACCELBUS_PORT_2:-4223},\
        nats://${ACCELBUS_DOCKER_HOST:-127.0.0.1}:${ACCELBUS_PORT_3:-4224}"
      - --cluster=nats,nats-2,nats-3

  nats:
    command: [nats-server, --config, /var/lib/accelbus/nats/nats.cluster.conf]

  nats-2:
    <<: *node
    command: [nats-server, --config, /var/lib/accelbus/nats/nats-2.cluster.conf]
    ports: ["${ACCELBUS_BIND:-127.0.0.1}:${ACCELBUS_PORT_2:-4223}:4222"]

  nats-3:
    <<: *node
    command: [nats-server, --config, /var/lib/accelbus/nats/nats-3.cluster.conf]
    ports: ["${ACCELBUS_BIND:-127.0.0.1}:${ACCELBUS_PORT_3:-4224}:4222"]

  inventory: *service
  process-tracker: *service
  mapper: *service
  renter: *service
  # It has no standby, since one container alone can have its port.
  web: *client
  agent: *client
  admin: *client
