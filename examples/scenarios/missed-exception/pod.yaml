apiVersion: v1
kind: Pod
metadata:
  name: billing
  namespace: legacy
  labels: {app: billing}
spec:
  containers:
    - name: app
      image: registry.example.com/legacy/billing:1.0
