# Prometheus alert rules for Mulligan. runbook.md says what to do about each.
# Load this file with rule_files, and fit the thresholds to your traffic.
#
# Where one event is enough, a rule also fires for a series that is new and above
# zero: the event may have come before the first scrape, which increase() misses.
groups:
  - name: mulligan
    rules:
      - alert: MulliganNotConsuming
        expr: |
          group by (messaging_consumer_group_name) (last_over_time(mulligan_consumers[6h]))
          unless sum by (messaging_consumer_group_name) (mulligan_consumers{mulligan_phase="consuming"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No member of {{ $labels.messaging_consumer_group_name }} is consuming"

      - alert: MulliganOffsetReset
        expr: |
          sum by (messaging_consumer_group_name, messaging_destination_name) (
            increase(mulligan_events_total{mulligan_event="OffsetReset"}[1h]) > 0
            or mulligan_events_total{mulligan_event="OffsetReset"} > 0
              unless last_over_time(mulligan_events_total{mulligan_event="OffsetReset"}[1h] offset 1h)
          )
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.messaging_consumer_group_name }} may have missed messages of {{ $labels.messaging_destination_name }}"

      - alert: MulliganMessagesLost
        expr: |
          sum by (messaging_consumer_group_name, messaging_destination_name) (
            increase(mulligan_events_total{mulligan_event="MessagesLost"}[1h]) > 0
            or mulligan_events_total{mulligan_event="MessagesLost"} > 0
              unless last_over_time(mulligan_events_total{mulligan_event="MessagesLost"}[1h] offset 1h)
          )
        labels: {severity: critical}
        annotations:
          summary: "The broker has dropped messages of {{ $labels.messaging_destination_name }} for {{ $labels.messaging_consumer_group_name }}"

      - alert: MulliganWindowFull
        expr: sum by (messaging_consumer_group_name, messaging_destination_name) (mulligan_window_full) > 0
        labels: {severity: critical}
        annotations:
          summary: "The broker cannot send {{ $labels.messaging_consumer_group_name }} more of {{ $labels.messaging_destination_name }}, and may be dropping it"

      - alert: MulliganNearRetention
        expr: |
          sum by (messaging_consumer_group_name, messaging_destination_name) (
            increase(mulligan_events_total{mulligan_event="NearRetention"}[1h]) > 0
            or mulligan_events_total{mulligan_event="NearRetention"} > 0
              unless last_over_time(mulligan_events_total{mulligan_event="NearRetention"}[1h] offset 1h)
          )
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.messaging_destination_name }} will soon delete a message that {{ $labels.messaging_consumer_group_name }} has not settled"

      - alert: MulliganCopiesStranded
        expr: |
          sum by (messaging_consumer_group_name, messaging_destination_name) (
            increase(mulligan_events_total{mulligan_event="CopiesStranded"}[1h]) > 0
            or mulligan_events_total{mulligan_event="CopiesStranded"} > 0
              unless last_over_time(mulligan_events_total{mulligan_event="CopiesStranded"}[1h] offset 1h)
          )
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.messaging_consumer_group_name }} has found retry copies that no consumer will handle"

      - alert: MulliganWritesFailing
        expr: |
          sum by (messaging_consumer_group_name, messaging_destination_name, mulligan_event) (
            increase(mulligan_events_total{mulligan_event=~"WriteFailed|WriteRefused|HookFailed"}[2m])
          ) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.messaging_consumer_group_name }} keeps getting {{ $labels.mulligan_event }} for {{ $labels.messaging_destination_name }}"

      - alert: MulliganBrokerFailing
        expr: |
          sum by (messaging_consumer_group_name, mulligan_event) (
            increase(mulligan_events_total{mulligan_event=~"CommitFailed|BrokerUnavailable"}[2m])
          ) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.messaging_consumer_group_name }} keeps getting {{ $labels.mulligan_event }}"

      - alert: MulliganBreakerOpen
        expr: sum by (messaging_consumer_group_name) (mulligan_breaker_open) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "A dependency of {{ $labels.messaging_consumer_group_name }} is down"

      - alert: MulliganDeadLetters
        expr: |
          sum by (messaging_consumer_group_name, mulligan_to) (
            increase(mulligan_moves_total{mulligan_role="dead_letter"}[15m]) > 0
            or mulligan_moves_total{mulligan_role="dead_letter"} > 0
              unless last_over_time(mulligan_moves_total{mulligan_role="dead_letter"}[1h] offset 15m)
          )
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.messaging_consumer_group_name }} has moved messages to {{ $labels.mulligan_to }}"

      - alert: MulliganManyFailures
        expr: |
          sum by (messaging_consumer_group_name) (rate(mulligan_decisions_total[5m]))
          / sum by (messaging_consumer_group_name) (rate(mulligan_events_total{mulligan_event=~"Handled|Failed"}[5m]))
          > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the attempts of {{ $labels.messaging_consumer_group_name }} fail"

      - alert: MulliganMessageHeld
        expr: sum by (messaging_consumer_group_name, messaging_destination_name) (mulligan_unsettled{mulligan_activity="held"}) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.messaging_consumer_group_name }} holds {{ $value }} of {{ $labels.messaging_destination_name }} for an operator"

      - alert: MulliganMessageStuck
        expr: max by (messaging_consumer_group_name, messaging_destination_name) (mulligan_unsettled_age_seconds) > 900
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.messaging_consumer_group_name }} has had a message of {{ $labels.messaging_destination_name }} for {{ $value | humanizeDuration }}"

      - alert: MulliganBacklogged
        expr: sum by (messaging_consumer_group_name, messaging_destination_name) (mulligan_backlogged) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.messaging_consumer_group_name }} has stopped reading a partition of {{ $labels.messaging_destination_name }}"

      - alert: MulliganLagging
        expr: |
          sum by (messaging_consumer_group_name, messaging_destination_name) (mulligan_lag{mulligan_role="source"}) > 10000
          unless sum by (messaging_consumer_group_name, messaging_destination_name) (mulligan_lag{mulligan_role="source"})
            < sum by (messaging_consumer_group_name, messaging_destination_name) (mulligan_lag{mulligan_role="source"} offset 10m)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.messaging_consumer_group_name }} is {{ $value | humanize }} behind in {{ $labels.messaging_destination_name }}, and not catching up"

      - alert: MulliganPaused
        expr: sum by (messaging_consumer_group_name) (mulligan_paused + mulligan_throttled) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "A member of {{ $labels.messaging_consumer_group_name }} has been paused or throttled for 30 minutes"
