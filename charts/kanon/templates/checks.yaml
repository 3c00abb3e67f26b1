{{- if eq (include "kyverno.namespace" .) "kube-system" }}
{{- fail "kanon exempts and trusts its own namespace, so it cannot be installed in kube-system" }}
{{- end }}
{{- if and (default dict .Values.reportsServer).enabled (not (include "kanon.isShadow" .)) }}
{{- fail "reportsServer.enabled: this chart does not include reports-server, and an upgrade would delete it. docs/migrating.md has the way across" }}
{{- end }}
{{- if not .Values.apiCallToken.audience }}
{{- fail "apiCallToken.audience is empty: the services that policies call would get a token that the API server accepts" }}
{{- end }}
