apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: known-registry
spec:
  rules:
  - name: check-registry
    match:
      any:
      - resources:
          kinds: [Pod]
          namespaces: [pay]
          operations: [CREATE]
    context:
    - name: registries
      configMap: {name: registries, namespace: pay}
    validate:
      failureAction: Enforce
      message: Images must match {{ registries.data.allowed }}.
      pattern:
        spec:
          containers:
          - image: "{{ registries.data.allowed }}"
---
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: pin-tags
spec:
  rules:
  - name: no-latest
    match:
      any:
      - resources:
          kinds: [Pod]
          namespaces: [pay]
          operations: [CREATE]
    validate:
      failureAction: Audit
      message: Pin each image to a version.
      pattern:
        spec:
          containers:
          - image: "!*:latest"
