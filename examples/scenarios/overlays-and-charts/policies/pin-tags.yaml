apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: pin-tags
spec:
  rules:
    - name: not-latest
      match:
        any:
          - resources:
              kinds: [Pod]
      validate:
        failureAction: Audit
        message: An image may not use the tag latest
        pattern:
          spec:
            containers:
              - image: "!*:latest"
