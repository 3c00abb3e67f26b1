{{- $all := (include "kanon.controllers" . | fromJson).all }}
{{- $global := .Values.global }}
{{- range $c := $all }}
{{- if $c.hosts }}
{{- $ownTrust := or $c.caCertificates.data $c.caCertificates.volume }}
{{- $trust := ternary $c.caCertificates $global.caCertificates (not (empty $ownTrust)) }}
---
apiVersion: apps/v1
kind: Deployment
{{ include "kanon.metadata" (list $ $c $c.name $c.labels $c.annotations) }}
spec:
  {{- if not (or $c.autoscaling.enabled (kindIs "invalid" $c.replicas)) }}
  replicas: {{ $c.replicas }}
  {{- end }}
  {{- if $c.serves }}
  # The proxies hear of a new Pod first, and then at once that an old one has stopped.
  minReadySeconds: 3
  {{- end }}
  revisionHistoryLimit: {{ $c.revisionHistoryLimit }}
  strategy: {{ ternary (omit $c.updateStrategy "rollingUpdate") $c.updateStrategy (eq $c.updateStrategy.type "Recreate") | toJson }}
  selector:
    matchLabels: {{ toJson $c.selector }}
  template:
    metadata:
      {{- $serving := ternary (dict (include "kanon.secretPathsLabel" $) "true") dict $c.serves }}
      labels: {{ merge $serving $c.ownLabels (default dict $c.podLabels) | toJson }}
      {{- include "kanon.setFields" (dict "annotations" $c.podAnnotations) | indent 6 }}
    spec:
      {{- include "kanon.pod" (list $ $c) | indent 6 }}
      {{- include "kanon.setFields" (pick $c "hostNetwork" "dnsPolicy" "dnsConfig" "topologySpreadConstraints") | indent 6 }}
      {{- include "kanon.setFields" (dict "initContainers" $c.extraInitContainers) | indent 6 }}
      containers:
        - name: {{ ternary "kyverno" "controller" (eq $c.role "admission") }}
          {{- include "kanon.container" (list $ $c) | indent 10 }}
          args: {{ include "kanon.args" (list $ $c $all) | fromJsonArray | toYaml | nindent 12 }}
          env:
            - {name: KYVERNO_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: KYVERNO_POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: KYVERNO_DEPLOYMENT, value: {{ $c.name | quote }}}
            - {name: KYVERNO_SERVICEACCOUNT_NAME, value: {{ $c.account | quote }}}
            - {name: KYVERNO_ROLE_NAME, value: {{ $c.roleName | quote }}}
            - {name: KYVERNO_SVC, value: {{ $c.serviceName | quote }}}
            - {name: KANON_MEMORY_LIMIT, valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: "1"}}}
            - {name: INIT_CONFIG, value: {{ include "kyverno.config.configMapName" $ | quote }}}
            - {name: METRICS_CONFIG, value: {{ include "kyverno.config.metricsConfigMapName" $ | quote }}}
            {{- if and $c.serves $c.clientAuthentication.ca }}
            - {name: KANON_WEBHOOK_CLIENT_CA, value: {{ $c.clientAuthentication.ca | quote }}}
            {{- end }}
            {{- with and (eq $c.role "admission") (not $c.isShadow) $.Values.decisions.database.secretName }}
            - {name: KANON_DECISION_DATABASE, valueFrom: {secretKeyRef: {name: {{ quote . }}, key: {{ quote $.Values.decisions.database.key }}}}}
            {{- end }}
            {{- range concat (default list $global.extraEnvVars) $c.extraEnvVars }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: {{ ternary "metrics-port" "metrics" (eq $c.role "admission") }}, containerPort: {{ $c.metering.port }}, protocol: TCP}
            {{- if $c.serves }}
            - {name: https, containerPort: {{ $c.server.port }}, protocol: TCP}
            {{- include "kanon.setFields" (pick $c "startupProbe" "livenessProbe" "readinessProbe") | indent 10 }}
            {{- end }}
          {{- include "kanon.setFields" (pick $c "lifecycle") | indent 10 }}
          volumeMounts:
            - {name: apicall-token, mountPath: /var/run/secrets/kyverno/apicall, readOnly: true}
            {{- include "kanon.tokenMount" $c | indent 12 }}
            {{- if $trust.data }}
            - {name: ca-certificates, mountPath: /etc/ssl/certs/ca-certificates.crt, subPath: ca-certificates.crt}
            {{- else if $trust.volume }}
            - {name: ca-certificates, mountPath: /etc/ssl/certs/ca-certificates.crt}
            {{- end }}
            {{- range $c.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
        {{- range $c.extraContainers }}
        - {{ toJson . }}
        {{- end }}
      volumes:
        - name: apicall-token
          projected:
            defaultMode: 0444
            sources:
              - serviceAccountToken:
                  path: token
                  {{- include "kanon.setFields" (pick $.Values.apiCallToken "audience" "expirationSeconds") | indent 18 }}
        {{- include "kanon.tokenVolume" $c | indent 8 }}
        {{- if $trust.data }}
        - {name: ca-certificates, configMap: {name: {{ $c.name }}-ca-certificates}}
        {{- else if $trust.volume }}
        - {{ merge (dict "name" "ca-certificates") $trust.volume | toJson }}
        {{- end }}
        {{- range $c.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
{{- with $trust.data }}
---
apiVersion: v1
kind: ConfigMap
{{ include "kanon.metadata" (list $ $c (print $c.name "-ca-certificates") dict dict) }}
data:
  ca-certificates.crt: {{ quote . }}
{{- end }}
{{- end }}
{{- end }}
