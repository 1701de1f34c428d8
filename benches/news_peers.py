"""nginx and HAProxy, set to do what the shipped policy does for news.py. PORT and ORIGIN are still to be filled in."""

# A second server compresses, so that the cache stores each page compressed.
NGINX = """
log_format json escape=json '{"time":"$time_iso8601","id":"$request_id","client":"$remote_addr","method":"$request_method",'
  '"host":"$host","path":"$uri","query":"$args","status":$status,"bytes":$body_bytes_sent,"seconds":$request_time,'
  '"cache":"$upstream_cache_status","limit":"$limit_req_status","user_agent":"$http_user_agent","referer":"$http_referer"}';
limit_req_zone $binary_remote_addr zone=general:16m rate=5r/s;
limit_req_zone $binary_remote_addr zone=articles:16m rate=10r/m;
limit_req_zone $binary_remote_addr zone=assets:16m rate=100r/s;
limit_req_zone $binary_remote_addr zone=search:16m rate=30r/m;
limit_req_zone $binary_remote_addr zone=comments:16m rate=6r/m;
limit_req_status 429; limit_req_log_level info;
proxy_cache_path cache levels=1:2 keys_zone=pages:64m use_temp_path=off;
open_file_cache max=8000 inactive=5m; open_file_cache_valid 5m;
proxy_http_version 1.1; proxy_buffers 16 16k; proxy_buffer_size 16k;
upstream origin { server 127.0.0.1:ORIGIN; keepalive 64; keepalive_requests 100000000; }
upstream compressor { server unix:compressor.sock; keepalive 64; keepalive_requests 100000000; }
server {
  listen unix:compressor.sock; gzip on; gzip_comp_level 5; gzip_proxied any; gzip_vary on;
  location / { proxy_pass http://origin; proxy_set_header Connection ""; proxy_set_header Host $host; }
}
server {
  listen 127.0.0.1:PORT ssl http2 backlog=8192; ssl_certificate site.pem; ssl_certificate_key site.pem;
  ssl_protocols TLSv1.3; ssl_ecdh_curve X25519:prime256v1; ssl_session_cache shared:tls:8m;
  access_log nginx-access.log json buffer=64k flush=1s;
  proxy_set_header Connection ""; proxy_set_header Host $host; proxy_set_header X-Request-Id $request_id;
  proxy_set_header X-Forwarded-For $remote_addr; proxy_set_header X-Forwarded-Proto $scheme;
  proxy_cache_lock on; proxy_cache_use_stale updating error timeout;
  add_header X-Request-Id $request_id always; add_header Cache-Status $upstream_cache_status;
  limit_req zone=general burst=30 nodelay;
  location /images/ { limit_req zone=assets burst=600 nodelay; proxy_pass http://origin; proxy_cache pages; }
  location /articles/ {
    limit_req zone=general burst=30 nodelay; limit_req zone=articles burst=600 nodelay;
    proxy_pass http://compressor; proxy_cache pages;
  }
  location /search { limit_req zone=general burst=30 nodelay; limit_req zone=search burst=10 nodelay; proxy_pass http://compressor; }
  location /comments { limit_req zone=general burst=30 nodelay; limit_req zone=comments burst=3 nodelay; proxy_pass http://origin; }
}
"""
HAPROXY = """
global
  nbthread 1
  maxconn 4000
  log stdout len 2048 format raw local0
defaults
  mode http
  timeout connect 5s
  timeout client 60s
  timeout server 60s
  http-reuse always
cache pages
  total-max-size 256
  max-object-size 1000000
  max-age 3600
  process-vary on
frontend site
  bind 127.0.0.1:PORT ssl crt site.pem alpn h2 curves X25519:P-256
  log global
  option forwardfor
  unique-id-format %[uuid]
  unique-id-header X-Request-Id
  http-request set-var(txn.agent) req.fhdr(user-agent)
  log-format '{"time":"%tr","id":"%ID","client":"%ci","method":"%HM","uri":"%HU","status":%ST,"bytes":%B,"ms":%Ta,"user_agent":"%[var(txn.agent),json]"}'
  http-request track-sc0 src table all
  http-request track-sc1 src table articles if { path_beg /articles/ }
  http-request track-sc1 src table strict if { path_beg /search /comments }
  acl over sc_http_req_rate(0) gt 600
  acl over sc_http_req_rate(1,articles) gt 600
  acl searches path_beg /search /comments
  http-request return status 429 content-type text/plain string no if over || searches { sc_http_req_rate(1) gt 10 }
  http-request set-header X-Forwarded-Proto https
  http-request cache-use pages
  http-response cache-store pages
  http-after-response set-header X-Request-Id %ID
  use_backend compressor if { path_beg /articles/ /search }
  default_backend origin
backend origin
  server origin 127.0.0.1:ORIGIN
backend compressor
  server self abns@compressor-PORT
listen compressing
  bind abns@compressor-PORT
  compression algo gzip
  compression type text/html
  server origin 127.0.0.1:ORIGIN
backend all
  stick-table type ip size 200k expire 1m store http_req_rate(6s)
backend articles
  stick-table type ip size 200k expire 1h store http_req_rate(1h)
backend strict
  stick-table type ip size 200k expire 1m store http_req_rate(20s)
"""
