apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: set-default-requests
spec:
  rules:
    - name: add-requests
      match:
        any:
          - resources:
              kinds: [Pod]
      mutate:
        patchStrategicMerge:
          spec:
            containers:
              - (name): "*"
                resources:
                  +(requests):
                    cpu: 100m
                    memory: 128Mi
