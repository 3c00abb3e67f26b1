apiVersion: v1
kind: Pod
metadata:
  name: web
  namespace: default
spec:
  containers:
    - name: app
      image: registry.example.com/web:1.0
    - name: proxy
      image: registry.example.com/proxy:1.0
      resources:
        requests: {cpu: 5m, memory: 16Mi}
