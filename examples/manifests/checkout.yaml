# Passes every policy unchanged.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: checkout
  labels:
    team: payments
spec:
  selector:
    matchLabels:
      app: checkout
  template:
    metadata:
      labels:
        app: checkout
    spec:
      containers:
        - name: checkout
          image: registry.example.com/checkout:2.4.1
          resources:
            requests:
              cpu: 250m
              memory: 256Mi
