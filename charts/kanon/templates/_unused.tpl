{{/* The keys that were given and that no template reads, one a line: Kyverno's own, and misspelt ones. */}}
{{- define "kanon.unusedValues" -}}
{{- $values := .Values }}
{{- $top := omit $values "image" "shadow" "singleDeployment" "priorityClass" "nameOverride" "fullnameOverride" "namespaceOverride" "customLabels" "global" "imagePullSecrets" "existingImagePullSecrets" "apiCallToken" "crds" "openreports" "decisions" "rbac" "webhooksCleanup" "config" "metricsConfig" "prometheusRule" "grafana" "features" "controllerDefaults" "admissionController" "backgroundController" "cleanupController" "reportsController" }}
{{- $unused := dict "" $top "crds." (pick $values.crds "migration") "global." (pick $values.global "crdWatcher" "resyncPeriod" "templating") }}
{{- $_ := set $unused "decisions." (omit $values.decisions "log" "clusterName" "database" "file" "keep" "mask" "maxAge" "maxSize") }}
{{- $_ := set $unused "webhooksCleanup." (pick $values.webhooksCleanup "image") }}
{{- $features := (.Files.Get "files/roles.yaml" | fromYaml).flags }}
{{- include "kanon.keysBeyond" (list $unused "features." $values.features $features) }}
{{- range $role := list "admission" "background" "cleanup" "reports" }}
{{- $name := print $role "Controller" }}
{{- $own := get $values $name }}
{{- $read := merge (dict "container" 1 "replicas" 1 "resources" 1 "webhookServer" 1) $values.controllerDefaults }}
{{- if and $values.singleDeployment (ne $role "admission") }}
{{- $read = pick $read "enabled" "extraArgs" "featuresOverride" "rbac" "resources" }}
{{- $_ := set $unused (print $name ".rbac.") (pick (default dict $own.rbac) "serviceAccount") }}
{{- end }}
{{- include "kanon.keysBeyond" (list $unused (print $name ".") $own $read) }}
{{- include "kanon.keysBeyond" (list $unused (print $name ".container.") $own.container $read) }}
{{- include "kanon.keysBeyond" (list $unused (print $name ".featuresOverride.") $own.featuresOverride $features) }}
{{- end }}
{{- range $prefix, $keys := $unused }}
{{- range $key, $value := $keys }}
{{- if $value }}
  {{ $prefix }}{{ $key }}{{ if and (eq $key "image") $value.pullPolicy }}, except pullPolicy{{ end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{/* Takes (result, prefix, given, known), and notes under the prefix what is given and not known. */}}
{{- define "kanon.keysBeyond" -}}
{{- $beyond := dict }}
{{- range $key, $value := index . 2 }}
{{- if not (hasKey (last $) $key) }}{{ $_ := set $beyond $key $value }}{{ end }}
{{- end }}
{{- $_ := set (first .) (index . 1) $beyond }}
{{- end }}
