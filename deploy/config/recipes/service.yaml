# A service's rate, errors and p99, for each job. Put in your own metrics' names and status label.
# Where services call one another, give them a rule label, such as `labels: {system: shop}` with
# `group_by: [system]`, and one fault among them is one page.
prometheus:
  url: http://localhost:9090 # A file that includes this one may name another.

queries:
  - name: service_request_rate
    expr: sum by (job) (rate(http_requests_total[2m]))
  - name: service_error_ratio
    # With no errors there is no series of them, so `or` supplies the zero.
    expr: |
      (
        sum by (job) (rate(http_requests_total{code=~"5.."}[2m]))
        or 0 * sum by (job) (rate(http_requests_total[2m]))
      ) / sum by (job) (rate(http_requests_total[2m]))
  - name: service_p99_seconds
    expr: histogram_quantile(0.99, sum by (job, le) (rate(http_request_duration_seconds_bucket[2m])))

rules:
  - match: service_request_rate
    settings: {sensitivity: paging, mute: false, min_change: 30%, min_duration: 3m}
    # With all its pods down, a job has no series, and so no rate to fall. Delete the stream of a
    # job that you retire.
    silence_after: 3m
  - match: service_error_ratio
    settings: {sensitivity: paging, mute: false, direction: up, min_change: 0.01}
  - match: service_p99_seconds
    settings: {sensitivity: paging, mute: false, direction: up, min_change: 25%, min_duration: 2}
