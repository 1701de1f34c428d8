# A news portal's policy. It is also the built-in one, which `tanggul demo` and
# `tanggul run --upstream URL` use. Copy it, change the paths to your site's, and try it:
#
#   tanggul check -c tanggul.yaml
#   tanggul run -c tanggul.yaml
#
# "${NAME:-default}" takes the environment variable NAME if it is set.

listeners:
  - address: "${TANGGUL_LISTEN:-0.0.0.0:8080}"
  # - address: 0.0.0.0:8443
  #   tls: {certificates: [{cert: site.crt, key: site.key}]}

# /metrics, /healthz, /readyz and the admin API. Keep it off the public internet.
admin:
  address: "${TANGGUL_ADMIN:-127.0.0.1:9480}"
  token: "${TANGGUL_ADMIN_TOKEN:-}"

# One JSON line for each request; "-" is standard output.
access_log: {path: "-"}

upstreams:
  site:
    servers: ["${TANGGUL_UPSTREAM:-http://127.0.0.1:3000}"]

# Behind a load balancer, list it here. Otherwise all your readers look like one client.
client_ip:
  trusted_proxies: []

# `allow` skips limits and bans (your newsroom, your monitoring); `deny` gets a 403.
access: {allow: [], deny: []}

# With several nodes, point them all at one Redis and they share budgets and bans.
# redis: {url: redis://127.0.0.1:6379}

# Bans outlive a restart if they have somewhere to be written.
# state_dir: /var/lib/tanggul

# `tanggul key new acme --tier partner` prints a key and the entry to put here.
api_keys:
  header: x-api-key
  keys: []

# A limit is a bucket for each client: it holds `burst` tokens and refills at `rate`.
limits:
  general:
    rate: 5/s
    burst: 30
    tiers:
      partner: {rate: 50/s, burst: 500}
      enterprise: {rate: 5000/m}

  # Far more than a person reads in an hour, and far less than a scraper wants. An office behind
  # one address can reach it honestly, so it bans nobody.
  articles:
    rate: 600/h
    ban: false
    tiers:
      partner: {rate: 180000/h}
      enterprise: {rate: 300000/h}

  # One page can hold a hundred images. Each node counts them alone, which spares Redis.
  assets: {rate: 100/s, burst: 600, scope: local, ban: false}

  # Searching, commenting and voting cost the origin most. Each is limited for the client, and for
  # its /24 or /48, so that hopping between neighbouring addresses gains little.
  search:
    rate: 30/m
    burst: 10
    tiers:
      partner: {rate: 5/s, burst: 50}
      enterprise: {rate: 10/s, burst: 100}
      verified_bot: {rate: 2/s, burst: 20}
  search_subnet:
    rate: 300/m
    burst: 60
    key: subnet
    tiers:
      partner: {rate: 20/s, burst: 200}
      enterprise: {rate: 40/s, burst: 400}
  comments: {rate: 6/m, burst: 3}
  comments_subnet: {rate: 60/m, burst: 20, key: subnet}
  votes: {rate: 4/m, burst: 2}
  votes_subnet: {rate: 40/m, burst: 15, key: subnet}

  # By address, whatever key the request carries, and never more than five in any minute.
  login: {rate: 5/m, key: ip, algorithm: sliding_log}

# The first route that matches wins, so the strict ones come first.
routes:
  # Crawlers stop crawling when this file fails, so it has no limit.
  - name: robots
    match: {exact: [/robots.txt], methods: [GET]}
    upstream: site

  - name: login
    match: {paths: [/login, /wp-login.php], methods: [POST]}
    upstream: site
    limits: [general, login]

  - name: comments
    match: {paths: [/comments, /articles/*/comments, /wp-comments-post.php], methods: [POST]}
    upstream: site
    limits: [general, comments, comments_subnet]

  - name: votes
    match: {paths: [/vote, /poll, /polls], methods: [POST]}
    upstream: site
    limits: [general, votes, votes_subnet]

  - name: search
    match: {paths: [/search]}
    upstream: site
    limits: [general, search, search_subnet]

  # WordPress searches with /?s=words.
  - name: search_query
    match: {exact: [/, /index.php], query: [s]}
    upstream: site
    limits: [general, search, search_subnet]

  - name: assets
    match:
      methods: [GET]
      extensions: [css, js, mjs, map, jpg, jpeg, png, gif, webp, avif, svg, ico, woff, woff2, ttf, mp3, mp4, webm]
    upstream: site
    limits: [assets]
    # What the origin marks as cacheable is served from memory. `&cached` names these options, and
    # `*cached` below repeats them.
    cache: &cached
      # Also cache what the origin says nothing about. First add your login cookie to `bypass_cookies`.
      # ttl: 1s
      stale_while_revalidate: 10s
      stale_if_error: 10m
      bypass_cookies: ["wordpress_logged_in_*", "wp-postpass_*", "comment_author_*"]
      drop_query: ["utm_*", fbclid, gclid, gbraid, wbraid, dclid, msclkid, ttclid, twclid, yclid, igshid, mc_cid, mc_eid, _ga, _gl]

  - name: asset_folders
    match: {paths: [/static, /assets, /images, /wp-content/uploads], methods: [GET]}
    upstream: site
    limits: [assets]
    cache: *cached

  - name: articles
    match: {paths: [/articles, /news], methods: [GET]}
    upstream: site
    limits: [general, articles]
    cache: *cached

  - name: site
    upstream: site
    limits: [general]
    cache: *cached

cache: {memory: 256MiB}

# Limits cannot see ten thousand addresses that each ask slowly. When the origin comes under
# pressure, the shield serves the readers who were here before it first, and new browsers get in
# through a short challenge. `observe` only reports what it would do.
shield: {mode: auto}

# A crawler is believed only when its address resolves to its owner's domain and back again. Its
# GETs are then exempt from every limit that does not list `verified_bot`.
bots:
  verify: [google, bing, apple, yandex, baidu]

# A client that ignores Retry-After more than five times in a row, for at least 3 s, is banned: for
# a minute, then five, then an hour. Its requests wait in the tarpit and never reach the origin.
bans:
  after: 5
  sustained_for: 3s
  durations: [1m, 5m, 1h]
  action: tarpit
  tarpit: {delay: 5s, max_held: 4096}
