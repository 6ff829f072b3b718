groups:
  - name: colonnade
    rules:
      - alert: ColonnadeDown
        expr: up{job="colonnade"} == 0
        for: 5m
        annotations:
          summary: Colonnade is not answering, so no anomaly will be reported.
      - alert: ColonnadeLostGroup
        expr: colonnade_groups_down > 0 and colonnade_groups_down offset 1h == 0
        for: 10m
        annotations:
          summary: A group of workers has not come back. GET /v1/status says which, and why.
      - alert: ColonnadeCannotNotify
        expr: increase(colonnade_delivery_failures_total[5m]) > 0
        for: 10m
        annotations:
          summary: Colonnade cannot reach {{ $labels.receiver }}. Its log says why.
      - alert: ColonnadeRefusesSamples
        expr: increase(colonnade_remote_write_samples_total{outcome="refused"}[5m]) > 0
        for: 15m
        annotations:
          summary: Some series are not watched. Prometheus's log names them and says why.
      - alert: ColonnadeLosesNotifications
        expr: increase(colonnade_notifications_total{outcome=~"refused|expired"}[15m]) > 0
        annotations:
          summary: Notifications were {{ $labels.outcome }} and reached nobody. Colonnade's log says why.
      - alert: ColonnadeQueryIsBehind
        expr: colonnade_query_lag_seconds > 300 and increase(colonnade_query_failures_total[5m]) > 0
        for: 5m
        annotations:
          summary: The query {{ $labels.query }} fails, so it is not watched. GET /v1/queries says why.
      - alert: ColonnadeTaskFails
        expr: increase(colonnade_upkeep_failures_total[5m]) > 0
        for: 10m
        annotations:
          summary: The background task {{ $labels.task }} keeps failing. Colonnade's log says why.
