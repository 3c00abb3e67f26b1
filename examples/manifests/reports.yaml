# Refused twice: it has no team label, and its image is not pinned.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: reports
spec:
  selector:
    matchLabels:
      app: reports
  template:
    metadata:
      labels:
        app: reports
    spec:
      containers:
        - name: reports
          image: registry.example.com/reports:latest
          resources:
            requests:
              cpu: 250m
              memory: 256Mi
