{{- if not (include "kanon.isShadow" .) }}
{{- $table := .Files.Get "files/roles.yaml" | fromYaml }}
{{- $namespace := include "kyverno.namespace" . }}
{{- $read := list "get" "list" "watch" }}
{{- range $c := (include "kanon.controllers" . | fromJson).all }}
{{- if $c.rbac.create }}
{{- $rights := get $table.roles $c.role }}
{{- $subjects := list (dict "kind" "ServiceAccount" "name" $c.account "namespace" $namespace) }}
{{- $core := concat $rights.cluster $c.rbac.coreClusterRole.extraResources }}
{{- $home := $rights.namespace }}
{{- if ne $c.role "admission" }}
{{- $leases := dict "apiGroups" (list "coordination.k8s.io") "resources" (list "leases") }}
{{- $home = append $home (merge (dict "verbs" (list "create")) $leases) }}
{{- $home = append $home (merge (dict "verbs" (list "delete" "get" "patch" "update") "resourceNames" (list (printf "kyverno-%s-controller" $c.role))) $leases) }}
{{- end }}
{{- if eq $c.role "cleanup" }}
{{- $core = append $core (dict "apiGroups" (list "rbac.authorization.k8s.io") "resources" (list "clusterroles") "resourceNames" (list $c.roleName) "verbs" (list "get")) }}
{{- $secrets := list }}
{{- range list "svc.kyverno-tls-ca" "svc.kyverno-tls-pair" "metering.kyverno-tls-ca" "metering.kyverno-tls-pair" }}
{{- $secrets = append $secrets (printf "%s.%s.%s" $c.name $namespace .) }}
{{- end }}
{{- $home = append $home (dict "apiGroups" (list "") "resources" (list "secrets") "resourceNames" $secrets "verbs" (concat $read (list "delete" "update"))) }}
{{- else if and (ne $c.role "admission") $c.metering.secure }}
{{- $home = append $home (dict "apiGroups" (list "") "resources" (list "secrets") "verbs" (list "create" "delete" "update")) }}
{{- end }}
{{- if eq $c.role "reports" }}
{{- range $type := list "validating" "mutating" }}
{{- $feature := print $type "AdmissionPolicyReports" }}
{{- if dig $feature "enabled" (get $.Values.features $feature).enabled $c.featuresOverride }}
{{- $core = append $core (dict "apiGroups" (list "admissionregistration.k8s.io") "resources" (list (print $type "admissionpolicies") (print $type "admissionpolicybindings")) "verbs" $read) }}
{{- end }}
{{- end }}
{{- end }}
{{- if $c.hosts }}
---
apiVersion: v1
kind: ServiceAccount
{{ include "kanon.metadata" (list $ $c $c.account dict $c.rbac.serviceAccount.annotations) }}
automountServiceAccountToken: false
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: {{ quote $c.roleName }}, labels: {{ toJson $c.ownLabels }}}
aggregationRule:
  clusterRoleSelectors:
    - matchLabels: {rbac.kyverno.io/aggregate-to-{{ $c.role }}-controller: "true"}
    - matchLabels: {{ toJson $c.selector }}
{{- range $suffix, $rules := dict "core" $core "additional" $c.rbac.clusterRole.extraResources }}
{{- if $rules }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "{{ $c.roleName }}:{{ $suffix }}", labels: {{ toJson $c.ownLabels }}}
rules: {{ toYaml $rules | nindent 2 }}
{{- end }}
{{- end }}
{{- $bindings := dict $c.roleName $c.roleName }}
{{- if and $c.rbac.createViewRoleBinding (ne $c.role "cleanup") }}{{ $_ := set $bindings (print $c.roleName ":view") $c.rbac.viewRoleName }}{{ end }}
{{- range $name, $clusterRole := $bindings }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: {{ quote $name }}, labels: {{ toJson $c.ownLabels }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $clusterRole }}}
subjects: {{ toJson $subjects }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "kanon.metadata" (list $ $c $c.roleName dict dict) }}
rules: {{ toYaml $home | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "kanon.metadata" (list $ $c $c.roleName dict dict) }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ quote $c.roleName }}}
subjects: {{ toJson $subjects }}
{{- end }}
{{- end }}
{{- end }}
