# Prometheus alert rules for stream-app's workers. docs/monitoring.md says what to do about each.
groups:
  - name: stream-app
    rules:
      - alert: StreamAppNoWorker
        # An instance that had a worker within the last day, and has none now.
        expr: max by (name) (max_over_time(stream_app_healthy[1d])) unless on (name) stream_app_healthy
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No worker of {{ $labels.name }} answers: stream-app status says why, or start one."
      - alert: StreamAppWorkerDown
        # A worker stops for good on a damaged topic. Unlike the rule above, this one never expires.
        expr: up{job="stream-app"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Worker {{ $labels.instance }} does not answer: stream-app status, or its log, gives the cause."
      - alert: StreamAppWorkerStalled
        expr: stream_app_healthy == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Worker {{ $labels.instance }} makes no progress: read its /healthz and its log."
      - alert: StreamAppWorkerNotReady
        expr: stream_app_ready == 0 and stream_app_healthy == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Worker {{ $labels.instance }} is still restoring or rebalancing: read its /readyz."
      - alert: StreamAppFallingBehind
        expr: >-
          sum by (name) (stream_app_lag_records) > 10000
          and sum by (name) (deriv(stream_app_lag_records[5m])) >= 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The lag of {{ $labels.name }} is high and does not shrink: add workers."
      - alert: StreamAppSilentSource
        expr: >-
          max by (name, source) (
            stream_app_source_silent_seconds > 300
            and on (name, partition) max_over_time(stream_app_held_events[5m]) > 0
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Source '{{ $labels.source }}' of {{ $labels.name }} is silent while events wait: restart it."
      - alert: StreamAppInternalError
        expr: sum by (name) (increase(stream_app_internal_errors_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.name }} failed on a record and went on: report the traceback in the worker's log."
      - alert: StreamAppBufferFull
        expr: sum by (name) (increase(stream_app_overflow_events_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Events of {{ $labels.name }} leave early: raise max_held or max_held_size."
      - alert: StreamAppWrongPartitioner
        expr: sum by (name) (increase(stream_app_records_total{outcome="forwarded"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "A producer of {{ $labels.name }} uses the wrong partitioner: set murmur2_random."
      - alert: StreamAppWrongClock
        expr: sum by (name) (increase(stream_app_rejected_total{reason="future_time"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Events of {{ $labels.name }} are dated in the future: stream-app analyze names the features."
      - alert: StreamAppManyStale
        expr: >-
          sum by (name) (rate(stream_app_records_total{outcome="stale"}[15m]))
          / sum by (name) (rate(stream_app_records_total{outcome!~"control|forwarded"}[15m])) >= 0.01
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Many events of {{ $labels.name }} are stale: stream-app analyze recommends a max_wait."
      - alert: StreamAppManyRejected
        expr: >-
          sum by (name) (rate(stream_app_records_total{outcome="rejected"}[15m]))
          / sum by (name) (rate(stream_app_records_total{outcome!~"control|forwarded"}[15m])) >= 0.01
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Many events of {{ $labels.name }} are rejected: stream-app dead-letters gives the reasons."
      - alert: StreamAppCommandNotReady
        expr: stream_app_command_ready == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.command }} of {{ $labels.name }} cannot do its work: read its /readyz and its log."
      - alert: StreamAppArchiveBehind
        # The last value is kept for a week, so that this also fires when the archiver has stopped.
        expr: >-
          time() - min by (name) (max by (name, partition) (max_over_time(stream_app_archive_read_until_seconds[7d])))
          > clamp_max(min by (name) (last_over_time(stream_app_archive_log_retention_seconds[7d])) / 4, 2 * 86400)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Retention is catching up with the archive of {{ $labels.name }}: start the archiver, or read its log."
      - alert: StreamAppArchiveGap
        # A gap that opened while the archiver was stopped is in its first sample, so that counts as a rise.
        expr: >-
          sum by (name) (max by (name, partition) (stream_app_archive_lost_records)) > 0
          unless sum by (name) (max by (name, partition) (stream_app_archive_lost_records))
          <= sum by (name) (max by (name, partition) (max_over_time(stream_app_archive_lost_records[7d] offset 1d)))
        labels: {severity: warning}
        annotations:
          summary: "The archive of {{ $labels.name }} lacks events that retention deleted: raise retention."
