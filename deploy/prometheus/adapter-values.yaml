# For the Helm chart prometheus-community/prometheus-adapter. Add `prometheus.url` for your server.
rules:
  custom:
    - seriesQuery: 'voxtalker_load{namespace!="",pod!=""}'
      resources:
        overrides:
          namespace: {resource: namespace}
          pod: {resource: pod}
      metricsQuery: 'max by (<<.GroupBy>>) (avg_over_time(<<.Series>>{<<.LabelMatchers>>}[1m]))'
