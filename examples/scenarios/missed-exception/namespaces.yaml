apiVersion: v1
kind: Namespace
metadata:
  name: legacy
---
# Install with features.policyExceptions.enabled=true and features.policyExceptions.namespace=policy-exceptions.
apiVersion: v1
kind: Namespace
metadata:
  name: policy-exceptions
