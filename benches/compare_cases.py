"""The cases of compare.py: each proxy's configuration, set to do the same work."""

from dataclasses import dataclass
from pathlib import Path

import rules_data
from rig import edited

OPEN = "rate: 1000000/s"
SHUT = "rate: 1/d, ban: false"
BEHIND_PROXY = "client_ip: {trusted_proxies: [127.0.0.1]}\n"
REDIS = "redis: {url: 'redis://127.0.0.1:REDIS', timeout: 1s}\n"

NGINX = """
limit_req_zone $binary_remote_addr zone=open:256m rate=1000000r/s;
limit_req_zone $binary_remote_addr zone=shut:256m rate=1r/m;
limit_req_status 429; limit_req_log_level info;
geo $banned {{ default 0; 127.0.0.1 1; }}
proxy_cache_path cache keys_zone=pages:64m; open_file_cache max=1000;
upstream origin {{ server 127.0.0.1:ORIGIN; keepalive 256; keepalive_requests 100000000; }}
server {{
  listen 127.0.0.1:PORT {listen} backlog=8192; ssl_certificate site.pem; ssl_certificate_key site.pem;
  ssl_protocols TLSv1.3; ssl_ecdh_curve X25519:prime256v1;
  location / {{
    {location}
    proxy_pass http://origin; proxy_http_version 1.1; proxy_set_header Connection ""; proxy_set_header Host $host;
    proxy_set_header X-Forwarded-For $remote_addr; proxy_set_header X-Forwarded-Proto $scheme;
  }}
}}
"""
HAPROXY = """
global
  nbthread 1
  maxconn 4000
defaults
  mode http
  timeout connect 5s
  timeout client 60s
  timeout server 60s
  http-reuse always
cache pages
  total-max-size 8
frontend site
  bind 127.0.0.1:PORT {listen}
  option forwardfor
  stick-table type ip size 2m expire 1h store http_req_rate({period})
  {rules}
  default_backend origin
backend origin
  server origin 127.0.0.1:ORIGIN
"""


@dataclass(frozen=True)
class Case:
    """Configurations with PORT, ADMIN, ORIGIN, STALLED and REDIS still to be filled in."""

    name: str
    tanggul: str
    nginx: str | None = None
    haproxy: str | None = None
    refuses: bool = False
    # keep-alive, close, tls, h2, new-urls, pages, browsers, or the number of clients to name in turn.
    load: str | int = "keep-alive"
    # The case of ours to compare with, where there is no peer.
    base: str | None = None


def tanggul(limit: str = OPEN, route: str = "", more: str = "", listener: str = "", routes: str = "") -> str:
    return (
        f"threads: 1\nlisteners: [{{address: '127.0.0.1:PORT'{listener}}}]\nadmin: {{address: '127.0.0.1:ADMIN'}}\n"
        "upstreams: {site: {servers: ['http://127.0.0.1:ORIGIN']}}\nconnections: {new_per_client: 1000000/s}\n"
        f"limits: {{all: {{{limit}}}}}\n{more}routes:\n{routes}- {{upstream: site, limits: [all]{route}}}\n"
    )


def nginx(location: str = "limit_req zone=open burst=1000000 nodelay;", listen: str = "") -> str:
    return NGINX.format(location=location, listen=listen)


def haproxy(most: int = 1000000, period: str = "1s", client: str = "src", more: str = "", listen: str = "") -> str:
    # `return` keeps the connection open, as the others do.
    refuse = f"http-request return status 429 content-type text/plain string no if {{ sc_http_req_rate(0) gt {most} }}"
    return HAPROXY.format(listen=listen, period=period, rules=f"http-request track-sc0 {client}\n  {refuse}\n  {more}")


def shipped_policy() -> str:
    text = (Path(__file__).parent.parent / "conf" / "tanggul.yaml").read_text()
    changes = {
        "${TANGGUL_LISTEN:-0.0.0.0:8080}": "127.0.0.1:PORT",
        "${TANGGUL_ADMIN:-127.0.0.1:9480}": "127.0.0.1:ADMIN",
        "${TANGGUL_ADMIN_TOKEN:-}": "",
        "${TANGGUL_UPSTREAM:-http://127.0.0.1:3000}": "http://127.0.0.1:ORIGIN",
        "trusted_proxies: []": "trusted_proxies: [127.0.0.1]",
        '{path: "-"}': "{path: /dev/null}",
    }
    return f"threads: 1\n{edited(text, changes)}"


def large_config() -> str:
    deny = ", ".join(f"{11 + n // 65536}.{n // 256 % 256}.{n % 256}.0/24" for n in range(100_000))
    routes = "".join(f"- {{match: {{paths: [/articles/s{n}]}}, upstream: site, limits: [all]}}\n" for n in range(999))
    return tanggul(more=f"access: {{deny: [{deny}]}}\n", routes=routes)


def cases() -> list[Case]:
    with_tls = tanggul(listener=", tls: {certificates: [{cert: site.pem, key: site.pem}]}")
    nginx_cached = "proxy_cache pages; proxy_cache_valid 200 1h;"
    haproxy_cached = "http-request cache-use pages\n  http-response cache-store pages"
    cached = ", cache: {ttl: 1h}"
    return [
        Case("proxied", tanggul(), nginx(), haproxy()),
        Case("refused", tanggul(SHUT), nginx("limit_req zone=shut;"), haproxy(0), refuses=True),
        Case(
            "cache hit",
            tanggul(route=cached),
            nginx(f"limit_req zone=open burst=1000000 nodelay; {nginx_cached}"),
            haproxy(more=haproxy_cached),
        ),
        Case(
            "banned",
            tanggul("rate: 1/d", more="bans: {action: reject, sustained_for: 0s, durations: [1h]}\n"),
            nginx("if ($banned) { return 429; }"),
            haproxy(more="http-request return status 429 content-type text/plain string no if { src 127.0.0.1 }"),
            refuses=True,
        ),
        Case(
            "miss, stored",
            tanggul(route=cached),
            nginx(f"limit_req zone=open burst=1000000 nodelay; {nginx_cached} proxy_cache_lock on;"),
            load="new-urls",
        ),
        Case(
            "miss, uncacheable",
            tanggul(route=", cache: true"),
            nginx("limit_req zone=open burst=1000000 nodelay; proxy_cache pages; proxy_cache_lock on;"),
            load="new-urls",
        ),
        # The origin never answers the first request, which keeps its only place.
        Case(
            "shed",
            tanggul(route=cached).replace(":ORIGIN']", ":STALLED'], max_concurrent: 1, max_wait: 0s"),
            nginx("limit_req zone=shut;"),
            refuses=True,
            load="new-urls",
        ),
        Case(
            "challenge",
            tanggul(more="rules: [{name: all, match: {paths: [/articles]}, action: challenge}]\n"),
            nginx("limit_req zone=shut;"),
            refuses=True,
            load="pages",
        ),
        Case("new connections", tanggul(), nginx(), haproxy(), load="close"),
        Case("TLS", with_tls, nginx(listen="ssl"), haproxy(listen="ssl crt site.pem curves X25519"), load="tls"),
        Case("HTTP/2", with_tls, nginx(listen="ssl http2"), haproxy(listen="ssl crt site.pem curves X25519 alpn h2"), load="h2"),
        Case(
            "million clients",
            tanggul("rate: 1/h, burst: 9", cached, BEHIND_PROXY),
            nginx(
                "set_real_ip_from 127.0.0.1; real_ip_header X-Forwarded-For;"
                f"limit_req zone=shut burst=9 nodelay; {nginx_cached}"
            ),
            haproxy(9, "1h", "req.hdr_ip(x-forwarded-for)", haproxy_cached),
            load=1_000_000,
        ),
        Case("relay off", tanggul().replace(":ORIGIN']", ":ORIGIN'], relay: false"), base="proxied"),
        Case("Redis exact", tanggul(more=REDIS), base="proxied"),
        Case("Redis batched", tanggul(f"{OPEN}, sync: batched", more=REDIS), base="proxied"),
        Case("shipped policy", shipped_policy(), load=50_000, base="proxied"),
        Case("large config", large_config(), base="proxied"),
        Case("rules", tanggul(more=rules_data.configuration()), base="proxied"),
        Case("browsers", tanggul(more=BEHIND_PROXY), load="browsers"),
        Case("rules, browsers", tanggul(more=BEHIND_PROXY + rules_data.configuration()), load="browsers", base="browsers"),
    ]
