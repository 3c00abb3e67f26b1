{{- if include "kanon.isShadow" . }}
{{- if or (not (contains "shadow" .Release.Name)) (eq .Release.Name .Values.shadow.release) }}
{{- fail "shadow.enabled: install the shadow as a release of its own, with `shadow` in its name. As an upgrade of Kyverno's release it would delete Kyverno and every policy" }}
{{- end }}
{{- $c := first (include "kanon.controllers" . | fromJson).all }}
{{- $namespace := include "kyverno.namespace" . }}
{{- $read := list "get" "list" "watch" }}
{{- $cluster := (.Files.Get "files/roles.yaml" | fromYaml).shadow }}
{{- /* Its lookups may read what the admission controller's may. */}}
{{- range $rule := concat $c.rbac.coreClusterRole.extraResources $c.rbac.clusterRole.extraResources }}
{{- $verbs := list }}
{{- range $read }}{{ if or (has . $rule.verbs) (has "*" $rule.verbs) }}{{ $verbs = append $verbs . }}{{ end }}{{ end }}
{{- if $verbs }}{{ $cluster = append $cluster (set (deepCopy $rule) "verbs" $verbs) }}{{ end }}
{{- end }}
{{- /* A right to create cannot be confined to a name, so Helm makes these empty and the shadow fills them in. */}}
{{- range $type := list "Mutating" "Validating" }}
{{- $name := printf "kyverno-kanon-shadow-%s-webhook-cfg" (lower $type) }}
{{- $cluster = append $cluster (dict "apiGroups" (list "admissionregistration.k8s.io") "resources" (list (print (lower $type) "webhookconfigurations")) "resourceNames" (list $name) "verbs" (list "update")) }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: {{ $type }}WebhookConfiguration
metadata: {name: {{ $name }}, labels: {{ merge (dict "kanon/shadow" "kyverno") $c.ownLabels | toJson }}}
{{- end }}
{{- $secrets := list }}
{{- range list "ca" "pair" }}
{{- $secrets = append $secrets (printf "%s.%s.svc.kyverno-tls-%s" $c.serviceName $namespace .) }}
---
apiVersion: v1
kind: Secret
{{ include "kanon.metadata" (list $ $c (last $secrets) (dict "cert.kyverno.io/managed-by" "kyverno") dict) }}
{{- end }}
---
apiVersion: coordination.k8s.io/v1
kind: Lease
{{ include "kanon.metadata" (list $ $c $c.name dict dict) }}
---
apiVersion: v1
kind: ServiceAccount
{{ include "kanon.metadata" (list $ $c $c.account dict $c.rbac.serviceAccount.annotations) }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: {{ $c.roleName }}, labels: {{ toJson $c.ownLabels }}}
rules: {{ toYaml $cluster | nindent 2 }}
{{- $subjects := list (dict "kind" "ServiceAccount" "name" $c.account "namespace" $namespace) }}
{{- range $name, $clusterRole := dict $c.roleName $c.roleName (print $c.roleName ":view") (and $c.rbac.createViewRoleBinding $c.rbac.viewRoleName) }}
{{- if $clusterRole }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: {{ quote $name }}, labels: {{ toJson $c.ownLabels }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $clusterRole }}}
subjects: {{ toJson $subjects }}
{{- end }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "kanon.metadata" (list $ $c $c.roleName dict dict) }}
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: {{ toJson $secrets }}, verbs: [get, list, update, watch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ $c.name }}], verbs: [get, update]}
  {{- with concat (keys .Values.imagePullSecrets | sortAlpha) .Values.existingImagePullSecrets }}
  - {apiGroups: [""], resources: [secrets], resourceNames: {{ toJson . }}, verbs: [get]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "kanon.metadata" (list $ $c $c.roleName dict dict) }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $c.roleName }}}
subjects: {{ toJson $subjects }}
{{- end }}
