# A public API on several nodes, behind Cloudflare.

listeners:
  - address: 0.0.0.0:8080

admin:
  address: 127.0.0.1:9480
  token: "${TANGGUL_ADMIN_TOKEN:-}"

access_log: {path: "-"}

upstreams:
  api:
    servers: ["${TANGGUL_UPSTREAM:-http://127.0.0.1:3000}"]
    read_timeout: 30s

# Cloudflare names the client in its own header, which is believed only from its networks.
# Keep this list in step with https://www.cloudflare.com/ips/.
client_ip:
  header: cf-connecting-ip
  trusted_proxies:
    - 103.21.244.0/22
    - 103.22.200.0/22
    - 103.31.4.0/22
    - 104.16.0.0/13
    - 104.24.0.0/14
    - 108.162.192.0/18
    - 131.0.72.0/22
    - 141.101.64.0/18
    - 162.158.0.0/15
    - 172.64.0.0/13
    - 173.245.48.0/20
    - 188.114.96.0/20
    - 190.93.240.0/20
    - 197.234.240.0/22
    - 198.41.128.0/17
    - 2400:cb00::/32
    - 2405:8100::/32
    - 2405:b500::/32
    - 2606:4700::/32
    - 2803:f800::/32
    - 2a06:98c0::/29
    - 2c0f:f248::/32

# Every node names the same Redis, so a quota is the fleet's. If Redis fails, each node keeps
# enforcing the limits by itself.
redis:
  url: "${REDIS_URL:-redis://127.0.0.1:6379}"
  prefix: tanggul-api

# `tanggul key new acme --tier partner` prints a key and the entry to put here. A request with an
# unlisted key is anonymous.
api_keys:
  header: x-api-key
  keys: []

limits:
  requests:
    rate: 60/m
    tiers:
      partner: {rate: 50/s, burst: 500}
      enterprise: {rate: 5000/m}

  # Only wrong credentials spend this one.
  failed_logins: {rate: 5/m, key: ip, algorithm: sliding_log, count_status: [401, 403]}

routes:
  - name: tokens
    match: {paths: [/v1/tokens], methods: [POST]}
    upstream: api
    limits: [requests, failed_logins]

  # An export costs as much as ten other calls.
  - name: exports
    match: {paths: [/v1/exports]}
    upstream: api
    limits: [requests]
    cost: 10

  - name: api
    upstream: api
    limits: [requests]
    # Scripts on any site may read a 429 and its Retry-After.
    cors_origins: ["*"]

# X-RateLimit-* for today's clients, and the IETF RateLimit fields.
headers: {style: both}

# A held request would tie up one of Cloudflare's connections, so answer at once.
bans: {action: reject}
