global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yaml]

scrape_configs:
  - job_name: tanggul
    static_configs:
      - targets: ["node1:9480", "node2:9480"]
