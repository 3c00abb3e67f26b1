# Lets the cleanup controller carry out cleanup.yaml.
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
