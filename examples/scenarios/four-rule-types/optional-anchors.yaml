# A common mistake: each =() means "if present", so a Pod that sets nothing passes.
apiVersion: kyverno.io/v1
kind: Policy
metadata:
  name: run-as-non-root
  namespace: default
spec:
  rules:
    - name: check-non-root
      match:
        any:
          - resources:
              kinds: [Pod]
      validate:
        failureAction: Enforce
        message: Containers must not run as root.
        pattern:
          spec:
            containers:
              - =(securityContext):
                  =(runAsNonRoot): true
