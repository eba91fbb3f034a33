# For `promtool test rules`. Each instance has one fault, and `well` has none.
rule_files: [../../config/alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'stream_app_healthy{name="well"}', values: 1x30}
      - {series: 'stream_app_ready{name="well"}', values: 1x30}
      - {series: 'stream_app_lag_records{name="well"}', values: 900000-20000x30}
      - {series: 'stream_app_records_total{name="well",outcome="applied"}', values: 0+1000x30}
      - {series: 'stream_app_records_total{name="well",outcome="stale"}', values: 0+1x30}
      - {series: 'stream_app_records_total{name="well",outcome="forwarded"}', values: 7x30}
      - {series: 'stream_app_source_silent_seconds{name="well",partition="0",source="n"}', values: 0+60x30}
      - {series: 'stream_app_held_events{name="well",partition="0"}', values: 0x30}
      - {series: 'stream_app_healthy{name="gone"}', values: 1x5}
      - {series: 'stream_app_healthy{name="stalled"}', values: 0x30}
      - {series: 'stream_app_ready{name="stalled"}', values: 0x30}
      - {series: 'stream_app_healthy{name="restoring"}', values: 1x30}
      - {series: 'stream_app_ready{name="restoring"}', values: 0x30}
      - {series: 'stream_app_lag_records{name="behind"}', values: 0+5000x30}
      - {series: 'stream_app_source_silent_seconds{name="silent",partition="0",source="n"}', values: 0+60x30}
      - {series: 'stream_app_held_events{name="silent",partition="0"}', values: 5x30}
      - {series: 'stream_app_overflow_events_total{name="full"}', values: 0+1x30}
      - {series: 'stream_app_records_total{name="crc32",outcome="forwarded"}', values: 0+1x30}
      - {series: 'stream_app_rejected_total{name="clock",reason="future_time"}', values: 0+1x30}
      - {series: 'stream_app_records_total{name="stale",outcome="stale"}', values: 0+1x30}
      - {series: 'stream_app_records_total{name="bad",outcome="rejected"}', values: 0+1x30}
      - {series: 'up{job="stream-app",name="well"}', values: 1x30}
      - {series: 'up{job="stream-app",name="never started"}', values: 0x30}
      - {series: 'stream_app_internal_errors_total{name="well"}', values: 2x30}
      - {series: 'stream_app_internal_errors_total{name="bug"}', values: 0x25 1x5}
      - {series: 'stream_app_archive_read_until_seconds{name="well",partition="0"}', values: 0+60x30}
      - {series: 'stream_app_archive_log_retention_seconds{name="well",partition="0"}', values: 3600x30}
      - {series: 'stream_app_archive_lost_records{name="well",partition="0"}', values: 0x30}
      - {series: 'stream_app_archive_read_until_seconds{name="archiver gone",partition="0"}', values: 0+60x3}
      - {series: 'stream_app_archive_log_retention_seconds{name="archiver gone",partition="0"}', values: 3600x3}
      - {series: 'stream_app_archive_lost_records{name="overtaken",partition="0"}', values: _x20 9x9}
      - {series: 'stream_app_command_ready{name="well",command="intake"}', values: 0x5 1x25}
      - {series: 'stream_app_command_ready{name="no database",command="sink postgis"}', values: 0x30}
    promql_expr_test:
      - expr: count by (alertname, name) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="StreamAppWorkerDown",name="never started"}', value: 1}
          - {labels: '{alertname="StreamAppInternalError",name="bug"}', value: 1}
          - {labels: '{alertname="StreamAppNoWorker",name="gone"}', value: 1}
          - {labels: '{alertname="StreamAppWorkerStalled",name="stalled"}', value: 1}
          - {labels: '{alertname="StreamAppWorkerNotReady",name="restoring"}', value: 1}
          - {labels: '{alertname="StreamAppFallingBehind",name="behind"}', value: 1}
          - {labels: '{alertname="StreamAppSilentSource",name="silent"}', value: 1}
          - {labels: '{alertname="StreamAppBufferFull",name="full"}', value: 1}
          - {labels: '{alertname="StreamAppWrongPartitioner",name="crc32"}', value: 1}
          - {labels: '{alertname="StreamAppWrongClock",name="clock"}', value: 1}
          - {labels: '{alertname="StreamAppManyStale",name="stale"}', value: 1}
          - {labels: '{alertname="StreamAppManyRejected",name="bad"}', value: 1}
          - {labels: '{alertname="StreamAppCommandNotReady",name="no database"}', value: 1}
          - {labels: '{alertname="StreamAppArchiveBehind",name="archiver gone"}', value: 1}
          - {labels: '{alertname="StreamAppArchiveGap",name="overtaken"}', value: 1}
