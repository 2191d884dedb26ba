# Example Prometheus rules. The limits suit a service that answers in well under a millisecond.
groups:
  - name: whylate
    rules:
      - alert: WhylateSlowTail
        expr: >
          histogram_quantile(0.999, sum by (instance, service, le)
            (rate(whylate_message_duration_seconds_bucket{kind="served"}[5m]))) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "p99.9 of {{ $labels.service }} is {{ $value | humanizeDuration }}"
      - alert: WhylateManySpikes
        expr: >
          sum by (instance, service, cause) (rate(whylate_spikes_total[5m]))
            / on (instance, service) group_left
          sum by (instance, service) (rate(whylate_message_duration_seconds_count[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cause }} delays {{ $value | humanizePercentage }} of {{ $labels.service }}"
      - alert: WhylateOperationFails
        expr: >
          rate(whylate_operation_errors_total[5m]) / rate(whylate_operation_messages_total[5m]) > 0.05
            and rate(whylate_operation_messages_total[5m]) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of {{ $labels.operation }} at {{ $labels.service }} fail"
      - alert: WhylateThrottled
        expr: rate(whylate_spike_excess_seconds_total{cause="throttled"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.service }} is late because its CPU quota runs out"
      - alert: WhylateAcceptQueueOverflows
        expr: increase(whylate_listen_overflows_total[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Clients of {{ $labels.instance }} wait seconds to connect"
      - alert: WhylateLosesEvents
        # On a busy host the kernel skips a hook now and then, which is no cause for alarm.
        expr: >
          rate(whylate_dropped_events_total[10m]) > on (instance)
          0.001 * sum by (instance) (rate(whylate_message_duration_seconds_count[10m]))
        for: 10m
        labels: {severity: info}
        annotations:
          summary: "whylate on {{ $labels.instance }} cannot keep up; narrow its filter"
      - alert: WhylateSamplesFlows
        expr: whylate_sample_ratio < 1
        for: 10m
        labels: {severity: info}
        annotations:
          summary: >-
            whylate on {{ $labels.instance }} follows {{ $value | humanizePercentage }} of the flows,
            so its counts are low; narrow its filter
      - alert: WhylateRecorderDown
        expr: whylate_recorder_up == 0
        for: 5m
        labels: {severity: info}
        annotations:
          summary: "whylate on {{ $labels.instance }} cannot write its recordings"
