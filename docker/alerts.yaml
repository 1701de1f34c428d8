# Prometheus alert rules for a job named `tanggul`. Test a change with: promtool test rules alerts.test.yaml

groups:
  - name: tanggul
    rules:
      - alert: TanggulNodeDown
        expr: up{job="tanggul"} == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} does not answer"}

      - alert: TanggulOriginDown
        expr: max by (instance, upstream) (tanggul_upstream_healthy) == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} has no healthy server in {{ $labels.upstream }}"}

      - alert: TanggulOriginFailing
        expr: |
          (
            sum by (upstream) (increase(tanggul_upstream_responses_total{class="5xx"}[1m]))
              + sum by (upstream) (increase(tanggul_upstream_errors_total[1m])) > 2
          ) / (
            sum by (upstream) (increase(tanggul_upstream_responses_total[1m]))
              + sum by (upstream) (increase(tanggul_upstream_errors_total[1m]))
          ) > 0.25
        for: 30s
        labels: {severity: critical}
        annotations: {summary: "Over a quarter of the attempts on {{ $labels.upstream }} end in an error or a 5xx"}

      - alert: TanggulOriginHung
        expr: min by (instance, upstream) (tanggul_upstream_hung_seconds) > 15
        for: 30s
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.upstream }} takes requests from {{ $labels.instance }}, and answers none"}

      - alert: TanggulOriginSlow
        expr: |
          histogram_quantile(0.9, sum by (upstream, le) (rate(tanggul_upstream_duration_seconds_bucket[1m]))) > 2.5
        for: 3m
        labels: {severity: warning}
        annotations: {summary: "One answer in ten from {{ $labels.upstream }} takes over 2.5 s to begin"}

      - alert: TanggulOriginServerDown
        expr: min by (upstream, server) (tanggul_upstream_healthy) == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.server }} in {{ $labels.upstream }} is set aside"}

      - alert: TanggulCrawlerChecksFailing
        expr: |
          sum by (instance) (increase(tanggul_bot_verifications_total{result="unknown"}[10m]))
            / sum by (instance) (increase(tanggul_bot_verifications_total[10m])) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "DNS gives {{ $labels.instance }} no verdict on most crawlers, so real ones are limited"}

      # With several fleets in one Prometheus, count by the label that tells them apart.
      - alert: TanggulConfigsDiffer
        expr: count(count by (digest) (tanggul_config_info)) > 1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "The nodes run different configurations; tanggul status --fleet lists them"}

      - alert: TanggulStateUnsaved
        expr: tanggul_state_unsaved == 1
        for: 1m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} cannot write to state_dir"}

      - alert: TanggulBansDropped
        expr: increase(tanggul_bans_dropped_total[10m]) > 0
        labels: {severity: warning}
        annotations: {summary: "The table of bans on {{ $labels.instance }} is full; raise bans.max_tracked"}

      - alert: TanggulOriginErrors
        expr: sum by (upstream) (rate(tanggul_upstream_errors_total[5m])) > 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "More than one attempt a second on {{ $labels.upstream }} fails"}

      # Leave this one out if your nodes have no `redis` section: the gauge is then always 0.
      - alert: TanggulRedisDown
        expr: tanggul_redis_up == 0
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} cannot use Redis, so it counts alone"}

      - alert: TanggulShieldRaised
        expr: max(tanggul_shield_active) == 1
        for: 1m
        labels: {severity: warning}
        annotations: {summary: "The shield is raised, or in observe mode would be"}

      - alert: TanggulKnownReadersShed
        expr: |
          sum(rate(tanggul_shield_requests_total{class="known", outcome="shed"}[5m]))
            / sum(rate(tanggul_shield_requests_total{class="known"}[5m])) > 0.05
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "The shield sheds more than 5% of known readers' requests for the origin"}

      - alert: TanggulMostRequestsRefused
        expr: |
          sum(rate(tanggul_requests_total{decision!="allowed"}[5m])) > 1
            and sum(rate(tanggul_requests_total{decision!="allowed"}[5m])) / sum(rate(tanggul_requests_total[5m])) > 0.5
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Most requests are refused: an attack, or a limit that is too tight"}

      - alert: TanggulConnectionsTurnedAway
        expr: |
          sum by (instance) (rate(tanggul_accept_errors_total[5m])) > 0
            or sum by (instance) (rate(tanggul_defence_total{reason="node_full"}[5m])) > 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} has no room for new connections"}

      - alert: TanggulSpoolFailing
        expr: rate(tanggul_spool_errors_total[10m]) > 0
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} cannot spool, so slow clients keep the origin waiting"}

      - alert: TanggulClientAddressMissing
        expr: rate(tanggul_client_ip_fallbacks_total[5m]) > 1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "A trusted proxy names no client to {{ $labels.instance }}; check client_ip.header"}

      - alert: TanggulReloadFailed
        expr: increase(tanggul_reloads_total{result="failed"}[15m]) > 0
        labels: {severity: warning}
        annotations: {summary: "A reload failed on {{ $labels.instance }}; tanggul reload shows the errors"}

      # A certificate that lives for days is renewed long before it has only a fifth of its life left.
      - alert: TanggulCertificateExpiring
        expr: |
          min by (cert) (
            tanggul_tls_certificate_expiry_timestamp_seconds - time() < 14 * 86400
            unless tanggul_tls_certificate_expiry_timestamp_seconds - time()
              > (tanggul_tls_certificate_expiry_timestamp_seconds - tanggul_tls_certificate_start_timestamp_seconds) / 5
          )
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.cert }} expires soon"}

      - alert: TanggulCertificateMissing
        expr: tanggul_acme_certificate_ready == 0
        for: 10m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} has no valid certificate for {{ $labels.name }}; tanggul status says why"}

      - alert: TanggulCertificateOrdersFailing
        expr: max by (name) (tanggul_acme_failures) > 0
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "No certificate can be obtained for {{ $labels.name }}; tanggul status says why"}

      - alert: TanggulCertificateUnsaved
        expr: tanggul_acme_unsaved > 0
        for: 1m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} cannot write its certificates to disk"}

      - alert: TanggulAccessLogDropping
        expr: rate(tanggul_log_lines_dropped_total{log="access"}[5m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} drops lines of its access log"}

      - alert: TanggulCacheDiskDown
        expr: tanggul_cache_disk_up == 0 and tanggul_cache_disk_size_bytes > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} cannot use its cache's disk; its log says why"}

      - alert: TanggulListStale
        expr: tanggul_list_healthy == 0
        for: 2h
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} cannot renew the list {{ $labels.list }}; its log says why"}

      - alert: TanggulGeoDatabaseOld
        expr: tanggul_geo_age_seconds > 90 * 86400
        labels: {severity: warning}
        annotations: {summary: "The {{ $labels.database }} database on {{ $labels.instance }} is over 90 days old"}
