# Namespace labels, for `apply` and `explain` without a cluster.
apiVersion: cli.kyverno.io/v1alpha1
kind: Values
namespaceSelector:
  - {name: team-pay, labels: {example.com/tenant: pay}}
  - {name: team-legacy, labels: {example.com/tenant: legacy}}
  - {name: team-vendor, labels: {example.com/tenant: vendor}}
