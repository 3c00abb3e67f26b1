# The Grafana dashboard's panels, three in a row. templates/dashboard.yaml adds what they share.
panels:
  - title: Admission requests
    unit: reqps
    queries:
      admitted: sum(rate(kyverno_admission_requests_total{request_allowed="true"}[$__rate_interval]))
      refused: sum(rate(kyverno_admission_requests_total{request_allowed="false"}[$__rate_interval]))
  - title: Time to answer, as the API server sees it
    description: Needs the API server's metrics. The figures are estimates from its buckets, of which the first is 5 ms.
    unit: s
    queries:
      median: >-
        histogram_quantile(0.5, sum by (le) (rate(apiserver_admission_webhook_admission_duration_seconds_bucket{name=~".*kyverno.*"}[$__rate_interval])))
      99th percentile: >-
        histogram_quantile(0.99, sum by (le) (rate(apiserver_admission_webhook_admission_duration_seconds_bucket{name=~".*kyverno.*"}[$__rate_interval])))
  - title: Mean time in kanon
    unit: s
    queries:
      "{{request_webhook}}": >-
        sum by (request_webhook) (rate(kyverno_admission_review_duration_seconds_sum[$__rate_interval]))
        / sum by (request_webhook) (rate(kyverno_admission_review_duration_seconds_count[$__rate_interval]))
  - title: Failures at admission, by policy
    description: The ten policies with the most, of those that enforce and those that audit.
    unit: ops
    queries:
      "{{policy_name}} ({{policy_validation_mode}})": >-
        topk(10, sum by (policy_name, policy_validation_mode) (
          rate(kyverno_policy_results_total{rule_result="fail", rule_execution_cause="admission_request"}[$__rate_interval])
          or rate(kyverno_validating_policy_results_total{result="fail", execution_cause="admission_request"}[$__rate_interval])
          or rate(kyverno_image_validating_policy_results_total{result="fail", execution_cause="admission_request"}[$__rate_interval])
        ))
  - title: Errors, by policy
    description: Rules that could not be evaluated, of the policies that can refuse.
    unit: ops
    queries:
      "{{policy_name}}": >-
        topk(10, sum by (policy_name) (
          rate(kyverno_policy_results_total{rule_result="error"}[$__rate_interval])
          or rate(kyverno_validating_policy_results_total{result="error"}[$__rate_interval])
          or rate(kyverno_image_validating_policy_results_total{result="error"}[$__rate_interval])
          or rate(kyverno_mutating_policy_results_total{result="error"}[$__rate_interval])
        ))
  - title: Uses of exceptions
    description: Only those without which a rule would have objected.
    unit: ops
    queries:
      "{{exception_namespace}}/{{exception_name}}": >-
        topk(10, sum by (exception_namespace, exception_name) (rate(kyverno_policy_exception_uses_total{needed="true"}[$__rate_interval])))
  - title: Policies that are not enforced
    description: This should be empty. A policy's conditions give the cause.
    unit: short
    queries:
      "{{policy_kind}} {{policy_name}}: {{reason}}": >-
        max by (policy_kind, policy_namespace, policy_name, reason) (kyverno_policy_not_enforced)
  - title: Calls that did not reach kanon
    description: This should be empty. Needs the API server's metrics.
    unit: reqps
    queries:
      refused: >-
        sum(rate(apiserver_admission_webhook_rejection_count{name=~".*kyverno.*", error_type="calling_webhook_error"}[$__rate_interval]))
      admitted unchecked: sum(rate(apiserver_admission_webhook_fail_open_count{name=~".*kyverno.*"}[$__rate_interval]))
  - title: Dropped for lack of room
    description: This should be empty.
    unit: ops
    queries:
      "{{circuit_name}}": sum by (circuit_name) (rate(kyverno_breaker_drops_total[$__rate_interval]))
      "decisions ({{part}})": sum by (part) (rate(kyverno_decisions_dropped_total[$__rate_interval]))
