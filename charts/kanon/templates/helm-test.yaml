{{- $c := first (include "kanon.controllers" . | fromJson).all }}
{{- if not $c.isShadow }}
{{- $name := print (include "kyverno.fullname" .) "-test" }}
{{- $owner := dict "ownLabels" (include "kanon.labels" (list . "test") | fromYaml) }}
{{- $hook := dict "helm.sh/hook" "test" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $_ := set $c "account" $name }}
{{- $_ := set $c "antiAffinity" (dict "enabled" false) }}
{{- $_ := unset $c "priorityClassName" }}
# Sends policies as dry runs, to see that the API server reaches the admission controller.
apiVersion: v1
kind: ServiceAccount
{{ include "kanon.metadata" (list $ $owner $name dict $hook) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "kanon.metadata" (list $ $owner $name dict $hook) }}
rules:
  - {apiGroups: [kyverno.io], resources: [policies], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "kanon.metadata" (list $ $owner $name dict $hook) }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ quote $name }}}
subjects: [{kind: ServiceAccount, name: {{ quote $name }}, namespace: {{ include "kyverno.namespace" . | quote }}}]
---
apiVersion: v1
kind: Pod
{{ include "kanon.metadata" (list $ $owner $name dict (merge (dict "helm.sh/hook-weight" "1") $hook)) }}
spec:
  restartPolicy: Never
  {{- include "kanon.pod" (list $ $c) | indent 2 }}
  containers:
    - name: test
      {{- include "kanon.container" (list $ $c) | indent 6 }}
      args: [serve, --testWebhooks]
      env:
        - {name: KYVERNO_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
      {{- with include "kanon.tokenMount" $c }}
      volumeMounts: {{ indent 8 . }}
  volumes: {{ include "kanon.tokenVolume" $c | indent 4 }}
      {{- end }}
{{- end }}
