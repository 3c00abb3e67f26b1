# Each night, deletes the PolicyExceptions whose `expires` label is a day that has begun.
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
