{{- if not (include "kanon.isShadow" .) }}
{{- if .Values.openreports.installCrds }}
{{- range $path, $_ := .Files.Glob "files/*.openreports.io.json" }}
---
{{ include "kanon.crd" (list $ ($.Files.Get $path | fromJson) $.Values.crds) }}
{{- end }}
{{- end }}
{{- end }}
