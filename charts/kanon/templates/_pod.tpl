{{/* What the Deployments' Pods and the uninstall Job's share. Each takes (root, controller). */}}

{{/* The fields of the Pod: its account, and where it may run. */}}
{{- define "kanon.pod" -}}
{{- $c := last . }}
serviceAccountName: {{ $c.account | quote }}
automountServiceAccountToken: {{ $c.rbac.serviceAccount.automountServiceAccountToken | empty | not }}
{{- $fields := dict "securityContext" $c.podSecurityContext }}
{{- range $key := list "imagePullSecrets" "nodeSelector" "priorityClassName" "tolerations" }}
{{- $_ := set $fields $key (default (get (first $).Values.global $key) (get $c $key)) }}
{{- end }}
{{- /* A shadow must not push another Pod off its node. */}}
{{- if $c.isShadow }}{{ $_ := unset $fields "priorityClassName" }}{{ end }}
{{- $affinity := pick $c "podAffinity" "nodeAffinity" }}
{{- if $c.antiAffinity.enabled }}
{{- $apart := dict "weight" 1 "podAffinityTerm" (dict "topologyKey" "kubernetes.io/hostname" "labelSelector" (dict "matchLabels" $c.selector)) }}
{{- $_ := set $affinity "podAntiAffinity" (default (dict "preferredDuringSchedulingIgnoredDuringExecution" (list $apart)) $c.podAntiAffinity) }}
{{- end }}
{{- $_ := set $fields "affinity" (include "kanon.setFields" $affinity | fromYaml) }}
{{- include "kanon.setFields" $fields }}
{{- end }}

{{/* The fields of the container. */}}
{{- define "kanon.container" -}}
{{- $values := (first .).Values }}{{ $c := last . }}{{ $image := $values.image }}
{{- $name := list (default $image.registry $values.global.image.registry) $image.repository | compact | join "/" }}
{{- $tagged := printf "%s:%s" $name (default (first .).Chart.AppVersion $image.tag | include "kanon.flagValue") }}
image: {{ list $tagged $image.digest | compact | join "@" | quote }}
imagePullPolicy: {{ coalesce $image.pullPolicy (default dict $c.image).pullPolicy "IfNotPresent" }}
{{- include "kanon.setFields" (pick $c "resources" "securityContext") }}
{{- end }}

{{/* Without automounting, the account's token as an item of `volumeMounts` and of `volumes`. Each takes the controller. */}}
{{- define "kanon.tokenMount" -}}
{{- if not .rbac.serviceAccount.automountServiceAccountToken }}
- {name: serviceaccount-token, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
{{- end }}
{{- end }}

{{- define "kanon.tokenVolume" -}}
{{- if not .rbac.serviceAccount.automountServiceAccountToken }}
- name: serviceaccount-token
  projected:
    defaultMode: 0444
    sources:
      - serviceAccountToken:
          path: token
          {{- include "kanon.setFields" .rbac.serviceAccount.projectedServiceAccountToken | indent 10 }}
      - configMap: {name: kube-root-ca.crt, items: [{key: ca.crt, path: ca.crt}]}
      - downwardAPI: {items: [{path: namespace, fieldRef: {apiVersion: v1, fieldPath: metadata.namespace}}]}
{{- end }}
{{- end }}

{{/* Marks the Pods that serve webhook paths with a secret part. Kyverno's lack it. */}}
{{- define "kanon.secretPathsLabel" -}}
kanon-secret-paths
{{- end }}
