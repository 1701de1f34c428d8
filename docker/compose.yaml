# Two nodes that share budgets and bans through Redis, in front of one origin. See docs/docker.md.
#
#   docker compose -f docker/compose.yaml up --build

name: tanggul

# Docker keeps all that a container prints, unless it is told otherwise.
x-logging: &logging
  driver: local
  options: {max-size: 50m, max-file: "5"}

x-node: &node
  logging: *logging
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
    logging: *logging
    image: redis:7-alpine
    command: [redis-server, --save, ""]

  origin:
    logging: *logging
    image: nginx:stable-alpine
    volumes: ["./origin.conf:/etc/nginx/conf.d/default.conf:ro"]

  prometheus:
    logging: *logging
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus.yaml:/etc/prometheus/prometheus.yml:ro", "./alerts.yaml:/etc/prometheus/alerts.yaml:ro"]

  grafana:
    logging: *logging
    image: grafana/grafana:12.1.0
    ports: ["127.0.0.1:3001:3000"]
    depends_on: [prometheus]
    # Anyone on this machine may look, and there is no account to log in to.
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/tanggul.json
    volumes:
      - ./grafana/datasources.yaml:/etc/grafana/provisioning/datasources/tanggul.yaml:ro
      - ./grafana/providers.yaml:/etc/grafana/provisioning/dashboards/tanggul.yaml:ro
      - ./grafana/dashboard.json:/etc/grafana/dashboards/tanggul.json:ro

volumes:
  node1:
  node2:
