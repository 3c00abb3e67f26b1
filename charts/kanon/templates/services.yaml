{{- range $c := (include "kanon.controllers" . | fromJson).all }}
{{- $services := list }}
{{- if and $c.hosts $c.serves }}
{{- $services = append $services (list $c.serviceName $c.service (dict "name" "https" "targetPort" "https" "appProtocol" "https")) }}
{{- end }}
{{- if and $c.hosts $c.metricsService.create }}
{{- $services = append $services (list (print $c.serviceName "-metrics") $c.metricsService (dict "name" "metrics-port" "targetPort" $c.metering.port)) }}
{{- end }}
{{- range $services }}
{{- $service := index . 1 }}
{{- $port := merge (dict "port" $service.port "protocol" "TCP") (last .) }}
{{- if and (eq $service.type "NodePort") $service.nodePort }}{{ $_ := set $port "nodePort" $service.nodePort }}{{ end }}
---
apiVersion: v1
kind: Service
{{ include "kanon.metadata" (list $ $c (first .) dict $service.annotations) }}
spec:
  selector: {{ toJson $c.selector }}
  ports: [{{ toJson $port }}]
  {{- include "kanon.setFields" (pick $service "type" "trafficDistribution") | indent 2 }}
{{- end }}
{{- if and $c.hosts $c.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "kanon.metadata" (list $ $c $c.name dict dict) }}
spec:
  podSelector:
    matchLabels: {{ toJson $c.selector }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{protocol: TCP, port: {{ $c.metering.port }}}]
      {{- include "kanon.setFields" (dict "from" (default $c.networkPolicy.ingressFrom $c.networkPolicy.metricsIngressFrom)) | indent 6 }}
    {{- if $c.serves }}
    - ports: [{protocol: TCP, port: {{ $c.server.port }}}]
      {{- include "kanon.setFields" (dict "from" $c.networkPolicy.ingressFrom) | indent 6 }}
    {{- end }}
{{- end }}
{{- end }}
