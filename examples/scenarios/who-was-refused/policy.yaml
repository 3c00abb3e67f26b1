apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: require-team
spec:
  rules:
  - name: has-team
    match:
      any:
      - resources:
          kinds: [Pod]
          namespaces: [shop]
    validate:
      failureAction: Enforce
      message: Every Pod needs a team label.
      pattern:
        metadata:
          labels:
            team: "?*"
