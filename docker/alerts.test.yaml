# Each alert is silent at the first time, and fires at the second.

rule_files: [alerts.yaml]

tests:
  - name: a node that is down for a minute
    interval: 1m
    input_series:
      - {series: 'up{job="tanggul", instance="node1"}', values: 1 0x5}
      - {series: 'up{job="tanggul", instance="node2"}', values: 1x6}
    alert_rule_test:
      - {eval_time: 1m, alertname: TanggulNodeDown}
      - eval_time: 3m
        alertname: TanggulNodeDown
        exp_alerts:
          - exp_labels: {severity: critical, job: tanggul, instance: node1}
            exp_annotations: {summary: "node1 does not answer"}

  - name: the last server of an upstream, but not the first
    interval: 1m
    input_series:
      - {series: 'tanggul_upstream_healthy{instance="node1", upstream="site", server="a"}', values: 0x10}
      - {series: 'tanggul_upstream_healthy{instance="node1", upstream="site", server="b"}', values: 1x5 0x4}
    alert_rule_test:
      - {eval_time: 5m, alertname: TanggulOriginDown}
      - eval_time: 8m
        alertname: TanggulOriginDown
        exp_alerts:
          - exp_labels: {severity: critical, instance: node1, upstream: site}
            exp_annotations: {summary: "node1 has no healthy server in site"}

  - name: many failed attempts, but not a few
    interval: 1m
    input_series:
      - {series: 'tanggul_upstream_errors_total{upstream="site"}', values: 0+6x15 690+600x15}
    alert_rule_test:
      - {eval_time: 15m, alertname: TanggulOriginErrors}
      - eval_time: 30m
        alertname: TanggulOriginErrors
        exp_alerts:
          - exp_labels: {severity: warning, upstream: site}
            exp_annotations: {summary: "More than one attempt a second on site fails"}

  - name: an outage of Redis, but not a blip
    interval: 1m
    input_series:
      - {series: 'tanggul_redis_up{instance="node1"}', values: 1 0 0 1 0x5}
    alert_rule_test:
      - {eval_time: 2m, alertname: TanggulRedisDown}
      - eval_time: 7m
        alertname: TanggulRedisDown
        exp_alerts:
          - exp_labels: {severity: warning, instance: node1}
            exp_annotations: {summary: "node1 cannot use Redis, so it counts alone"}

  - name: one alert for the whole fleet's shield
    interval: 1m
    input_series:
      - {series: 'tanggul_shield_active{instance="node1"}', values: 0 0 0 1x5}
      - {series: 'tanggul_shield_active{instance="node2"}', values: 0 0 0 1x5}
    alert_rule_test:
      - {eval_time: 2m, alertname: TanggulShieldRaised}
      - eval_time: 5m
        alertname: TanggulShieldRaised
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "The shield is raised, or in observe mode would be"}

  - name: known readers shed, but not strangers
    interval: 1m
    input_series:
      - {series: 'tanggul_shield_requests_total{class="stranger", outcome="shed"}', values: 0+9000x20}
      - {series: 'tanggul_shield_requests_total{class="known", outcome="admitted"}', values: 0+600x20}
      - {series: 'tanggul_shield_requests_total{class="known", outcome="shed"}', values: 0x10 100+100x9}
    alert_rule_test:
      - {eval_time: 10m, alertname: TanggulKnownReadersShed}
      - eval_time: 20m
        alertname: TanggulKnownReadersShed
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "The shield sheds more than 5% of known readers' requests for the origin"}

  - name: most requests refused, but not on an idle site
    interval: 1m
    input_series:
      - {series: 'tanggul_requests_total{decision="allowed"}', values: 0+1x15 615+600x15}
      - {series: 'tanggul_requests_total{decision="limited"}', values: 0+10x15 1150+1000x15}
    alert_rule_test:
      - {eval_time: 15m, alertname: TanggulMostRequestsRefused}
      - eval_time: 30m
        alertname: TanggulMostRequestsRefused
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "Most requests are refused: an attack, or a limit that is too tight"}

  - name: a full node, but not idle connections being closed
    interval: 1m
    input_series:
      - {series: 'tanggul_accept_errors_total{instance="node1"}', values: 0x20}
      - {series: 'tanggul_defence_total{instance="node1", reason="idle"}', values: 0+100x20}
      - {series: 'tanggul_defence_total{instance="node1", reason="node_full"}', values: 0x10 5+5x9}
    alert_rule_test:
      - {eval_time: 10m, alertname: TanggulConnectionsTurnedAway}
      - eval_time: 15m
        alertname: TanggulConnectionsTurnedAway
        exp_alerts:
          - exp_labels: {severity: critical, instance: node1}
            exp_annotations: {summary: "node1 has no room for new connections"}

  - name: a proxy that names no clients, but not its health checks
    interval: 1m
    input_series:
      - {series: 'tanggul_client_ip_fallbacks_total{instance="node1"}', values: 0+12x15 780+600x15}
    alert_rule_test:
      - {eval_time: 15m, alertname: TanggulClientAddressMissing}
      - eval_time: 30m
        alertname: TanggulClientAddressMissing
        exp_alerts:
          - exp_labels: {severity: warning, instance: node1}
            exp_annotations: {summary: "A trusted proxy names no client to node1; check client_ip.header"}

  - name: a reload that failed, but not one that was applied
    interval: 1m
    input_series:
      - {series: 'tanggul_reloads_total{instance="node1", result="applied"}', values: 0 1x10}
      - {series: 'tanggul_reloads_total{instance="node1", result="failed"}', values: 0x5 1x5}
    alert_rule_test:
      - {eval_time: 5m, alertname: TanggulReloadFailed}
      - eval_time: 7m
        alertname: TanggulReloadFailed
        exp_alerts:
          - exp_labels: {severity: warning, instance: node1, result: failed}
            exp_annotations: {summary: "A reload failed on node1; tanggul reload shows the errors"}

  - name: a certificate that has 14 days and 5 minutes left at the start
    interval: 1m
    input_series:
      - {series: 'tanggul_tls_certificate_expiry_timestamp_seconds{cert="site.crt"}', values: 1209900x10}
    alert_rule_test:
      - {eval_time: 4m, alertname: TanggulCertificateExpiring}
      - eval_time: 6m
        alertname: TanggulCertificateExpiring
        exp_alerts:
          - exp_labels: {severity: warning, cert: site.crt}
            exp_annotations: {summary: "site.crt expires soon"}

  - name: a certificate of 160 hours whose renewal fails from its 110th on
    interval: 1m
    input_series:
      - {series: 'tanggul_tls_certificate_start_timestamp_seconds{cert="news.example"}', values: -396000x1200}
      - {series: 'tanggul_tls_certificate_expiry_timestamp_seconds{cert="news.example"}', values: 180000x1200}
      - {series: 'tanggul_acme_failures{name="news.example"}', values: 1x1200}
      - {series: 'tanggul_acme_certificate_ready{instance="node1", name="news.example"}', values: 1x1200}
      - {series: 'tanggul_acme_certificate_ready{instance="node1", name="new.example"}', values: 0x1200}
      - {series: 'tanggul_acme_unsaved{instance="node1"}', values: 1x1200}
    alert_rule_test:
      - eval_time: 2m
        alertname: TanggulCertificateUnsaved
        exp_alerts:
          - exp_labels: {severity: warning, instance: node1}
            exp_annotations: {summary: "node1 cannot write its certificates to disk"}
      - {eval_time: 17h, alertname: TanggulCertificateExpiring}
      - eval_time: 19h
        alertname: TanggulCertificateExpiring
        exp_alerts:
          - exp_labels: {severity: warning, cert: news.example}
            exp_annotations: {summary: "news.example expires soon"}
      - eval_time: 62m
        alertname: TanggulCertificateOrdersFailing
        exp_alerts:
          - exp_labels: {severity: warning, name: news.example}
            exp_annotations: {summary: "No certificate can be obtained for news.example; tanggul status says why"}
      - eval_time: 11m
        alertname: TanggulCertificateMissing
        exp_alerts:
          - exp_labels: {severity: critical, instance: node1, name: new.example}
            exp_annotations: {summary: "node1 has no valid certificate for new.example; tanggul status says why"}

  - name: lost lines of the access log, but not of the process log
    interval: 1m
    input_series:
      - {series: 'tanggul_log_lines_dropped_total{instance="node1", log="process"}', values: 0+50x20}
      - {series: 'tanggul_log_lines_dropped_total{instance="node1", log="access"}', values: 0x10 50+50x9}
    alert_rule_test:
      - {eval_time: 10m, alertname: TanggulAccessLogDropping}
      - eval_time: 20m
        alertname: TanggulAccessLogDropping
        exp_alerts:
          - exp_labels: {severity: warning, instance: node1, log: access}
            exp_annotations: {summary: "node1 drops lines of its access log"}

  - name: a spool that cannot be written
    interval: 1m
    input_series:
      - {series: 'tanggul_spool_errors_total{instance="node1"}', values: 0x10 3x5}
    alert_rule_test:
      - {eval_time: 10m, alertname: TanggulSpoolFailing}
      - eval_time: 12m
        alertname: TanggulSpoolFailing
        exp_alerts:
          - exp_labels: {severity: warning, instance: node1}
            exp_annotations: {summary: "node1 cannot spool, so slow clients keep the origin waiting"}

  - name: a list that fails for hours, but not one that fails once
    interval: 1m
    input_series:
      - {series: 'tanggul_list_healthy{instance="node1", list="blip"}', values: 1 0x60 1x70}
      - {series: 'tanggul_list_healthy{instance="node1", list="drop"}', values: 1 0x131}
    alert_rule_test:
      - {eval_time: 100m, alertname: TanggulListStale}
      - eval_time: 130m
        alertname: TanggulListStale
        exp_alerts:
          - exp_labels: {severity: warning, instance: node1, list: drop}
            exp_annotations: {summary: "node1 cannot renew the list drop; its log says why"}

  - name: a geo database that nobody updates
    interval: 1m
    input_series:
      - {series: 'tanggul_geo_age_seconds{instance="node1", database="asn"}', values: 7775900+60x5}
    alert_rule_test:
      - {eval_time: 1m, alertname: TanggulGeoDatabaseOld}
      - eval_time: 3m
        alertname: TanggulGeoDatabaseOld
        exp_alerts:
          - exp_labels: {severity: warning, instance: node1, database: asn}
            exp_annotations: {summary: "The asn database on node1 is over 90 days old"}

  - name: an origin that answers 500 to everything, but not to a few
    interval: 15s
    input_series:
      - {series: 'tanggul_upstream_responses_total{upstream="site", class="2xx"}', values: 0+100x20 2000x20}
      - {series: 'tanggul_upstream_responses_total{upstream="site", class="5xx"}', values: 0+5x20 200+100x20}
      - {series: 'tanggul_upstream_errors_total{upstream="site"}', values: 0x41}
    alert_rule_test:
      - {eval_time: 5m, alertname: TanggulOriginFailing}
      - eval_time: 7m
        alertname: TanggulOriginFailing
        exp_alerts:
          - exp_labels: {severity: critical, upstream: site}
            exp_annotations: {summary: "Over a quarter of the attempts on site end in an error or a 5xx"}

  - name: every server hangs, but not just one
    interval: 1m
    input_series:
      - {series: 'tanggul_upstream_hung_seconds{instance="node1", upstream="site", server="a"}', values: 0+60x10}
      - {series: 'tanggul_upstream_hung_seconds{instance="node1", upstream="site", server="b"}', values: 0x5 60+60x4}
    alert_rule_test:
      - {eval_time: 5m, alertname: TanggulOriginHung}
      - eval_time: 7m
        alertname: TanggulOriginHung
        exp_alerts:
          - exp_labels: {severity: critical, instance: node1, upstream: site}
            exp_annotations: {summary: "site takes requests from node1, and answers none"}

  - name: an origin that turns slow
    interval: 15s
    input_series:
      - {series: 'tanggul_upstream_duration_seconds_bucket{upstream="site", le="2.5"}', values: 0+10x20 200x20}
      - {series: 'tanggul_upstream_duration_seconds_bucket{upstream="site", le="5"}', values: 0+10x41}
      - {series: 'tanggul_upstream_duration_seconds_bucket{upstream="site", le="+Inf"}', values: 0+10x41}
    alert_rule_test:
      - {eval_time: 5m, alertname: TanggulOriginSlow}
      - eval_time: 10m
        alertname: TanggulOriginSlow
        exp_alerts:
          - exp_labels: {severity: warning, upstream: site}
            exp_annotations: {summary: "One answer in ten from site takes over 2.5 s to begin"}

  - name: one server that stays aside
    interval: 1m
    input_series:
      - {series: 'tanggul_upstream_healthy{instance="node1", upstream="site", server="a"}', values: 0x10}
    alert_rule_test:
      - {eval_time: 4m, alertname: TanggulOriginServerDown}
      - eval_time: 6m
        alertname: TanggulOriginServerDown
        exp_alerts:
          - exp_labels: {severity: warning, upstream: site, server: a}
            exp_annotations: {summary: "a in site is set aside"}

  - name: crawler checks with no verdict, but not false claims
    interval: 1m
    input_series:
      - {series: 'tanggul_bot_verifications_total{instance="node1", result="failed"}', values: 0+10x20 200x30}
      - {series: 'tanggul_bot_verifications_total{instance="node1", result="unknown"}', values: 0x20 10+10x30}
    alert_rule_test:
      - {eval_time: 20m, alertname: TanggulCrawlerChecksFailing}
      - eval_time: 45m
        alertname: TanggulCrawlerChecksFailing
        exp_alerts:
          - exp_labels: {severity: warning, instance: node1}
            exp_annotations: {summary: "DNS gives node1 no verdict on most crawlers, so real ones are limited"}

  - name: configurations that differ for longer than a rollout
    interval: 1m
    input_series:
      - {series: 'tanggul_config_info{instance="node1", digest="a"}', values: 1x20}
      - {series: 'tanggul_config_info{instance="node2", digest="b"}', values: 1x20}
    alert_rule_test:
      - {eval_time: 9m, alertname: TanggulConfigsDiffer}
      - eval_time: 11m
        alertname: TanggulConfigsDiffer
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "The nodes run different configurations; tanggul status --fleet lists them"}

  - name: a full disk
    interval: 1m
    input_series:
      - {series: 'tanggul_state_unsaved{instance="node1"}', values: 0x2 1x5}
    alert_rule_test:
      - {eval_time: 2m, alertname: TanggulStateUnsaved}
      - eval_time: 5m
        alertname: TanggulStateUnsaved
        exp_alerts:
          - exp_labels: {severity: warning, instance: node1}
            exp_annotations: {summary: "node1 cannot write to state_dir"}

  - name: a cache that has lost its disk, and one that has none
    interval: 1m
    input_series:
      - {series: 'tanggul_cache_disk_up{instance="node1"}', values: 0x9}
      - {series: 'tanggul_cache_disk_size_bytes{instance="node1"}', values: 1000x9}
      - {series: 'tanggul_cache_disk_up{instance="node2"}', values: 0x9}
      - {series: 'tanggul_cache_disk_size_bytes{instance="node2"}', values: 0x9}
    alert_rule_test:
      - eval_time: 6m
        alertname: TanggulCacheDiskDown
        exp_alerts:
          - exp_labels: {severity: warning, instance: node1}
            exp_annotations: {summary: "node1 cannot use its cache's disk; its log says why"}

  - name: a full table of bans
    interval: 1m
    input_series:
      - {series: 'tanggul_bans_dropped_total{instance="node1"}', values: 0x2 9x5}
    alert_rule_test:
      - {eval_time: 2m, alertname: TanggulBansDropped}
      - eval_time: 5m
        alertname: TanggulBansDropped
        exp_alerts:
          - exp_labels: {severity: warning, instance: node1}
            exp_annotations: {summary: "The table of bans on node1 is full; raise bans.max_tracked"}
