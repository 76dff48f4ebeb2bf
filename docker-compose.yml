# docker compose up --scale worker=3    starts a cluster
# docker compose run --rm examples      loads the example nodes and pods
name: moorage

x-image: &image
  build:
    context: .
    dockerfile: deploy/Dockerfile
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-service: &service
  <<: *image
  environment:
    MOORAGE_REDIS: redis://redis:6379
    MOORAGE_LISTEN: 0.0.0.0:7070
    MOORAGE_METRICS_LISTEN: 0.0.0.0:9090
  depends_on:
    redis: {condition: service_healthy}
  healthcheck:
    test: [CMD, python, deploy/healthcheck.py]
    interval: 5s
    timeout: 5s
    # An image that was built on another kind of processor compiles its kernels first.
    start_period: 2m
  restart: unless-stopped

services:
  redis:
    image: redis:7.4
    command:
      - redis-server
      - --port
      - "6379"
      - --bind
      - 0.0.0.0
      - --appendonly
      - "yes"
      - --appendfsync
      - always
      - --maxmemory-policy
      - noeviction
    volumes: ["redis-data:/data"]
    healthcheck:
      # -e fails on an error, which is Redis's answer while it loads its data.
      test: [CMD, redis-cli, -e, -p, "6379", ping]
      interval: 2s
      timeout: 2s
      start_period: 2m
    restart: unless-stopped

  queue:
    <<: *service
    command: [moorage, queue]
    ports: ["127.0.0.1:7070:7070"]

  coordinator:
    <<: *service
    command: [moorage, coordinator]

  worker:
    <<: *service
    command: [moorage, worker]
    scale: 2

  jaeger:
    image: jaegertracing/all-in-one:1.62.0
    environment:
      MEMORY_MAX_TRACES: "10000"
    ports: ["127.0.0.1:16686:16686"]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:14269/"]
      interval: 5s
      timeout: 5s
    restart: unless-stopped

  examples:
    <<: *image
    profiles: [examples]
    command: [moorage, apply, -f, examples/nodes.yaml, -f, examples/pods.yaml, --wait]
    environment:
      MOORAGE_SERVER: queue:7070
    depends_on:
      queue: {condition: service_healthy}

volumes:
  redis-data:
