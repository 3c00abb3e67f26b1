{{/* Deleting a CRD deletes its objects, so an uninstall keeps them all. Takes (root, CRD, values). */}}
{{- define "kanon.crd" -}}
{{- $root := index . 0 }}{{ $crd := index . 1 }}{{ $values := index . 2 }}
{{- $labels := dict "app.kubernetes.io/component" "crds" "app.kubernetes.io/instance" $root.Release.Name }}
{{- $_ := set $crd.metadata "labels" (merge $labels $values.customLabels) }}
{{- $_ := set $crd.metadata "annotations" (merge (dict "helm.sh/resource-policy" "keep") $values.annotations) }}
{{- toJson $crd }}
{{- end }}
