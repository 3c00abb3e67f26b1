{{/* These keep the `kyverno.` prefix because values files refer to them. */}}
{{- define "kyverno.name" }}{{ default "kyverno" .Values.nameOverride | trunc 63 | trimSuffix "-" }}{{ end }}
{{- define "kyverno.namespace" }}{{ default .Release.Namespace .Values.namespaceOverride }}{{ end }}

{{- define "kyverno.fullname" -}}
{{- $name := include "kyverno.name" . }}
{{- /* A shadow reads Kyverno's ConfigMaps, so these names stay those of Kyverno's release. */}}
{{- $release := .Release.Name }}{{ if include "kanon.isShadow" . }}{{ $release = .Values.shadow.release }}{{ end }}
{{- $derived := ternary $release (printf "%s-%s" $release $name) (contains $name $release) }}
{{- default $derived .Values.fullnameOverride | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "kyverno.config.configMapName" }}{{ default (include "kyverno.fullname" .) .Values.config.name }}{{ end }}
{{- define "kyverno.config.metricsConfigMapName" }}{{ default (print (include "kyverno.fullname" .) "-metrics") .Values.metricsConfig.name }}{{ end }}
{{- define "kyverno.admission-controller.serviceName" }}{{ print (include "kyverno.fullname" .) "-svc" | trunc 63 | trimSuffix "-" }}{{ end }}

{{- define "kanon.isShadow" }}{{ if (default dict .Values.shadow).enabled }}true{{ end }}{{ end }}

{{/* Each takes (root, role). */}}
{{- define "kanon.name" }}{{ include "kyverno.name" (first .) }}-{{ last . }}-controller{{ end }}
{{- define "kanon.roleName" }}{{ include "kyverno.fullname" (first .) }}:{{ last . }}-controller{{ end }}
{{- define "kanon.account" -}}
{{- $own := get (first .).Values (print (last .) "Controller") }}
{{- dig "rbac" "serviceAccount" "name" "" $own | default (include "kanon.name" .) }}
{{- end }}

{{- define "kyverno.admission-controller.name" }}{{ include "kanon.name" (list . "admission") }}{{ end }}
{{- define "kyverno.admission-controller.roleName" }}{{ include "kanon.roleName" (list . "admission") }}{{ end }}
{{- define "kyverno.admission-controller.serviceAccountName" }}{{ include "kanon.account" (list . "admission") }}{{ end }}
{{- define "kyverno.background-controller.name" }}{{ include "kanon.name" (list . "background") }}{{ end }}
{{- define "kyverno.background-controller.roleName" }}{{ include "kanon.roleName" (list . "background") }}{{ end }}
{{- define "kyverno.background-controller.serviceAccountName" }}{{ include "kanon.account" (list . "background") }}{{ end }}
{{- define "kyverno.cleanup-controller.name" }}{{ include "kanon.name" (list . "cleanup") }}{{ end }}
{{- define "kyverno.cleanup-controller.roleName" }}{{ include "kanon.roleName" (list . "cleanup") }}{{ end }}
{{- define "kyverno.cleanup-controller.serviceAccountName" }}{{ include "kanon.account" (list . "cleanup") }}{{ end }}
{{- define "kyverno.reports-controller.name" }}{{ include "kanon.name" (list . "reports") }}{{ end }}
{{- define "kyverno.reports-controller.roleName" }}{{ include "kanon.roleName" (list . "reports") }}{{ end }}
{{- define "kyverno.reports-controller.serviceAccountName" }}{{ include "kanon.account" (list . "reports") }}{{ end }}

{{/* Each takes (root, component). */}}
{{- define "kanon.selector" -}}
app.kubernetes.io/component: {{ last . }}
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/part-of: {{ ternary "kanon-shadow" (include "kyverno.fullname" (first .)) (eq (last .) "shadow") | quote }}
{{- end }}

{{- define "kanon.labels" -}}
{{- $root := first . }}
{{- $labels := include "kanon.selector" . | fromYaml }}
{{- $_ := set $labels "app.kubernetes.io/managed-by" $root.Release.Service }}
{{- $_ := set $labels "app.kubernetes.io/version" $root.Chart.AppVersion }}
{{- $_ := set $labels "helm.sh/chart" (print $root.Chart.Name "-" $root.Chart.Version | replace "+" "_") }}
{{- if hasSuffix "-controller" (last .) }}
{{- $_ := set $labels "app.kubernetes.io/name" (print (include "kyverno.name" $root) "-" (last .)) }}
{{- end }}
{{- merge $labels $root.Values.customLabels | toYaml }}
{{- end }}

{{/* Deleting a CRD deletes its objects, so an uninstall keeps them all. Takes (root, CRD, values). */}}
{{- define "kanon.crd" -}}
{{- $root := index . 0 }}{{ $crd := index . 1 }}{{ $values := index . 2 }}
{{- $labels := dict "app.kubernetes.io/component" "crds" "app.kubernetes.io/instance" $root.Release.Name }}
{{- $_ := set $crd.metadata "labels" (merge $labels (default dict $values.customLabels)) }}
{{- $_ := set $crd.metadata "annotations" (merge (dict "helm.sh/resource-policy" "keep") (default dict $values.annotations)) }}
{{- toJson $crd }}
{{- end }}
