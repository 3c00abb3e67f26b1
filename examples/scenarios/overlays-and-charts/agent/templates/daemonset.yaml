apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name }}
spec:
  selector:
    matchLabels: {app: agent}
  template:
    metadata:
      labels: {app: agent}
    spec:
      hostNetwork: {{ .Values.watchesHost }}
      containers:
        - name: agent
          image: registry.example.com/agent:{{ .Chart.Version }}
