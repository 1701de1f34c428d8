global:
  scrape_interval: 5s

scrape_configs:
  - job_name: tanggul
    static_configs:
      - targets: ["node1:9480", "node2:9480"]
