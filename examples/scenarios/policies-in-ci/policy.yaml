apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: pod-basics
spec:
  rules:
    - name: require-team
      match:
        any:
          - resources:
              kinds: [Pod]
      validate:
        failureAction: Enforce
        message: A Pod needs a team label.
        pattern:
          metadata:
            labels:
              team: "?*"
    - name: pin-tags
      match:
        any:
          - resources:
              kinds: [Pod]
      validate:
        failureAction: Enforce
        message: An image may not use the tag latest.
        pattern:
          spec:
            containers:
              - image: "!*:latest"
