apiVersion: 1
providers:
  - name: Moorage
    type: file
    options: {path: /etc/grafana/dashboards}
