# A policy for WordPress, behind the web server that runs its PHP. docs/wordpress.md has the steps.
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

# Bans and readers' cookies outlive a restart if they have somewhere to be written.
# state_dir: /var/lib/tanggul

# Tanggul's own pages are in English (en), Indonesian (id), or as the browser asks (auto).
pages: {language: en}

# Unless Jetpack or the WordPress app needs it, XML-RPC is best closed. docs/rules.md has more.
# rules:
#   - {name: no_xmlrpc, match: {paths: [/xmlrpc.php]}, action: deny}

# A limit is a bucket that holds `burst` tokens and refills at `rate`. With `key: reader` each
# browser has its own, so readers behind one carrier's address do not spend each other's. A browser
# that has logged in through Tanggul has the tier `logged_in`.
limits:
  # The pages that PHP has to make.
  general:
    rate: 5/s
    burst: 30
    key: reader
    free: [hits, assets, prefetches, preflights]

  # The dashboard and the REST API, of which an editor's screen makes dozens of calls.
  editing:
    rate: 5/s
    burst: 30
    key: reader
    free: [preflights]
    tiers: {logged_in: {rate: 20/s, burst: 300}}

  # Far more than a person reads in an hour, and far less than a scraper wants. Cached ones count
  # too. A feed reader can reach it honestly, so it bans nobody.
  articles: {rate: 600/h, key: reader, free: [assets, prefetches, preflights], ban: false}

  # All that reaches the origin, of which one page can need a hundred images; and all that is
  # served. Each node counts these alone, which spares Redis.
  assets: {rate: 100/s, burst: 600, key: reader, free: [hits], scope: local, ban: false}
  traffic: {rate: 1000/s, burst: 10000, key: reader, scope: local, ban: false}

  # Searching and commenting cost most. Each is limited for the reader, and for its /24 or /48.
  # Whoever hammers one loses that, and can go on reading.
  search:
    rate: 30/m
    burst: 10
    key: reader
    ban: route
    tiers:
      logged_in: {rate: 2/s, burst: 60}
      verified_bot: {rate: 2/s, burst: 20}
  search_subnet:
    rate: 300/m
    burst: 60
    key: subnet
    tiers: {logged_in: {rate: 20/s, burst: 300}}
  comments: {rate: 6/m, burst: 3, key: reader, ban: route, tiers: {logged_in: {rate: 30/m, burst: 10}}}
  comments_subnet: {rate: 60/m, burst: 20, key: subnet, tiers: {logged_in: {rate: 300/m, burst: 100}}}

  # Five failures in any minute. WordPress answers one with a 200, so only its cookie shows a success.
  login:
    rate: 5/m
    key: reader
    algorithm: sliding_log
    success: {cookies: ["wordpress_logged_in_*"]}
    ban: route
  # Every attempt from one address, whatever its cookies and its answer.
  login_address: {rate: 30/m, key: ip, algorithm: sliding_log, ban: false}
  # Wrong application passwords.
  api_login: {rate: 20/m, key: ip, algorithm: sliding_log, count_status: [401], ban: route}

# The first route that matches wins, so the strict ones come first. `/*/` covers a site in a folder
# and /index.php/…, and `&name` marks what a later `*name` repeats.
routes:
  - name: login
    match:
      paths: [/wp-login.php, /xmlrpc.php, /wp-signup.php, /*/wp-login.php, /*/xmlrpc.php, /*/wp-signup.php]
      not: {methods: [GET]}
    upstream: site
    limits: [general, login, login_address]

  - name: comments
    match:
      paths: [/wp-comments-post.php, /wp-trackback.php, /*/wp-comments-post.php, /*/wp-trackback.php]
    upstream: site
    limits: &commenting [general, comments, comments_subnet]
  - name: trackbacks
    match: {path_regex: ['/trackback/?$', '/wp-json/wp/v2/comments/?$'], not: {methods: [GET]}}
    upstream: site
    limits: *commenting
  - name: comments_query
    match: {query: [tb, "rest_route=/wp/v2/comments", "rest_route=/wp/v2/comments/"], not: {methods: [GET]}}
    upstream: site
    limits: *commenting

  # WordPress searches for ?s= on any path, and its API for ?search=.
  - name: search
    match: {query: [s, search, "rest_route=*/search*", "_method=get", "_method=head"]}
    upstream: site
    compression: true
    limits: &searching [general, search, search_subnet, traffic]
  - name: search_path
    match: {paths: [/search, /*/search, /wp-json/wp/v2/search, /*/wp-json/wp/v2/search]}
    upstream: site
    compression: true
    limits: *searching
  # The API would also read one from the body of a POST that passes for a GET.
  - name: search_override
    match:
      headers: {x-http-method-override: "*"}
      not: {headers: {x-http-method-override: [PUT, PATCH, DELETE]}}
    upstream: site
    limits: *searching

  # Or from the body of a GET, which gets a 413.
  - name: api_reads
    match: {paths: &api [/wp-json, /*/wp-json], methods: [GET], headers: &signed {content-type: "*", authorization: "*"}}
    upstream: site
    limits: [editing, api_login]
    max_body_size: 0
  - name: api_reads_query
    match: {query: &api_query ["rest_route=/*"], methods: [GET], headers: *signed}
    upstream: site
    limits: [editing, api_login]
    max_body_size: 0
  - name: browser_reads
    match: {paths: *api, methods: [GET], headers: {content-type: "*"}}
    upstream: site
    compression: true
    limits: [editing]
    max_body_size: 0
  - name: browser_reads_query
    match: {query: *api_query, methods: [GET], headers: {content-type: "*"}}
    upstream: site
    compression: true
    limits: [editing]
    max_body_size: 0

  - name: api_clients
    match: {paths: *api, headers: {authorization: "*"}}
    upstream: site
    limits: [editing, api_login]
  - name: api_clients_query
    match: {query: *api_query, headers: {authorization: "*"}}
    upstream: site
    limits: [editing, api_login]
  - {name: api, match: {paths: *api}, upstream: site, limits: [editing], compression: true}
  - {name: api_query, match: {query: *api_query}, upstream: site, limits: [editing], compression: true}
  - name: dashboard
    match:
      exact: [/wp-admin, /wp-admin/*.php, /wp-admin/*/*.php, /*/wp-admin, /*/wp-admin/*.php]
      # Where no such file is, WordPress takes these for forms.
      not: [{paths: [/index.php]}, {exact: [/*/wp-admin], methods: [POST]}]
    upstream: site
    compression: true
    limits: [editing]

  # Any other POST can hold a search in its body, which Tanggul does not read.
  - name: forms
    match: {methods: [POST], not: {exact: [/wp-cron.php]}}
    upstream: site
    limits: *searching

  # Crawlers stop crawling when this file fails, so it has no limit.
  - name: robots
    match: {exact: [/robots.txt], methods: [GET]}
    upstream: site
    request_headers: {remove: [cookie]}
    cache: {ttl: 1m, stale_if_error: 1h, keep_query: []}

  # The origin gets no cookies here, so editors are served from the cache too, and no answer is
  # personal. A missing file for which WordPress makes a page is paid for as a page.
  - name: assets
    match:
      methods: [GET]
      paths: [/wp-content, /wp-includes, /wp-admin, /favicon.ico, /*/wp-content, /*/wp-includes, /*/wp-admin]
      extensions: [css, js, mjs, map, jpg, jpeg, png, gif, webp, avif, svg, ico, woff, woff2, ttf, mp3, mp4, webm]
    upstream: site
    compression: true
    limits: [general, assets, traffic]
    request_headers: {remove: [cookie]}
    cache: {ttl: 10m, stale_while_revalidate: 1h, stale_if_error: 1d}

  # Scripts, previews and links that hold a secret are never stored.
  - name: scripts
    match: {path_regex: ['\.php(/|$)'], not: {paths: [/index.php, /*/index.php]}}
    upstream: site
    compression: true
    limits: &pages [general, assets, traffic]
  - name: personal
    match:
      query: [preview, preview_id, unapproved, moderation-hash, customize_changeset_uuid, _wpnonce, key, add-to-cart]
    upstream: site
    compression: true
    limits: [general, articles, assets, traffic]

  - name: home
    match:
      exact: [/]
      not: {query: [p, page_id, paged, cat, category_name, tag, m, year, author, author_name, name, pagename, attachment_id, feed]}
    upstream: site
    compression: true
    limits: *pages
    # WordPress gives its pages no lifetime, so a change shows after a minute.
    cache: &cached
      ttl: 1m
      stale_while_revalidate: 1m
      stale_if_error: 1h
      # Add every cookie by which a plugin makes a page personal.
      bypass_cookies:
        - "wordpress_logged_in_*"
        - "wordpress_sec_*"
        - "wordpress_rec_*"
        - "wp-postpass_*"
        - "comment_author_*"
        - "woocommerce_*"
        - "wp_woocommerce_session_*"
        - "edd_*"
        - PHPSESSID
      drop_query: ["utm_*", fbclid, gclid, gbraid, wbraid, dclid, msclkid, ttclid, twclid, yclid, igshid, mc_cid, mc_eid, _ga, _gl]

  - name: site
    upstream: site
    compression: true
    limits: [general, articles, assets, traffic]
    cache: *cached

cache:
  memory: 256MiB
  # A disk holds more, and outlives a restart.
  # disk: {path: /var/cache/tanggul, size: 10GiB}
  # Where a plugin such as Proxy Cache Purge sends PURGE from.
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
