apiVersion: 1

providers:
  - name: tanggul
    type: file
    options: {path: /etc/grafana/dashboards}
