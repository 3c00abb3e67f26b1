{{- if not (include "kanon.isShadow" .) }}
{{- $owner := dict "ownLabels" (include "kanon.labels" (list . "config") | fromYaml) }}
{{- with .Values.config }}
{{- if .create }}
{{- $webhooks := deepCopy (default dict .webhooks) }}
{{- /* Charts before Kyverno 1.13 took a list of one. */}}
{{- if kindIs "slice" $webhooks }}{{ $webhooks = first $webhooks }}{{ end }}
{{- if .excludeKyvernoNamespace }}
{{- $selector := default dict $webhooks.namespaceSelector }}
{{- $own := dict "key" "kubernetes.io/metadata.name" "operator" "NotIn" "values" (list (include "kyverno.namespace" $)) }}
{{- $_ := set $webhooks "namespaceSelector" (set $selector "matchExpressions" (append (default list $selector.matchExpressions) $own)) }}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
{{ include "kanon.metadata" (list $ $owner (include "kyverno.config.configMapName" $) dict (merge (ternary (dict "helm.sh/resource-policy" "keep") dict .preserve) .annotations)) }}
data:
  enableDefaultRegistryMutation: {{ quote .enableDefaultRegistryMutation }}
  generateSuccessEvents: {{ quote .generateSuccessEvents }}
  resourceFilters: {{ include "kanon.resourceFilters" $ | trim | quote }}
  {{- range $key, $value := pick . "defaultRegistry" "successEventActions" "excludeGroups" "excludeUsernames" "excludeRoles" "excludeClusterRoles" "maxContextSize" "updateRequestThreshold" }}
  {{- if $value }}
  {{ $key }}: {{ include "kanon.flagValue" $value | quote }}
  {{- end }}
  {{- end }}
  webhooks: {{ toJson $webhooks | quote }}
  {{- range $key, $value := pick . "webhookAnnotations" "webhookLabels" "matchConditions" }}
  {{- if $value }}
  {{ $key }}: {{ toJson $value | quote }}
  {{- end }}
  {{- end }}
{{- end }}
{{- end }}
{{- with .Values.metricsConfig }}
{{- if .create }}
---
apiVersion: v1
kind: ConfigMap
{{ include "kanon.metadata" (list $ $owner (include "kyverno.config.metricsConfigMapName" $) dict .annotations) }}
data:
  namespaces: {{ toJson .namespaces | quote }}
  metricsExposure: {{ default dict .metricsExposure | toJson | quote }}
  {{- include "kanon.setFields" (dict "metricsRefreshInterval" .metricsRefreshInterval "bucketBoundaries" (join ", " .bucketBoundaries)) | indent 2 }}
{{- end }}
{{- end }}
{{- range $name, $login := .Values.imagePullSecrets }}
---
apiVersion: v1
kind: Secret
{{ include "kanon.metadata" (list $ $owner $name dict dict) }}
type: kubernetes.io/dockerconfigjson
data:
  .dockerconfigjson: {{ dict "auths" (dict $login.registry (dict "auth" (print $login.username ":" $login.password | b64enc))) | toJson | b64enc }}
{{- end }}
{{- end }}
