# Scrapes each pod of ../kubernetes by itself: through the Service, a scrape reaches one at random.
# Elsewhere, replace the discovery and its relabelling with `static_configs`.
rule_files:
  - alerts.yaml
scrape_configs:
  - job_name: voxtalker
    scrape_interval: 10s
    # The series of tenants also need the operator's key:
    # authorization: {credentials_file: /etc/prometheus/voxtalker-key}
    kubernetes_sd_configs:
      - role: pod
        selectors:
          - {role: pod, label: app=voxtalker}
    relabel_configs:
      - {source_labels: [__meta_kubernetes_pod_container_port_name], regex: http, action: keep}
      - {source_labels: [__meta_kubernetes_namespace], target_label: namespace}
      - {source_labels: [__meta_kubernetes_pod_name], target_label: pod}
