# Two nodes that share budgets and bans through Redis, in front of one origin. See docs/docker.md.
#
#   docker compose -f docker/compose.yaml up --build

name: tanggul

x-node: &node
  build: {context: .., dockerfile: docker/Dockerfile}
  environment:
    TANGGUL_ADMIN_TOKEN: "${TANGGUL_ADMIN_TOKEN:-}"
  depends_on: [redis, origin]
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # Longer than connections.drain_timeout.
  stop_grace_period: 35s

services:
  node1:
    <<: *node
    ports: ["127.0.0.1:8081:8080", "127.0.0.1:9481:9480"]
    volumes: ["./tanggul.yaml:/etc/tanggul/tanggul.yaml:ro", "node1:/var/lib/tanggul"]

  node2:
    <<: *node
    ports: ["127.0.0.1:8082:8080", "127.0.0.1:9482:9480"]
    volumes: ["./tanggul.yaml:/etc/tanggul/tanggul.yaml:ro", "node2:/var/lib/tanggul"]

  redis:
    image: redis:7-alpine
    command: [redis-server, --save, ""]

  origin:
    image: nginx:stable-alpine
    volumes: ["./origin.conf:/etc/nginx/conf.d/default.conf:ro"]

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus.yaml:/etc/prometheus/prometheus.yml:ro"]

volumes:
  node1:
  node2:
