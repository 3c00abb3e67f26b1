{{/*
The enabled controllers, as JSON under `all`: each role's values over `controllerDefaults`, with its names.
`hosts` lists the roles that its Deployment runs, and is empty if another runs them.
*/}}
{{- define "kanon.controllers" -}}
{{- if not .Values.controllerDefaults }}
{{- fail "--reuse-values hides this chart's defaults: pass your values file, or --reset-then-reuse-values" }}
{{- end }}
{{- $all := list }}
{{- range $role := list "admission" "background" "cleanup" "reports" }}
{{- $own := deepCopy (get $.Values (print $role "Controller")) }}
{{- $c := deepCopy $.Values.controllerDefaults }}
{{- range $layer := list $own (default dict $own.container) (dict "server" (default dict $own.webhookServer)) }}
{{- include "kanon.overlay" (list $c $layer) }}
{{- end }}
{{- include "kanon.expand" (list $ $c) }}
{{- $host := ternary "admission" $role $.Values.singleDeployment }}
{{- $name := include "kanon.name" (list $ $role) }}
{{- $_ := set $c "role" $role }}
{{- $_ := set $c "name" $name }}
{{- $_ := set $c "roleName" (include "kanon.roleName" (list $ $role)) }}
{{- $_ := set $c "account" (include "kanon.account" (list $ $host)) }}
{{- $_ := set $c "serves" (has $role (list "admission" "cleanup")) }}
{{- $_ := set $c "serviceName" (ternary (include "kyverno.admission-controller.serviceName" $) $name (eq $role "admission")) }}
{{- $_ := set $c "selector" (include "kanon.selector" (list $ (print $role "-controller")) | fromYaml) }}
{{- $_ := set $c "ownLabels" (include "kanon.labels" (list $ (print $role "-controller")) | fromYaml) }}
{{- /* A Pod that is evicted for want of room takes every matched write with it. */}}
{{- if and (eq $role "admission") (not $c.priorityClassName) (not $.Values.global.priorityClassName) $.Values.priorityClass.create }}
{{- $_ := merge $c (dict "priorityClassName" $name "ownsPriorityClass" true) }}
{{- end }}
{{- /* Set here, since a values file for Kyverno has `replicas: ~`. */}}
{{- if and (eq $role "admission") (kindIs "invalid" $c.replicas) }}{{ $_ := set $c "replicas" 2 }}{{ end }}
{{- $_ := set $c "hosts" (ternary (list $role) list (eq $host $role)) }}
{{- if or $c.enabled (eq $role "admission") }}
{{- $all = append $all $c }}
{{- if ne $host $role }}{{ $_ := set (first $all) "hosts" (append (first $all).hosts $role) }}{{ end }}
{{- end }}
{{- end }}
{{- if include "kanon.isShadow" $ }}
{{- range $all }}{{ $_ := set . "hosts" list }}{{ end }}
{{- include "kanon.makeShadow" (list $ (first $all)) }}
{{- end }}
{{- dict "all" $all | toJson }}
{{- end }}

{{/* Gives the admission controller other names, and nothing that it could take from Kyverno's. Takes (root, controller). */}}
{{- define "kanon.makeShadow" -}}
{{- $root := first . }}{{ $c := last . }}
{{- range list "name" "roleName" "account" "serviceName" }}{{ $_ := set $c . "kanon-shadow" }}{{ end }}
{{- $_ := set $c "hosts" (list "admission") }}
{{- $_ := set $c "selector" (include "kanon.selector" (list $root "shadow") | fromYaml) }}
{{- $_ := set $c "ownLabels" (include "kanon.labels" (list $root "shadow") | fromYaml) }}
{{- $_ := set $c "service" (dict "port" 443 "type" "ClusterIP") }}
{{- $_ := set $c "replicas" 1 }}
{{- $off := dict "enabled" false }}
{{- include "kanon.overlay" (list $c (dict "isShadow" true "autoscaling" $off "certManager" $off "metricsService" (dict "create" false) "metering" (dict "secure" false))) }}
{{- if $c.hostNetwork }}
{{- range list $c.server $c.metering }}{{ $_ := set . "port" (add1 .port) }}{{ end }}
{{- end }}
{{- end }}

{{/* Lays the second map over the first. Unlike `mergeOverwrite`, `false` wins and null removes. */}}
{{- define "kanon.overlay" -}}
{{- $base := first . }}
{{- range $key, $value := last . }}
{{- $old := get $base $key }}
{{- if and (kindIs "map" $value) (kindIs "map" $old) }}
{{- include "kanon.overlay" (list $old $value) }}
{{- else if not (kindIs "invalid" $value) }}
{{- $_ := set $base $key $value }}
{{- else if kindIs "slice" $old }}
{{- $_ := set $base $key list }}
{{- else }}
{{- $_ := unset $base $key }}
{{- end }}
{{- end }}
{{- end }}

{{/* Evaluates the templates in those of a controller's values that may hold any. Takes (root, controller). */}}
{{- define "kanon.expand" -}}
{{- $c := last . }}
{{- $labels := pick $c "labels" "annotations" "podLabels" "podAnnotations" "service" "metricsService" }}
{{- $placement := pick $c "nodeSelector" "tolerations" "topologySpreadConstraints" "nodeAffinity" "podAffinity" "podAntiAffinity" }}
{{- $others := pick $c "autoscaling" "dnsConfig" "imagePullSecrets" "podSecurityContext" "priorityLevelConfigurationSpec" "resources" "startupProbe" "livenessProbe" "readinessProbe" }}
{{- range $key, $value := merge $labels $placement $others }}
{{- $text := dict "value" $value | toYaml }}
{{- if contains "{{" $text }}
{{- $expanded := tpl $text (first $) | fromYaml }}
{{- with $expanded.Error }}{{ fail (printf "the template in %s does not give YAML: %s" $key .) }}{{ end }}
{{- $_ := set $c $key $expanded.value }}
{{- end }}
{{- end }}
{{- end }}

{{/* The fields of a map that are set, as YAML. */}}
{{- define "kanon.setFields" -}}
{{- range $key, $value := . }}
{{- if $value }}
{{ $key }}: {{ toJson $value }}
{{- end }}
{{- end }}
{{- end }}

{{/* Takes (root, controller, name, more labels, annotations). */}}
{{- define "kanon.metadata" -}}
metadata:
  name: {{ index . 2 | quote }}
  namespace: {{ include "kyverno.namespace" (first .) | quote }}
  labels: {{ merge dict (index . 1).ownLabels (default dict (index . 3)) | toJson }}
  {{- include "kanon.setFields" (dict "annotations" (index . 4)) | indent 2 }}
{{- end }}
