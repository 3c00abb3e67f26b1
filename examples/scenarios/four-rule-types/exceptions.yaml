apiVersion: kyverno.io/v2
kind: PolicyException
metadata:
  name: old-importer
  namespace: shop
  labels: {expires: "2026-11-30"}
spec:
  exceptions:
    - {policyName: require-requests, ruleNames: [check-requests]}
  match:
    any:
      - resources: {kinds: [Pod], namespaces: [shop], names: [importer]}
---
apiVersion: kyverno.io/v2
kind: PolicyException
metadata:
  name: new-importer
  namespace: shop
  labels: {expires: "2027-03-31"}
spec:
  exceptions:
    - {policyName: require-requests, ruleNames: [check-requests]}
  match:
    any:
      - resources: {kinds: [Pod], namespaces: [shop], names: [importer-v2]}
