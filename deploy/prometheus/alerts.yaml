# For a scrape job named breakeven. The limits are starting points: set them from your own traffic.
groups:
  - name: breakeven-service
    rules:
      - alert: BreakevenDown
        expr: absent(up{job="breakeven"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No breakeven server can be scraped.

      - alert: BreakevenFailingRequests
        expr: |
          sum(rate(breakeven_requests_total{route=~".*/(predict|infer)", status=~"5.."}[5m]))
            / sum(rate(breakeven_requests_total{route=~".*/(predict|infer)"}[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over 1% of requests for decisions fail. A 503 is overload, or a decision log that is out of reach.

      - alert: BreakevenRefusingRequests
        expr: |
          sum(rate(breakeven_requests_total{route=~".*/(predict|infer)", status=~"4.."}[5m]))
            / sum(rate(breakeven_requests_total{route=~".*/(predict|infer)"}[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            Over 5% of requests for decisions are refused. A caller's fields or key may have changed, or a source of
            data may be down and its fields null.

      - alert: BreakevenSlow
        expr: |
          histogram_quantile(
            0.99, sum by (le) (rate(breakeven_request_duration_seconds_bucket{route=~".*/(predict|infer)"}[5m]))
          ) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of requests for decisions take more than 100 ms.

  - name: breakeven-models
    rules:
      - alert: BreakevenReleaseNotLoaded
        expr: sum by (model) (breakeven_release_failures) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The registry is out of reach or the release of {{ $labels.model }} is damaged. The loaded one serves.

      - alert: BreakevenVersionsDiffer
        expr: count by (model) (sum by (model, version) (breakeven_workers)) > 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Workers serve different versions of {{ $labels.model }}.

      # These three go by version, or a small canary's fault would be lost among the other's rows.
      - alert: BreakevenUnseenCategories
        expr: |
          sum by (model, version, field) (rate(breakeven_unseen_categories_total[15m]))
            / on (model, version) group_left sum by (model, version) (rate(breakeven_decisions_total[15m])) > 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            Over 5% of rows for {{ $labels.model }} version {{ $labels.version }}
            have a {{ $labels.field }} that it was not trained on.

      - alert: BreakevenNumbersOutOfRange
        expr: |
          sum by (model, version, field) (rate(breakeven_out_of_range_total[15m]))
            / on (model, version) group_left sum by (model, version) (rate(breakeven_decisions_total[15m])) > 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            Over 5% of rows for {{ $labels.model }} version {{ $labels.version }}
            have a {{ $labels.field }} far out of range. Check its unit.

      - alert: BreakevenUnexpectedMissing
        expr: |
          sum by (model, version, field) (rate(breakeven_unexpected_missing_total[15m]))
            / on (model, version) group_left sum by (model, version) (rate(breakeven_decisions_total[15m])) > 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            Over 5% of rows for {{ $labels.model }} version {{ $labels.version }}
            lack {{ $labels.field }}, which training always had.

      # Over all versions, so that it also sees a shift that comes with a release.
      - alert: BreakevenScoresShifted
        expr: |
          abs(log2(
            (sum by (model) (rate(breakeven_score_sum[1h])) / sum by (model) (rate(breakeven_score_count[1h])))
            / (sum by (model) (rate(breakeven_score_sum[1d] offset 1h))
              / sum by (model) (rate(breakeven_score_count[1d] offset 1h)))
          )) > 1
          and sum by (model) (increase(breakeven_score_count[1h])) > 1000
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The mean probability of {{ $labels.model }} has doubled or halved against the day before.
