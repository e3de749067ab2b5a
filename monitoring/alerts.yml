# Prometheus alert rules for tower-dynamo-limit. docs/metrics.md explains the series. The thresholds are starting points.
groups:
  - name: dynamo-limit
    rules:
      - alert: RateLimiterUnavailable
        expr: |
          sum by (job) (rate(dynamo_limit_decisions_total{decision="unavailable"}[5m]))
            / sum by (job) (rate(dynamo_limit_decisions_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations: {summary: Over 1% of requests get 503 from the rate limiter.}

      - alert: RateLimiterMisconfigured
        expr: sum by (job) (rate(dynamo_limit_decisions_total{decision="misconfigured"}[5m])) > 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: Requests get 500 from the rate limiter. Its log names the cause.}

      - alert: RateLimiterTableUnreachable
        expr: |
          sum by (job) (dynamo_limit_open_breakers) > 0
            or sum by (job) (rate(dynamo_limit_decisions_total{decision="degraded"}[1m])) > 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "The table is out of reach, and requests get the failure mode."}

      - alert: RateLimiterThrottled
        expr: |
          sum by (job) (rate(dynamo_limit_throttles_total[5m]))
            / sum by (job) (rate(dynamo_limit_table_calls_total[5m])) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations: {summary: DynamoDB throttles over 1% of calls. Raise the table's throughput.}

      - alert: RateLimiterRefusingMany
        expr: |
          sum by (job) (rate(dynamo_limit_decisions_total{decision=~"limited|never_fits"}[5m]))
            / sum by (job) (rate(dynamo_limit_decisions_total[5m])) > 0.25
        for: 15m
        labels: {severity: warning}
        annotations: {summary: Over a quarter of requests get 429. `dynamo-limit report top --by refusals` shows whose.}

      # Against the day before, since the usual share depends on the traffic, and is near zero on serverless nodes.
      - alert: RateLimiterMemoryShareFell
        expr: |
          sum by (job) (rate(dynamo_limit_decisions_total{source="memory"}[30m]))
            / sum by (job) (rate(dynamo_limit_decisions_total{source!="extractor"}[30m]))
          < sum by (job) (rate(dynamo_limit_decisions_total{source="memory"}[30m] offset 1d))
            / sum by (job) (rate(dynamo_limit_decisions_total{source!="extractor"}[30m] offset 1d)) - 0.3
        for: 30m
        labels: {severity: warning}
        annotations: {summary: Far more requests wait for the table than at this time yesterday.}

      # On-demand list prices in us-east-1, in dollars for a million units.
      - alert: RateLimiterCostHigh
        expr: |
          (sum by (job) (rate(dynamo_limit_write_units_total[1h])) * 0.625
            + sum by (job) (rate(dynamo_limit_read_units_total[1h])) * 0.125) * 86400 / 1e6 > 50
        for: 1h
        labels: {severity: warning}
        annotations: {summary: The table costs over $50 a day at this rate.}
