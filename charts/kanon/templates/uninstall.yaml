{{- if .Values.webhooksCleanup.enabled }}
{{- $c := first (include "kanon.controllers" . | fromJson).all }}
{{- $owner := dict "ownLabels" (include "kanon.labels" (list . "hooks") | fromYaml) }}
{{- $hook := dict "helm.sh/hook" "pre-delete" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
# A webhook whose server is gone would block writes. The Deployments stop first, or they would restore it.
apiVersion: batch/v1
kind: Job
{{ include "kanon.metadata" (list $ $owner (print (include "kyverno.fullname" .) "-hook-pre-delete") dict $hook) }}
spec:
  backoffLimit: 2
  template:
    metadata:
      labels: {{ merge dict $owner.ownLabels (default dict .Values.webhooksCleanup.podLabels) | toJson }}
      {{- include "kanon.setFields" (dict "annotations" .Values.webhooksCleanup.podAnnotations) | indent 6 }}
    spec:
      restartPolicy: Never
      serviceAccountName: {{ $c.account | quote }}
      automountServiceAccountToken: true
      {{- include "kanon.placement" (list $ $c) | indent 6 }}
      containers:
        - name: remove-webhooks
          image: {{ include "kanon.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - serve
            - --removeWebhooks
            - --stopDeployments=app.kubernetes.io/instance={{ .Release.Name }},app.kubernetes.io/part-of={{ include "kyverno.fullname" . }}
          env:
            - {name: KYVERNO_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
          {{- include "kanon.setFields" (pick $c "resources" "securityContext") | indent 10 }}
{{- end }}
