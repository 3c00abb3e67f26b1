apiVersion: cli.kyverno.io/v1alpha1
kind: Test
metadata:
  name: examples
policies:
  - policies/pin-image-tags.yaml
  - policies/require-team-label.yaml
resources:
  - manifests/checkout.yaml
  - manifests/reports.yaml
results:
  - {policy: require-team-label, rule: team-label, kind: Deployment, resources: [checkout], result: pass}
  - {policy: require-team-label, rule: team-label, kind: Deployment, resources: [reports], result: fail}
  - {policy: pin-image-tags, isValidatingPolicy: true, kind: Deployment, resources: [checkout], result: pass}
  - {policy: pin-image-tags, isValidatingPolicy: true, kind: Deployment, resources: [reports], result: fail}
