{{- $keys := dict "kyverno.io" "kyverno" "policies.kyverno.io" "policies" "reports.kyverno.io" "reports" "wgpolicyk8s.io" "wgpolicyk8s" }}
{{- with and (not (include "kanon.isShadow" .)) .Subcharts.crds }}
{{- $files := .Files }}{{ $values := $.Values.crds }}
{{- range $path, $_ := $files.Glob "files/*.json" }}
{{- $crd := $files.Get $path | fromJson }}
{{- $group := get $keys $crd.spec.group }}
{{- $servedElsewhere := and $values.reportsServer.enabled (has $group (list "reports" "wgpolicyk8s")) }}
{{- if and (dig $group $crd.spec.names.plural true $values.groups) (not $servedElsewhere) }}
---
{{ include "kanon.crd" (list $ $crd $values) }}
{{- end }}
{{- end }}
{{- end }}
