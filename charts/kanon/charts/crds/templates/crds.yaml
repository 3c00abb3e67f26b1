{{- $keys := dict "kyverno.io" "kyverno" "policies.kyverno.io" "policies" "reports.kyverno.io" "reports" "wgpolicyk8s.io" "wgpolicyk8s" }}
{{- range $path, $_ := .Files.Glob "files/*.json" }}
{{- $crd := $.Files.Get $path | fromJson }}
{{- $group := get $keys $crd.spec.group }}
{{- $servedElsewhere := and $.Values.reportsServer.enabled (has $group (list "reports" "wgpolicyk8s")) }}
{{- if and (dig $group $crd.spec.names.plural true $.Values.groups) (not $servedElsewhere) }}
---
{{ include "kanon.crd" (list $ $crd $.Values) }}
{{- end }}
{{- end }}
