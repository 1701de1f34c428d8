# A policy for a public API. Change the paths to yours, and try it:
#
#   tanggul check -c tanggul.yaml
#   tanggul run -c tanggul.yaml
#
# "${NAME:-default}" takes the environment variable NAME if it is set.

listeners:
  - address: "${TANGGUL_LISTEN:-0.0.0.0:8080}"
  # - address: 0.0.0.0:8443
  #   tls: {acme: [www.example.com]}    # or {certificates: [{cert: site.crt, key: site.key}]}

# /metrics, /healthz, /readyz and the admin API. Keep it off the public internet.
admin:
  address: "${TANGGUL_ADMIN:-127.0.0.1:9480}"
  token: "${TANGGUL_ADMIN_TOKEN:-}"

# One JSON line for each request; "-" is standard output, which the systemd unit discards: there, write
# /var/log/tanggul/access.log.
access_log: {path: "-"}

upstreams:
  site:
    servers: ["${TANGGUL_UPSTREAM:-http://127.0.0.1:3000}"]

# Behind a load balancer, list it here. Otherwise all your callers look like one client.
client_ip:
  trusted_proxies: []
  # trusted_lists: [cloudflare]    # with header: cf-connecting-ip

# `allow` skips limits and bans (your own services, your monitoring); `deny` gets a 403.
access: {allow: [], deny: []}

# With several nodes, point them all at one Redis and they share budgets and bans.
# redis: {url: redis://127.0.0.1:6379}

# Bans outlive a restart if they have somewhere to be written.
# state_dir: /var/lib/tanggul

# `tanggul key new acme --tier partner` prints a key and the entry to put here. A request with an
# unlisted key is anonymous, unless its route has `require_key: true`.
api_keys:
  header: x-api-key
  keys: []
  # usage_path: /usage    # where a key's holder reads what is left

# A limit is a bucket that holds `burst` tokens and refills at `rate`. With `key: reader` each listed
# key has its own, and so has each browser with Tanggul's cookie. The rest go by their address.
limits:
  requests:
    rate: 60/m
    key: reader
    free: [preflights]
    tiers:
      partner: {rate: 50/s, burst: 500}
      enterprise: {rate: 5000/m}

  # A quota to sell, which returns on the 1st. It needs a Redis that saves to disk: see docs/fleet.md.
  # Name it in the routes' `limits`.
  # plan:
  #   rate: 10000/month
  #   algorithm: fixed_window
  #   free: [preflights]
  #   ban: false
  #   tiers: {partner: 1000000/month, enterprise: 50000000/month}

  # Only wrong credentials spend this one. Whoever hammers it loses only the routes that have it.
  failed_logins: {rate: 10/m, key: ip, algorithm: sliding_log, count_status: [400, 401, 403], ban: route}

# The first route that matches wins. Scripts on any site may read a refusal, and the quota's headers.
routes:
  - name: login
    match: {paths: [/login, /token, /oauth/token, /*/login, /*/token, /*/tokens], methods: [POST]}
    upstream: site
    limits: [requests, failed_logins]
    cors_origins: ["*"]

  - name: api
    upstream: site
    # An answer to a key is private. If none holds a secret, write {private: true}: see docs/compression.md.
    compression: true
    limits: [requests]
    cors_origins: ["*"]
    # No program can solve a challenge.
    challenge: false

# X-RateLimit-* for today's clients, and the IETF RateLimit fields.
headers: {style: both}

# When the origin comes under pressure, listed keys and known callers go before strangers.
shield: {mode: auto}

# A client that ignores Retry-After more than five times in a row, for at least 3 s, is banned: for
# a minute, then five, then an hour. Listed keys never are.
bans: {action: reject}
