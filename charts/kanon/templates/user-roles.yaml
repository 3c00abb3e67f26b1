{{- if not (include "kanon.isShadow" .) }}
{{- /* What holders of the built-in `admin` and `view` roles may do with policies and reports. */}}
{{- $cel := list "policyexceptions" }}
{{- range list "deleting" "generating" "imagevalidating" "mutating" "validating" }}
{{- $cel = concat $cel (list (print . "policies") (print "namespaced" . "policies")) }}
{{- end }}
{{- $reports := dict "wgpolicyk8s.io" (list "policyreports" "clusterpolicyreports") }}
{{- if .Values.openreports.enabled }}{{ $_ := set $reports "openreports.io" (list "reports" "clusterreports") }}{{ end }}
{{- $families := dict "policyreports" $reports }}
{{- $_ := set $families "policies" (dict "kyverno.io" (list "cleanuppolicies" "clustercleanuppolicies" "policies" "clusterpolicies") "policies.kyverno.io" (sortAlpha $cel)) }}
{{- $_ := set $families "reports" (dict "reports.kyverno.io" (list "ephemeralreports" "clusterephemeralreports")) }}
{{- $_ := set $families "updaterequests" (dict "kyverno.io" (list "updaterequests")) }}
{{- if (first (include "kanon.controllers" . | fromJson).all).rbac.create }}
{{- range $level, $verbs := dict "admin" (list "create" "delete" "get" "list" "patch" "update" "watch") "view" (list "get" "list" "watch") }}
{{- range $family, $groups := $families }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "kyverno.fullname" $ }}:rbac:{{ $level }}:{{ $family }}
  labels:
    {{- include "kanon.labels" (list $ "rbac") | nindent 4 }}
    {{- /* An UpdateRequest quotes objects that a viewer may not read, such as Secrets. */}}
    {{- if and (get $.Values.rbac.roles.aggregate $level) (ne (print $level ":" $family) "view:updaterequests") }}
    rbac.authorization.k8s.io/aggregate-to-{{ $level }}: "true"
    {{- end }}
rules:
  {{- range $group, $resources := $groups }}
  - {{ dict "apiGroups" (list $group) "resources" $resources "verbs" $verbs | toJson }}
  {{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
