{{- if not (include "kanon.isShadow" .) }}
{{- if .Values.webhooksCleanup.enabled }}
{{- $c := first (include "kanon.controllers" . | fromJson).all }}
{{- $own := deepCopy .Values.webhooksCleanup }}
{{- $_ := set $own "rbac" (dict "serviceAccount" (default dict $own.serviceAccount)) }}
{{- $c = omit $c "podLabels" "podAnnotations" "podAffinity" "podAntiAffinity" }}
{{- $_ := set $c "antiAffinity" (dict "enabled" $own.podAntiAffinity) }}
{{- include "kanon.overlay" (list $c $own) }}
{{- include "kanon.expand" (list . $c) }}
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
      labels: {{ merge dict $owner.ownLabels (default dict $c.podLabels) | toJson }}
      {{- include "kanon.setFields" (dict "annotations" $c.podAnnotations) | indent 6 }}
    spec:
      restartPolicy: Never
      {{- include "kanon.pod" (list $ $c) | indent 6 }}
      containers:
        - name: remove-webhooks
          {{- include "kanon.container" (list $ $c) | indent 10 }}
          args:
            - serve
            - --removeWebhooks
            - --stopDeployments=app.kubernetes.io/instance={{ .Release.Name }},app.kubernetes.io/part-of={{ include "kyverno.fullname" . }}
          env:
            - {name: KYVERNO_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
          {{- with include "kanon.tokenMount" $c }}
          volumeMounts: {{ indent 12 . }}
      volumes: {{ include "kanon.tokenVolume" $c | indent 8 }}
          {{- end }}
{{- end }}
{{- end }}
