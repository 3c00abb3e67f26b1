apiVersion: policies.kyverno.io/v1
kind: PolicyException
metadata:
  name: everything-for-ever
  namespace: team-vendor
spec:
  policyRefs:
    - {kind: ValidatingPolicy, name: tenant-baseline}
---
apiVersion: policies.kyverno.io/v1
kind: PolicyException
metadata:
  name: forgotten
  namespace: team-legacy
spec:
  expiresAt: "2024-01-31T00:00:00Z"
  policyRefs:
    - {kind: ValidatingPolicy, name: tenant-baseline}
  matchConditions:
    - name: only-batch-sync
      expression: object.metadata.name == 'batch-sync'
