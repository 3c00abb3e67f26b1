apiVersion: v1
kind: Pod
metadata:
  name: good
  labels: {team: pay}
spec:
  containers:
    - {name: app, image: "registry.example.com/app:1.0"}
---
apiVersion: v1
kind: Pod
metadata:
  name: bad
spec:
  containers:
    - {name: app, image: "registry.example.com/app:latest"}
