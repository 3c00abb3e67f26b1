apiVersion: v1
kind: Pod
metadata:
  name: web
spec:
  containers:
    - name: app
      image: localhost:5000/shop/web:1.0
    - name: proxy
      image: registry.example.com/proxy:1.0
