groups:
  - name: voxtalker
    rules:
      - alert: VoxtalkerDown
        expr: absent(up{job="voxtalker"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica answers.

      - alert: VoxtalkerNearlyFull
        expr: avg by (namespace) (avg_over_time(voxtalker_load[5m])) > 0.85
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The replicas are {{ $value | humanizePercentage }} full. Add one.

      # A server that has recovered from a burst is quiet again before `for` has passed.
      - alert: VoxtalkerRefusing
        expr: |
          sum by (namespace, cause) (
            rate(voxtalker_refused_total{cause!~"tenant_.*|stopping"}[2m])
          ) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Requests are being refused, with the cause {{ $labels.cause }}.

      - alert: VoxtalkerStreamsStall
        expr: |
          sum by (namespace) (rate(voxtalker_dry_streams_total[5m]))
            > 0.01 * sum by (namespace) (rate(voxtalker_finished_total[5m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of streams fall behind playback.

      - alert: VoxtalkerFailing
        expr: |
          sum by (namespace) (rate(voxtalker_finished_total{reason="error"}[5m]))
            > 0.01 * sum by (namespace) (rate(voxtalker_finished_total[5m]))
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Over 1% of requests end in an error. The replicas' logs say why.

      - alert: VoxtalkerTenantsFileBad
        expr: voxtalker_tenants_file_bad > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: A replica can't use its tenants file. Run `voxtalker tenants check` on it.
