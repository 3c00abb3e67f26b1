# Passes, and is given default requests.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: search
  labels:
    team: discovery
spec:
  selector:
    matchLabels:
      app: search
  template:
    metadata:
      labels:
        app: search
    spec:
      containers:
        - name: search
          image: registry.example.com/search:1.9.0
