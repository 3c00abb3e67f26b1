# Complies.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: checkout
  namespace: team-pay
  labels:
    owner: pay
spec:
  selector:
    matchLabels: {app: checkout}
  template:
    metadata:
      labels: {app: checkout}
    spec:
      containers:
        - name: app
          image: registry.example.com/checkout:1.0
          resources:
            requests: {cpu: 100m, memory: 64Mi}
---
# Has no owner.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: report-gen
  namespace: team-legacy
spec:
  selector:
    matchLabels: {app: report-gen}
  template:
    metadata:
      labels: {app: report-gen}
    spec:
      containers:
        - name: app
          image: registry.example.com/report-gen:1.0
          resources:
            requests: {cpu: 100m, memory: 64Mi}
---
# Has no requests.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: batch-sync
  namespace: team-legacy
  labels:
    owner: legacy
spec:
  selector:
    matchLabels: {app: batch-sync}
  template:
    metadata:
      labels: {app: batch-sync}
    spec:
      containers:
        - name: app
          image: registry.example.com/batch-sync:1.0
---
# Has neither.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: vendor-agent
  namespace: team-vendor
spec:
  selector:
    matchLabels: {app: vendor-agent}
  template:
    metadata:
      labels: {app: vendor-agent}
    spec:
      containers:
        - name: app
          image: registry.example.com/vendor-agent:1.0
