# Scrapes `rigray serve` on this machine: prometheus --config.file=prometheus.yml
global:
  scrape_interval: 15s
scrape_configs:
  - job_name: rigray
    static_configs:
      - targets: ["127.0.0.1:3030"]
    # A server that is bound to another address needs its token:
    # authorization:
    #   credentials_file: /path/to/token
