apiVersion: 1

datasources:
  - name: Prometheus
    type: prometheus
    access: proxy
    url: http://prometheus:9090
    isDefault: true
    # The scrape_interval of prometheus.yaml.
    jsonData: {timeInterval: 5s}
