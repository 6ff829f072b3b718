# A service's rate, errors and latency, for each job and for each of its pods. Put in your own
# metrics' names and status label.
# Where services call one another, give them a rule label, such as `labels: {system: shop}` with
# `group_by: [system]`, and one fault among them is one page.
prometheus:
  url: http://localhost:9090 # A file that includes this one may name another.

queries:
  - name: service_request_rate
    expr: sum by (job) (rate(http_requests_total[2m]))
  # The rate over the lower of what it was 15 minutes and a week ago. A holiday and the end of a
  # campaign leave this near 1, so a sudden fall stands out more than in the rate itself.
  - name: service_traffic_kept
    expr: |
      sum by (job) (rate(http_requests_total[2m])) / ((
        sum by (job) (rate(http_requests_total[2m] offset 1w))
          < sum by (job) (rate(http_requests_total[2m] offset 15m))
        or sum by (job) (rate(http_requests_total[2m] offset 15m))
          and sum by (job) (rate(http_requests_total[2m] offset 1w))
      ) > 5) # Fewer requests a second would halve by chance.
  - name: service_error_ratio
    # With no errors there is no series of them, so `or` supplies the zero.
    expr: |
      (
        sum by (job) (rate(http_requests_total{code=~"5.."}[2m]))
        or 0 * sum by (job) (rate(http_requests_total[2m]))
      ) / sum by (job) (rate(http_requests_total[2m]))
  - name: service_p99_seconds
    expr: histogram_quantile(0.99, sum by (job, le) (rate(http_request_duration_seconds_bucket[2m])))
  # A quantile hardly moves while it stays within one bucket, and the mean does.
  - name: service_mean_seconds
    expr: |
      sum by (job) (rate(http_request_duration_seconds_sum[2m]))
      / sum by (job) (rate(http_request_duration_seconds_count[2m]))

  # Pods are compared with one another, so they need no history.
  - name: pod_request_rate
    history: 20m
    expr: sum by (job, instance, pod) (rate(http_requests_total[2m]))
  - name: pod_error_ratio
    history: 20m
    expr: |
      (
        sum by (job, instance, pod) (rate(http_requests_total{code=~"5.."}[2m]))
        or 0 * sum by (job, instance, pod) (rate(http_requests_total[2m]))
      ) / sum by (job, instance, pod) (rate(http_requests_total[2m]))
  - name: pod_p99_seconds
    history: 20m
    expr: |
      histogram_quantile(
        0.99, sum by (job, instance, pod, le) (rate(http_request_duration_seconds_bucket[2m]))
      )
  - name: pod_mean_seconds
    history: 20m
    expr: |
      sum by (job, instance, pod) (rate(http_request_duration_seconds_sum[2m]))
      / sum by (job, instance, pod) (rate(http_request_duration_seconds_count[2m]))

rules:
  # Small or brief changes are left out here, so the usual sensitivity will do. Each notification
  # says whether it is a warning or critical.
  - match: service_request_rate # A gradual fall of under half cannot be told from a holiday.
    settings: {sensitivity: normal, mute: false, direction: down, min_change: 50%, min_duration: 3m}
    # With all its pods down, a job has no series, and so no rate to fall. Delete the stream of a
    # job that you retire.
    silence_after: 3m
  - match: service_traffic_kept
    settings:
      sensitivity: paging
      mute: false
      direction: down
      min_change: 30%
      min_duration: 2
      known_range: [0.55, 1000000000] # So that a halving is critical even where traffic is noisy.
  - match: service_error_ratio
    settings: {sensitivity: paging, mute: false, direction: up, min_change: 0.01}
  - match: service_p99_seconds
    settings: {sensitivity: paging, mute: false, direction: up, min_change: 25%, min_duration: 2}
  - match: service_mean_seconds # It must outlast a rollout's cold pods.
    settings: {sensitivity: normal, mute: false, direction: up, min_change: 25%, min_duration: 30m}

  - match: '{__name__=~"pod_(request_rate|error_ratio|p99_seconds|mean_seconds)"}'
    peers_across: [instance, pod]
    # A pod's own past is short, and would only repeat what the job's says. So it never warms up.
    settings: {sensitivity: normal, mute: false, direction: up, warm_up: 3650d}
    group_by: [job, instance, pod] # Its notification names it, even while the job has another.
  - match: pod_request_rate
    settings: {direction: down}
  - match: pod_error_ratio
    settings: {min_change: 0.01}
  - match: pod_p99_seconds # A slightly slower pod's may lie a whole bucket higher.
    settings: {min_change: 150%}
  - match: pod_mean_seconds
    settings: {min_change: 75%}
