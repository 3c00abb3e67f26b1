{{/*
The enabled controllers, as JSON under `all`: each role's values over `controllerDefaults`, with its names.
`hosts` lists the roles that its Deployment runs, and is empty if another runs them.
*/}}
{{- define "kanon.controllers" -}}
{{- $all := list }}
{{- range $role := list "admission" "background" "cleanup" "reports" }}
{{- $own := deepCopy (get $.Values (print $role "Controller")) }}
{{- $c := deepCopy $.Values.controllerDefaults }}
{{- range $layer := list $own (default dict $own.container) (dict "server" $own.webhookServer) }}
{{- include "kanon.overlay" (list $c $layer) }}
{{- end }}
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
{{- $_ := set $c "hosts" (ternary (list $role) list (eq $host $role)) }}
{{- if or $c.enabled (eq $role "admission") }}
{{- $all = append $all $c }}
{{- if ne $host $role }}{{ $_ := set (first $all) "hosts" (append (first $all).hosts $role) }}{{ end }}
{{- end }}
{{- end }}
{{- dict "all" $all | toJson }}
{{- end }}

{{/* Lays the second map over the first. Unlike `mergeOverwrite`, `false` wins and null does not. */}}
{{- define "kanon.overlay" -}}
{{- $base := first . }}
{{- range $key, $value := last . }}
{{- if and (kindIs "map" $value) (kindIs "map" (get $base $key)) }}
{{- include "kanon.overlay" (list (get $base $key) $value) }}
{{- else if not (kindIs "invalid" $value) }}
{{- $_ := set $base $key $value }}
{{- end }}
{{- end }}
{{- end }}

{{/* The flags of one Deployment, as a JSON list. Takes (root, controller, all controllers). */}}
{{- define "kanon.args" -}}
{{- $root := index . 0 }}{{ $c := index . 1 }}{{ $all := index . 2 }}
{{- $table := $root.Files.Get "files/roles.yaml" | fromYaml }}
{{- $namespace := include "kyverno.namespace" $root }}
{{- $flags := dict "roles" $c.hosts "disableMetrics" $c.metering.disabled "otelConfig" $c.metering.config "metricsPort" $c.metering.port }}
{{- $_ := set $flags "otelCollector" $c.metering.collector }}
{{- $_ := set $flags "transportCreds" $c.metering.creds }}
{{- $_ := set $flags "resyncPeriod" (default $root.Values.global.resyncPeriod $c.resyncPeriod) }}
{{- $_ := set $flags "imagePullSecrets" (concat (keys $root.Values.imagePullSecrets | sortAlpha) $root.Values.existingImagePullSecrets) }}
{{- if $c.metering.secure }}
{{- $stem := printf "%s.%s.metering.kyverno-tls" $c.name $namespace }}
{{- $flags = merge $flags (dict "metricsCASecretName" (print $stem "-ca") "metricsTLSSecretName" (print $stem "-pair") "metricsKeyAlgorithm" $c.metering.tlsKeyAlgorithm) }}
{{- end }}
{{- if $c.tracing.enabled }}
{{- $flags = merge $flags (dict "enableTracing" true "tracingAddress" $c.tracing.address "tracingPort" $c.tracing.port "tracingCreds" $c.tracing.creds) }}
{{- end }}
{{- if $c.serves }}
{{- $stem := printf "%s.%s.svc.kyverno-tls" $c.serviceName $namespace }}
{{- $flags = merge $flags (dict "caSecretName" (print $stem "-ca") "tlsSecretName" (print $stem "-pair") "tlsKeyAlgorithm" $c.tlsKeyAlgorithm "servicePort" $c.service.port) }}
{{- $_ := set $flags (ternary "webhookServerPort" "cleanupServerPort" (eq $c.role "admission")) $c.server.port }}
{{- $_ := set $flags "disableCertManagerController" $c.certManager.enabled }}
{{- end }}
{{- if has "reports" $c.hosts }}{{ $_ := set $flags "openreportsEnabled" $root.Values.openreports.enabled }}{{ end }}
{{- /* In reverse, so that in a single Deployment the admission controller's settings win. */}}
{{- $extra := dict }}
{{- range $other := reverse $all }}
{{- if and (eq $c.role "admission") (has $other.role (list "background" "reports")) }}
{{- $_ := set $flags (print $other.role "ServiceAccountName") (printf "system:serviceaccount:%s:%s" $namespace $other.account) }}
{{- end }}
{{- if has $other.role $c.hosts }}
{{- $features := deepCopy $root.Values.features }}
{{- include "kanon.overlay" (list $features $other.featuresOverride) }}
{{- $reporting := $features.reporting }}
{{- $_ := set $features "reporting" (dict "enabledTypes" (include "kanon.switchedOn" (omit $reporting "allowedResults") | default "none") "allowedResults" (include "kanon.switchedOn" $reporting.allowedResults)) }}
{{- range $feature := (get $table.roles $other.role).features }}
{{- range $key, $flag := get $table.flags $feature }}{{ $_ := set $flags $flag (dig $feature $key "" $features) }}{{ end }}
{{- end }}
{{- include "kanon.overlay" (list $extra $other.extraArgs) }}
{{- end }}
{{- end }}
{{- $args := list "serve" }}
{{- range $flag, $value := $flags }}
{{- if not (hasKey $extra $flag) }}{{ $_ := set $extra $flag $value }}{{ end }}
{{- end }}
{{- range $flag, $value := $extra }}
{{- $text := ternary (join "," $value) (toJson $value) (or (kindIs "slice" $value) (kindIs "string" $value) (kindIs "invalid" $value)) }}
{{- if $text }}{{ $args = append $args (printf "--%s=%s" $flag $text) }}{{ end }}
{{- end }}
{{- toJson $args }}
{{- end }}

{{/* The keys of a map whose values are true, joined by commas. */}}
{{- define "kanon.switchedOn" -}}
{{- $on := list }}
{{- range $key, $value := . }}{{ if $value }}{{ $on = append $on $key }}{{ end }}{{ end }}
{{- join "," $on }}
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
  labels: {{ merge dict (index . 1).ownLabels (index . 3) | toJson }}
  {{- include "kanon.setFields" (dict "annotations" (index . 4)) | indent 2 }}
{{- end }}

{{/* Where a controller's Pods may run, and how they pull the image. Takes (root, controller). */}}
{{- define "kanon.placement" -}}
{{- $fields := dict "securityContext" (last .).podSecurityContext }}
{{- range $key := list "imagePullSecrets" "nodeSelector" "priorityClassName" "tolerations" }}
{{- $_ := set $fields $key (default (get (first $).Values.global $key) (get (last $) $key)) }}
{{- end }}
{{- include "kanon.setFields" $fields }}
{{- end }}
