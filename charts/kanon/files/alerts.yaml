# A Prometheus rule file. A counter's series starts at its first event, which increase() cannot see,
# so the rules also look for a series that earlier scrapes of its target did not have.
groups:
  - name: kanon
    rules:
      - alert: KanonUnreachable
        expr: >-
          sum by (name) (
            increase(apiserver_admission_webhook_rejection_count{name=~".*kyverno.*", error_type="calling_webhook_error"}[5m]) > 0
            or apiserver_admission_webhook_rejection_count{name=~".*kyverno.*", error_type="calling_webhook_error"} and
              count_over_time(apiserver_admission_webhook_rejection_count[5m]) < on (job, instance) group_left max by (job, instance) (sum_over_time(up[5m]))
          ) > 0
        labels: {severity: critical}
        annotations:
          summary: Writes are refused because the API server cannot reach kanon
          description: Calls to {{ $labels.name }} fail. Look at the admission controller's Pods, and at the network between.
      - alert: KanonFailingOpen
        expr: >-
          sum by (name) (
            increase(apiserver_admission_webhook_fail_open_count{name=~".*kyverno.*"}[5m]) > 0
            or apiserver_admission_webhook_fail_open_count{name=~".*kyverno.*"} and
              count_over_time(apiserver_admission_webhook_fail_open_count[5m]) < on (job, instance) group_left max by (job, instance) (sum_over_time(up[5m]))
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: Writes get in unchecked
          description: Calls to {{ $labels.name }} fail, and its failure policy is Ignore.
      - alert: KanonPolicyNotEnforced
        expr: max by (policy_kind, policy_namespace, policy_name, reason) (kyverno_policy_not_enforced) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A stored policy, or one of its rules, is not enforced
          description: The conditions of the {{ $labels.policy_kind }} {{ $labels.policy_name }} say why.
      - alert: KanonDroppingWork
        expr: >-
          sum by (circuit_name) (
            increase(kyverno_breaker_drops_total[10m]) > 0
            or kyverno_breaker_drops_total and
              count_over_time(kyverno_breaker_drops_total[10m]) < on (job, instance) group_left max by (job, instance) (sum_over_time(up[10m]))
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: Requests are turned away, or results are missing from reports
          description: The queue of {{ $labels.circuit_name }} is full.
      - alert: KanonDroppingDecisions
        expr: >-
          sum by (part) (
            increase(kyverno_decisions_dropped_total[10m]) > 0
            or kyverno_decisions_dropped_total and
              count_over_time(kyverno_decisions_dropped_total[10m]) < on (job, instance) group_left max by (job, instance) (sum_over_time(up[10m]))
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: Decisions are not recorded
          description: The store is down or too slow, or a namespace floods the log. `kanon decisions` shows the gaps.
