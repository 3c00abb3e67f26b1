{{- if not (include "kanon.isShadow" .) }}
{{- with .Values.grafana }}
{{- if .enabled }}
{{- $source := dict "type" "prometheus" "uid" "${source}" }}
{{- $panels := list }}
{{- range $number, $panel := ($.Files.Get "files/dashboard.yaml" | fromYaml).panels }}
{{- $targets := list }}
{{- range $legend, $query := $panel.queries }}
{{- $targets = append $targets (dict "refId" (print "Q" (len $targets)) "expr" $query "legendFormat" $legend) }}
{{- end }}
{{- $place := dict "w" 8 "h" 9 "x" (mul 8 (mod $number 3)) "y" (mul 9 (div $number 3)) }}
{{- $fields := dict "defaults" (dict "unit" $panel.unit "min" 0) }}
{{- $shared := dict "id" (add1 $number) "type" "timeseries" "datasource" $source "gridPos" $place "fieldConfig" $fields "targets" $targets }}
{{- $panels = append $panels (merge $shared (pick $panel "title" "description")) }}
{{- end }}
{{- $choice := dict "name" "source" "label" "Prometheus" "type" "datasource" "query" "prometheus" }}
{{- $dashboard := dict "uid" "kanon" "title" "kanon" "schemaVersion" 39 "time" (dict "from" "now-3h" "to" "now") "templating" (dict "list" (list $choice)) "panels" $panels }}
{{- $name := tpl .configMapName $ }}
{{- $namespace := default (include "kyverno.namespace" $) .namespace }}
{{- $labels := merge (include "kanon.labels" (list $ "monitoring") | fromYaml) (default dict .labels) }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ quote $name }}
  namespace: {{ quote $namespace }}
  labels: {{ toJson $labels }}
  {{- include "kanon.setFields" (dict "annotations" .annotations) | indent 2 }}
data:
  kanon.json: {{ toJson $dashboard | toJson }}
{{- if (.grafanaDashboard).create }}
---
apiVersion: grafana.integreatly.org/v1beta1
kind: GrafanaDashboard
metadata:
  name: {{ quote $name }}
  namespace: {{ quote $namespace }}
  labels: {{ toJson $labels }}
spec:
  configMapRef: {name: {{ quote $name }}, key: kanon.json}
  instanceSelector: {{ pick .grafanaDashboard "matchLabels" | toJson }}
  {{- include "kanon.setFields" (pick .grafanaDashboard "folder" "allowCrossNamespaceImport") | indent 2 }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
