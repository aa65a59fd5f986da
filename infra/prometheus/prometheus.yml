# Scrapes a local Upswell: prometheus --config.file=infra/prometheus/prometheus.yml
global:
  scrape_interval: 15s
rule_files: [alerts.yml]
scrape_configs:
  - job_name: upswell
    static_configs:
      - targets: ["127.0.0.1:8000"]
