# Only the template has the label that the exception selects.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: billing
  namespace: legacy
  labels: {team: finance}
spec:
  selector:
    matchLabels: {app: billing}
  template:
    metadata:
      labels: {app: billing}
    spec:
      containers:
        - name: app
          image: registry.example.com/legacy/billing:1.0
