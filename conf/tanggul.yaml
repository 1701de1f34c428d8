# A news portal's policy. It is also the built-in one, which `tanggul demo` and
# `tanggul run --upstream URL` use. Change the paths to your site's, and try it:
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

# Behind a load balancer, list it here. Otherwise all your readers look like one client.
client_ip:
  trusted_proxies: []
  # trusted_lists: [cloudflare]    # with header: cf-connecting-ip

# `allow` skips limits and bans (your newsroom, your monitoring); `deny` gets a 403.
access: {allow: [], deny: []}

# With several nodes, point them all at one Redis and they share budgets and bans.
# redis: {url: redis://127.0.0.1:6379}

# Bans and the shield's readers outlive a restart if they have somewhere to be written.
# state_dir: /var/lib/tanggul

# `tanggul key new acme --tier partner` prints a key and the entry to put here.
api_keys:
  header: x-api-key
  keys: []

# Rules come before the routes, in order. docs/rules.md has more.
# lists: {office: [192.0.2.0/24]}
# rules:
#   - {name: back_office, match: {paths: [/admin], not: {lists: [office]}}, action: deny}
#   - {name: no_training, match: {bots: [ai_training]}, action: deny}

# Tanggul's own pages are in English (en), Indonesian (id), or as the browser asks (auto).
pages: {language: en}

# A limit is a bucket that holds `burst` tokens and refills at `rate`. With `key: reader` each
# browser has its own, so readers behind one carrier's address do not spend each other's.
limits:
  # The pages that the origin has to make.
  general:
    rate: 5/s
    burst: 30
    key: reader
    free: [hits, assets, prefetches, preflights]
    tiers:
      partner: {rate: 50/s, burst: 500}
      enterprise: {rate: 5000/m}

  # Far more than a person reads in an hour, and far less than a scraper wants. Cached ones count
  # too. A feed reader can reach it honestly, so it bans nobody.
  articles:
    rate: 600/h
    key: reader
    free: [assets, prefetches, preflights]
    ban: false
    tiers:
      partner: {rate: 180000/h}
      enterprise: {rate: 300000/h}

  # All that reaches the origin, of which one page can need a hundred images; and all that is
  # served. Each node counts these alone, which spares Redis.
  assets:
    rate: 100/s
    burst: 600
    key: reader
    free: [hits]
    scope: local
    ban: false
    tiers: {enterprise: {rate: 200/s, burst: 6000}}
  traffic: {rate: 1000/s, burst: 10000, key: reader, scope: local, ban: false}

  # Searching, commenting and voting cost the origin most. Each is limited for the reader, and for
  # its /24 or /48, so that hopping between neighbouring addresses gains little. Whoever hammers one
  # loses that, and can go on reading.
  search:
    rate: 30/m
    burst: 10
    key: reader
    free: [prefetches, preflights]
    ban: route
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
  comments: {rate: 6/m, burst: 3, key: reader, ban: route}
  comments_subnet: {rate: 60/m, burst: 20, key: subnet}
  votes: {rate: 4/m, burst: 2, key: reader, ban: route}
  votes_subnet: {rate: 40/m, burst: 15, key: subnet}

  # Five failures in any minute. A login has worked if it is answered with a redirect. If yours
  # redirects after a failure too, or answers 200 to a success, name its session cookie instead.
  login:
    rate: 5/m
    key: reader
    algorithm: sliding_log
    success: {status: [302, 303], cookies: []}
    ban: route
  # Every attempt from one address, whatever its cookies, its key and its answer.
  login_address: {rate: 30/m, key: ip, algorithm: sliding_log, ban: false}

# The first route that matches wins, so the strict ones come first.
routes:
  # Crawlers stop crawling when this file fails, so it has no limit.
  - name: robots
    match: {exact: [/robots.txt], methods: [GET]}
    upstream: site

  - name: login
    match: {paths: [/login, /wp-login.php, /xmlrpc.php], methods: [POST]}
    upstream: site
    limits: [general, login, login_address]

  - name: comments
    match: {paths: [/comments, /articles/*/comments, /wp-comments-post.php, /wp-trackback.php], methods: [POST]}
    upstream: site
    limits: [general, comments, comments_subnet]

  - name: votes
    match: {paths: [/vote, /poll, /polls], methods: [POST]}
    upstream: site
    limits: [general, votes, votes_subnet]

  - name: search
    match: {paths: [/search, /wp-json/wp/v2/search]}
    upstream: site
    compression: true
    limits: [general, search, search_subnet]

  # WordPress searches with /?s=words.
  - name: search_query
    match: {exact: [/, /index.php, /page/*], query: [s, "rest_route=*/search*"]}
    upstream: site
    compression: true
    limits: [general, search, search_subnet]

  - name: assets
    match:
      methods: [GET]
      extensions: [css, js, mjs, map, jpg, jpeg, png, gif, webp, avif, svg, ico, woff, woff2, ttf, mp3, mp4, webm]
    upstream: site
    compression: true
    # A missing file for which the origin makes a page is paid for as a page.
    limits: [general, assets, traffic]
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
    compression: true
    limits: [general, assets, traffic]
    cache: *cached

  - name: articles
    match: {paths: [/articles, /news], methods: [GET]}
    upstream: site
    compression: true
    limits: [general, articles, assets, traffic]
    cache: *cached

  - name: site
    upstream: site
    compression: true
    limits: [general, assets, traffic]
    cache: *cached

cache:
  memory: 256MiB
  # A disk holds more, and outlives a restart.
  # disk: {path: /var/cache/tanggul, size: 10GiB}
  # Where your CMS sends PURGE from.
  # purge_from: [127.0.0.1]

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
# Other browsers at its address go on.
bans:
  after: 5
  sustained_for: 3s
  durations: [1m, 5m, 1h]
  action: tarpit
  tarpit: {delay: 5s, max_held: 4096}
  # kernel: nftables    # drop banned peers that keep connecting; it takes nft and CAP_NET_ADMIN
