global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: moorage
    # Compose gives a service's name one address for each replica.
    dns_sd_configs:
      - names: [queue, coordinator, worker]
        type: A
        port: 9090
        refresh_interval: 10s
    relabel_configs:
      - source_labels: [__meta_dns_name]
        target_label: role
