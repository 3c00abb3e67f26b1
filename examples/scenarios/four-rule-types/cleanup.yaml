# Each night, deletes the PolicyExceptions whose `expires` label is a day that has begun.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kyverno:cleanup-exceptions
  labels:
    rbac.kyverno.io/aggregate-to-cleanup-controller: "true"
rules:
  - apiGroups: [kyverno.io]
    resources: [policyexceptions]
    verbs: [list, delete]
---
apiVersion: kyverno.io/v2
kind: ClusterCleanupPolicy
metadata:
  name: expired-exceptions
spec:
  schedule: "0 3 * * *"
  match:
    any:
      - resources:
          kinds: [kyverno.io/v2/PolicyException]
          selector:
            matchExpressions:
              - {key: expires, operator: Exists}
  conditions:
    all:
      - key: "{{ time_before('{{target.metadata.labels.expires}}T00:00:00Z', time_now_utc()) }}"
        operator: Equals
        value: true
