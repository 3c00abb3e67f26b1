# While kanon is down, no Secret can be written.
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: secret-owner
spec:
  webhookConfiguration:
    failurePolicy: Fail
  rules:
    - name: check-owner
      match:
        any:
          - resources:
              kinds: [Secret]
      validate:
        failureAction: Enforce
        message: A Secret needs an owner label.
        pattern:
          metadata:
            labels:
              owner: "?*"
---
# While kanon is down, Services are written unchecked.
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: service-owner
spec:
  webhookConfiguration:
    failurePolicy: Ignore
  rules:
    - name: check-owner
      match:
        any:
          - resources:
              kinds: [Service]
      validate:
        failureAction: Enforce
        message: A Service needs an owner label.
        pattern:
          metadata:
            labels:
              owner: "?*"
