{{- if not (include "kanon.isShadow" .) }}
{{- range $c := (include "kanon.controllers" . | fromJson).all }}
{{- $budget := $c.podDisruptionBudget }}
{{- $fewest := ternary $c.autoscaling.minReplicas (default 1 $c.replicas) $c.autoscaling.enabled }}
{{- if and $c.hosts (or $budget.enabled (gt (int $fewest) 1)) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "kanon.metadata" (list $ $c $c.name dict dict) }}
spec:
  selector:
    matchLabels: {{ toJson $c.selector }}
  {{- if not $budget.maxUnavailable }}
  minAvailable: {{ default 1 $budget.minAvailable | toJson }}
  {{- end }}
  {{- include "kanon.setFields" (pick $budget "maxUnavailable" "unhealthyPodEvictionPolicy") | indent 2 }}
{{- end }}
{{- if $c.ownsPriorityClass }}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: {{ $c.name }}, labels: {{ toJson $c.ownLabels }}}
description: Writes wait for these Pods.
value: 1000000000
{{- end }}
{{- if and $c.hosts $c.autoscaling.enabled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
{{ include "kanon.metadata" (list $ $c $c.name dict dict) }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ $c.name }}}
  {{- include "kanon.setFields" (pick $c.autoscaling "minReplicas" "maxReplicas" "behavior") | indent 2 }}
  metrics:
    {{- range $resource, $percent := dict "cpu" $c.autoscaling.targetCPUUtilizationPercentage "memory" $c.autoscaling.targetMemoryUtilizationPercentage }}
    {{- if $percent }}
    - type: Resource
      resource: {name: {{ $resource }}, target: {type: Utilization, averageUtilization: {{ $percent }}}}
    {{- end }}
    {{- end }}
{{- end }}
{{- if and $c.hosts $c.apiPriorityAndFairness }}
{{- $version := "v1" }}
{{- if semverCompare "<1.29.0-0" $.Capabilities.KubeVersion.Version }}{{ $version = "v1beta3" }}{{ end }}
{{- if semverCompare "<1.26.0-0" $.Capabilities.KubeVersion.Version }}
{{- $version = "v1beta2" }}
{{- with $c.priorityLevelConfigurationSpec.limited }}
{{- if .nominalConcurrencyShares }}{{ $_ := set . "assuredConcurrencyShares" .nominalConcurrencyShares }}{{ end }}
{{- $_ := unset . "nominalConcurrencyShares" }}
{{- end }}
{{- end }}
---
apiVersion: flowcontrol.apiserver.k8s.io/{{ $version }}
kind: PriorityLevelConfiguration
metadata: {name: {{ $c.name }}, labels: {{ toJson $c.ownLabels }}}
spec: {{ toJson $c.priorityLevelConfigurationSpec }}
---
apiVersion: flowcontrol.apiserver.k8s.io/{{ $version }}
kind: FlowSchema
metadata: {name: {{ $c.name }}, labels: {{ toJson $c.ownLabels }}}
spec:
  priorityLevelConfiguration: {name: {{ $c.name }}}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {name: {{ $c.account }}, namespace: {{ include "kyverno.namespace" $ | quote }}}
      resourceRules:
        - {apiGroups: ["*"], resources: ["*"], verbs: ["*"], namespaces: ["*"], clusterScope: true}
{{- end }}
{{- end }}
{{- end }}
