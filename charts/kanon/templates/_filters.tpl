{{/* Keeps policies from blocking the release's own objects. */}}
{{- define "kanon.ownObjectFilters" -}}
{{- $namespace := include "kyverno.namespace" . }}
{{- range $c := (include "kanon.controllers" . | fromJson).all }}
[ClusterRole,*,{{ $c.roleName }}] [ClusterRole,*,{{ $c.roleName }}:core] [ClusterRole,*,{{ $c.roleName }}:additional]
[ClusterRoleBinding,*,{{ $c.roleName }}] [Role,{{ $namespace }},{{ $c.roleName }}] [RoleBinding,{{ $namespace }},{{ $c.roleName }}]
{{- $names := dict "ServiceAccount" $c.account "Pod" (print $c.name "-*") "Service" $c.serviceName "Secret" (printf "%s.%s.svc.*" $c.serviceName $namespace) }}
{{- range list "Deployment" "NetworkPolicy" "PodDisruptionBudget" "ServiceMonitor" }}{{ $_ := set $names . $c.name }}{{ end }}
[Service,{{ $namespace }},{{ $c.serviceName }}-metrics]
{{- range $kind, $name := $names }}
[{{ $kind }},{{ $namespace }},{{ $name }}] [{{ $kind }}/?*,{{ $namespace }},{{ $name }}]
{{- end }}
{{- end }}
{{- $hook := print (include "kyverno.fullname" .) "-hook-pre-delete" }}
[Job,{{ $namespace }},{{ $hook }}] [Job/?*,{{ $namespace }},{{ $hook }}]
[ConfigMap,{{ $namespace }},{{ include "kyverno.config.configMapName" . }}] [ConfigMap,{{ $namespace }},{{ include "kyverno.config.metricsConfigMapName" . }}]
{{- end }}

{{- define "kanon.resourceFilters" -}}
{{- $config := .Values.config }}
{{- $one := "\\[[^\\]]*\\]" }}
{{- $given := tpl (join " " $config.resourceFilters) . }}
{{- if $config.excludeKyvernoNamespace }}{{ $given = printf "[*/*,%s,*] %s" (include "kyverno.namespace" .) $given }}{{ end }}
{{- $dropped := regexFindAll $one (tpl (join " " $config.resourceFiltersExclude) .) -1 }}
{{- range $filter := regexFindAll $one $given -1 }}
{{- $namespace := splitList "," $filter | rest | first }}
{{- if not (or (has $filter $dropped) (has $namespace $config.resourceFiltersExcludeNamespaces)) }}{{ $filter }} {{ end }}
{{- end }}
{{- range $config.resourceFiltersIncludeNamespaces }}[*/*,{{ . }},*] {{ end }}
{{- tpl (join " " $config.resourceFiltersInclude) . }}
{{- end }}
