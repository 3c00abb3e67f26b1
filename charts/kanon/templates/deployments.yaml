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
  revisionHistoryLimit: {{ $c.revisionHistoryLimit }}
  strategy: {{ ternary (omit $c.updateStrategy "rollingUpdate") $c.updateStrategy (eq $c.updateStrategy.type "Recreate") | toJson }}
  selector:
    matchLabels: {{ toJson $c.selector }}
  template:
    metadata:
      labels: {{ merge dict $c.ownLabels (tpl (toYaml $c.podLabels) $ | fromYaml) | toJson }}
      {{- include "kanon.setFields" (dict "annotations" (tpl (toYaml $c.podAnnotations) $ | fromYaml)) | indent 6 }}
    spec:
      serviceAccountName: {{ $c.account | quote }}
      automountServiceAccountToken: true
      {{- include "kanon.placement" (list $ $c) | indent 6 }}
      {{- include "kanon.setFields" (pick $c "hostNetwork" "dnsPolicy" "dnsConfig") | indent 6 }}
      {{- include "kanon.setFields" (dict "topologySpreadConstraints" (tpl (toYaml $c.topologySpreadConstraints) $ | fromYamlArray) "initContainers" $c.extraInitContainers) | indent 6 }}
      affinity:
        {{- $apart := dict "weight" 1 "podAffinityTerm" (dict "topologyKey" "kubernetes.io/hostname" "labelSelector" (dict "matchLabels" $c.selector)) }}
        {{- $anti := default (dict "preferredDuringSchedulingIgnoredDuringExecution" (list $apart)) $c.podAntiAffinity }}
        podAntiAffinity: {{ tpl (ternary $anti dict $c.antiAffinity.enabled | toYaml) $ | fromYaml | toJson }}
        {{- include "kanon.setFields" (tpl (pick $c "podAffinity" "nodeAffinity" | toYaml) $ | fromYaml) | indent 8 }}
      containers:
        - name: {{ ternary "kyverno" "controller" (eq $c.role "admission") }}
          image: {{ include "kanon.image" $ | quote }}
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          args: {{ include "kanon.args" (list $ $c $all) | fromJsonArray | toYaml | nindent 12 }}
          env:
            - {name: KYVERNO_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: KYVERNO_POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: KYVERNO_DEPLOYMENT, value: {{ $c.name | quote }}}
            - {name: KYVERNO_SERVICEACCOUNT_NAME, value: {{ $c.account | quote }}}
            - {name: KYVERNO_ROLE_NAME, value: {{ $c.roleName | quote }}}
            - {name: KYVERNO_SVC, value: {{ $c.serviceName | quote }}}
            - {name: INIT_CONFIG, value: {{ include "kyverno.config.configMapName" $ | quote }}}
            - {name: METRICS_CONFIG, value: {{ include "kyverno.config.metricsConfigMapName" $ | quote }}}
            {{- range concat $global.extraEnvVars $c.extraEnvVars }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: {{ ternary "metrics-port" "metrics" (eq $c.role "admission") }}, containerPort: {{ $c.metering.port }}, protocol: TCP}
            {{- if $c.serves }}
            - {name: https, containerPort: {{ $c.server.port }}, protocol: TCP}
            {{- include "kanon.setFields" (pick $c "startupProbe" "livenessProbe" "readinessProbe") | indent 10 }}
            {{- end }}
          {{- include "kanon.setFields" (pick $c "resources" "securityContext" "lifecycle") | indent 10 }}
          volumeMounts:
            - {name: apicall-token, mountPath: /var/run/secrets/kyverno/apicall, readOnly: true}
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
              - serviceAccountToken: {{ merge (dict "path" "token") $.Values.apiCallToken | toJson }}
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
