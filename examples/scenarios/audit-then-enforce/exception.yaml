apiVersion: policies.kyverno.io/v1
kind: PolicyException
metadata:
  name: vendor-agent
  namespace: team-vendor
spec:
  # Set this to 30 days from now.
  expiresAt: "2027-01-24T00:00:00Z"
  policyRefs:
    - {kind: ValidatingPolicy, name: tenant-baseline}
  matchConditions:
    - name: only-the-agent
      expression: object.metadata.namespace == 'team-vendor' && object.metadata.name == 'vendor-agent'
