{{- if not (include "kanon.isShadow" .) }}
{{- $namespace := include "kyverno.namespace" . }}
{{- range $c := (include "kanon.controllers" . | fromJson).all }}
{{- $manager := $c.certManager }}
{{- $host := printf "%s.%s.svc" $c.serviceName $namespace }}
{{- if and $c.hosts $c.serves $manager.enabled }}
{{- $key := ternary (pick $manager "algorithm") (pick $manager "algorithm" "size") (eq $manager.algorithm "Ed25519") }}
{{- $root := $manager.issuerRef }}
{{- if $manager.createSelfSignedIssuer }}
{{- $root = dict "name" (print $c.name "-selfsigned-issuer") "kind" "Issuer" "group" "cert-manager.io" }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
{{ include "kanon.metadata" (list $ $c $root.name dict dict) }}
spec:
  selfSigned: {}
{{- end }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "kanon.metadata" (list $ $c (print $c.name "-ca") dict dict) }}
spec:
  isCA: true
  commonName: {{ $c.name }}-ca
  secretName: {{ $host }}.kyverno-tls-ca
  issuerRef: {{ toJson $root }}
  privateKey: {{ toJson $key }}
  {{- include "kanon.setFields" $manager.ca | indent 2 }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
{{ include "kanon.metadata" (list $ $c (print $c.name "-ca-issuer") dict dict) }}
spec:
  ca:
    secretName: {{ $host }}.kyverno-tls-ca
---
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "kanon.metadata" (list $ $c (print $c.name "-tls") dict dict) }}
spec:
  secretName: {{ $host }}.kyverno-tls-pair
  dnsNames: [{{ $c.serviceName }}, {{ $c.serviceName }}.{{ $namespace }}, {{ $host }}]
  usages: [server auth, digital signature, key encipherment]
  issuerRef: {name: {{ $c.name }}-ca-issuer, kind: Issuer, group: cert-manager.io}
  privateKey: {{ toJson $key }}
  {{- include "kanon.setFields" $manager.tls | indent 2 }}
{{- else if and $c.hosts $c.serves $c.createSelfSignedCert }}
{{- $ca := genCA (print $c.name "-ca") 1024 }}
{{- range $suffix, $pair := dict "ca" $ca "pair" (genSignedCert $c.serviceName nil (list $host) 1024 $ca) }}
---
apiVersion: v1
kind: Secret
{{ include "kanon.metadata" (list $ $c (print $host ".kyverno-tls-" $suffix) dict dict) }}
type: kubernetes.io/tls
data: {tls.crt: {{ b64enc $pair.Cert }}, tls.key: {{ b64enc $pair.Key }}}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
