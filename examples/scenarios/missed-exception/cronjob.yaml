apiVersion: batch/v1
kind: CronJob
metadata:
  name: billing
  namespace: legacy
  labels: {app: billing}
spec:
  schedule: "0 3 * * *"
  jobTemplate:
    spec:
      template:
        metadata:
          labels: {app: billing}
        spec:
          restartPolicy: Never
          containers:
            - name: app
              image: registry.example.com/legacy/billing:1.0
