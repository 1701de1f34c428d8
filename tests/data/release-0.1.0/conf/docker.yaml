# Both nodes of compose.yaml run this file. conf/tanggul.yaml has a fuller policy.

listeners:
  - address: 0.0.0.0:8080

# Off loopback, so that Prometheus reaches it. The admin API stays closed until the token is set.
admin:
  address: 0.0.0.0:9480
  token: "${TANGGUL_ADMIN_TOKEN:-}"

access_log: {path: "-"}
state_dir: /var/lib/tanggul
redis: {url: "redis://redis:6379"}

upstreams:
  site:
    servers: ["http://origin:80"]

limits:
  general: {rate: 5/s, burst: 30}
  search: {rate: 30/m, burst: 10}

routes:
  - name: robots
    match: {exact: [/robots.txt], methods: [GET]}
    upstream: site

  - name: search
    match: {paths: [/search]}
    upstream: site
    limits: [general, search]

  - name: site
    upstream: site
    limits: [general]
