# For `promtool test rules`: each alert fires for the job that has its fault, and for no other.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 30s
    input_series:
      - {series: 'dynamo_limit_decisions_total{job="well", decision="admitted", source="memory"}', values: 0+1000x300}
      - {series: 'dynamo_limit_decisions_total{job="well", decision="limited", source="memory"}', values: 0+100x300}
      - {series: 'dynamo_limit_decisions_total{job="well", decision="unavailable", source="table"}', values: 0+1x300}
      - {series: 'dynamo_limit_decisions_total{job="well", decision="misconfigured", source="table"}', values: 0+0x300}
      - {series: 'dynamo_limit_open_breakers{job="well"}', values: 0+0x300}
      - {series: 'dynamo_limit_throttles_total{job="well"}', values: 0+1x300}
      - {series: 'dynamo_limit_table_calls_total{job="well"}', values: 0+1000x300}
      - {series: 'dynamo_limit_write_units_total{job="well"}', values: 0+1000x300}
      - {series: 'dynamo_limit_read_units_total{job="well"}', values: 0+1000x300}
      - {series: 'dynamo_limit_decisions_total{job="ill", decision="admitted", source="memory"}', values: 0+100x300}
      - {series: 'dynamo_limit_decisions_total{job="ill", decision="limited", source="memory"}', values: 0+100x300}
      - {series: 'dynamo_limit_decisions_total{job="ill", decision="unavailable", source="table"}', values: 0+10x300}
      - {series: 'dynamo_limit_decisions_total{job="ill", decision="misconfigured", source="table"}', values: 0+1x300}
      - {series: 'dynamo_limit_open_breakers{job="ill"}', values: 1+0x300}
      - {series: 'dynamo_limit_throttles_total{job="ill"}', values: 0+100x300}
      - {series: 'dynamo_limit_table_calls_total{job="ill"}', values: 0+1000x300}
      - {series: 'dynamo_limit_write_units_total{job="ill"}', values: 0+27000x300}
      - {series: 'dynamo_limit_read_units_total{job="ill"}', values: 0+27000x300}
    alert_rule_test:
      - eval_time: 20m
        alertname: RateLimiterUnavailable
        exp_alerts:
          - exp_labels: {job: ill, severity: critical}
            exp_annotations: {summary: "Over 1% of requests get 503 from the rate limiter."}
      - eval_time: 20m
        alertname: RateLimiterMisconfigured
        exp_alerts:
          - exp_labels: {job: ill, severity: critical}
            exp_annotations: {summary: "Requests get 500 from the rate limiter. Its log names the cause."}
      - eval_time: 20m
        alertname: RateLimiterTableUnreachable
        exp_alerts:
          - exp_labels: {job: ill, severity: critical}
            exp_annotations: {summary: "The table is out of reach, and requests get the failure mode."}
      - eval_time: 20m
        alertname: RateLimiterThrottled
        exp_alerts:
          - exp_labels: {job: ill, severity: warning}
            exp_annotations: {summary: "DynamoDB throttles over 1% of calls. Raise the table's throughput."}
      - eval_time: 20m
        alertname: RateLimiterRefusingMany
        exp_alerts:
          - exp_labels: {job: ill, severity: warning}
            exp_annotations: {summary: "Over a quarter of requests get 429. `dynamo-limit report top --by refusals` shows whose."}
      - eval_time: 130m
        alertname: RateLimiterCostHigh
        exp_alerts:
          - exp_labels: {job: ill, severity: warning}
            exp_annotations: {summary: "The table costs over $50 a day at this rate."}

  - interval: 5m
    input_series:
      - {series: 'dynamo_limit_decisions_total{job="well", decision="admitted", source="memory"}', values: 0+900x320}
      - {series: 'dynamo_limit_decisions_total{job="well", decision="admitted", source="table"}', values: 0+100x320}
      - {series: 'dynamo_limit_decisions_total{job="ill", decision="admitted", source="memory"}', values: 0+900x288 259300+100x31}
      - {series: 'dynamo_limit_decisions_total{job="ill", decision="admitted", source="table"}', values: 0+100x288 29700+900x31}
    alert_rule_test:
      - eval_time: 26h
        alertname: RateLimiterMemoryShareFell
        exp_alerts:
          - exp_labels: {job: ill, severity: warning}
            exp_annotations: {summary: "Far more requests wait for the table than at this time yesterday."}
