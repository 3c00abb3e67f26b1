{{- if not (include "kanon.isShadow" .) }}
{{- $namespace := include "kyverno.namespace" . }}
{{- range $c := (include "kanon.controllers" . | fromJson).all }}
{{- $monitor := $c.serviceMonitor }}
{{- if and $c.hosts $monitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $c.name }}
  namespace: {{ default $namespace $monitor.namespace | quote }}
  labels: {{ merge dict $c.ownLabels $monitor.additionalLabels | toJson }}
  {{- include "kanon.setFields" (dict "annotations" $monitor.additionalAnnotations) | indent 2 }}
spec:
  selector:
    matchLabels: {{ toJson $c.selector }}
  namespaceSelector:
    matchNames: [{{ quote $namespace }}]
  endpoints:
    - port: metrics-port
      scheme: {{ ternary "https" "http" $monitor.secure }}
      {{- include "kanon.setFields" (pick $monitor "interval" "scrapeTimeout" "tlsConfig" "relabelings" "metricRelabelings") | indent 6 }}
{{- end }}
{{- end }}
{{- with .Values.prometheusRule }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "kyverno.fullname" $ }}
  namespace: {{ default $namespace .namespace | quote }}
  labels: {{ merge (include "kanon.labels" (list $ "monitoring") | fromYaml) .additionalLabels | toJson }}
  {{- include "kanon.setFields" (dict "annotations" .additionalAnnotations) | indent 2 }}
spec:
  groups:
    - name: {{ include "kyverno.fullname" $ }}
      rules: {{ default list .spec | toJson }}
    {{- if .builtIn }}
    - {{ set (first ($.Files.Get "files/alerts.yaml" | fromYaml).groups) "name" (print (include "kyverno.fullname" $) "-built-in") | toJson }}
    {{- end }}
{{- end }}
{{- end }}
{{- end }}
