# Example alerts on the API's /metrics. Every API host reports the same pipeline, hence `max` and `min`.
groups:
  - name: upswell
    rules:
      - alert: UpswellApiDown
        expr: up{job="upswell"} == 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.instance }} does not answer."
      - alert: UpswellKafkaUnreachable
        expr: upswell_kafka_up == 0
        for: 1m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.instance }} can't reach Kafka, and refuses events."
      - alert: UpswellCassandraUnreachable
        expr: upswell_cassandra_up == 0
        for: 1m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.instance }} can't reach Cassandra, and serves its last good lists."
      - alert: UpswellStreamStale
        expr: min(upswell_stream_stale) == 1
        for: 2m
        labels: {severity: page}
        annotations:
          summary: The speed layer is stopped, or more than a minute behind.
      - alert: UpswellStreamLagGrowing
        expr: max(deriv(upswell_stream_lag_messages[10m])) > 0 and max(upswell_stream_lag_messages) > 1e6
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: Messages come faster than the speed layer reads them. Give it more cores.
      - alert: UpswellNoEvents
        expr: max(rate(upswell_stream_messages_total[15m])) == 0
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: No message has come for half an hour. Check the producers.
      - alert: UpswellManySetAside
        expr: max(rate(upswell_stream_set_aside_total[10m]) / rate(upswell_stream_messages_total[10m])) > 0.01
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: Over 1% of the messages on the topic are not valid events.
      - alert: UpswellMessagesLost
        expr: max(delta(upswell_stream_gaps[1h])) > 0 or max(delta(upswell_archive_gaps[1h])) > 0
        labels: {severity: page}
        annotations:
          summary: Kafka dropped messages before they were read. Lengthen its retention.
      - alert: UpswellScopesRefused
        expr: max(upswell_stream_refused_scopes) > 0
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: Some regions have no live list. Raise max_scopes, or check the regions being sent.
      - alert: UpswellBatchOverdue
        expr: time() - max(upswell_batch_finished_timestamp_seconds) > 3 * 3600
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: No batch run has published for three hours. Lengthen this if batch runs less than hourly.
      - alert: UpswellSlowReads
        expr: >-
          histogram_quantile(0.99, sum by (le) (rate(upswell_http_request_seconds_bucket{route="/api/v1/trending"}[5m])))
          > 0.05
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: The 99th percentile of reads is over 50 ms. Add workers.
      - alert: UpswellServerErrors
        expr: >-
          sum(rate(upswell_http_request_seconds_count{status=~"5..", route!="/readyz"}[5m]))
          / sum(rate(upswell_http_request_seconds_count[5m])) > 0.01
        for: 5m
        labels: {severity: page}
        annotations:
          summary: Over 1% of requests fail.
