apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: require-base-image
spec:
  rules:
    - name: check-base-image
      match:
        any:
          - resources:
              kinds: [Pod]
      validate:
        failureAction: Enforce
        message: Images must come from registry.example.com/base.
        pattern:
          spec:
            containers:
              - image: registry.example.com/base/*
