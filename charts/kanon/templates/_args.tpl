{{/* The flags of one Deployment, as a JSON list. Takes (root, controller, all controllers). */}}
{{- define "kanon.args" -}}
{{- $root := index . 0 }}{{ $c := index . 1 }}{{ $all := index . 2 }}
{{- $table := $root.Files.Get "files/roles.yaml" | fromYaml }}
{{- $namespace := include "kyverno.namespace" $root }}
{{- $flags := dict "roles" $c.hosts "disableMetrics" $c.metering.disabled "otelConfig" $c.metering.config "metricsPort" $c.metering.port }}
{{- $_ := set $flags "otelCollector" $c.metering.collector }}
{{- $_ := set $flags "transportCreds" $c.metering.creds }}
{{- $_ := set $flags "imagePullSecrets" (concat (keys $root.Values.imagePullSecrets | sortAlpha) $root.Values.existingImagePullSecrets) }}
{{- if $c.metering.secure }}
{{- $stem := printf "%s.%s.metering.kyverno-tls" $c.name $namespace }}
{{- $flags = merge $flags (dict "metricsCASecretName" (print $stem "-ca") "metricsTLSSecretName" (print $stem "-pair") "metricsKeyAlgorithm" $c.metering.tlsKeyAlgorithm) }}
{{- end }}
{{- if $c.tracing.enabled }}
{{- $flags = merge $flags (dict "enableTracing" true "tracingAddress" $c.tracing.address "tracingPort" $c.tracing.port "tracingCreds" $c.tracing.creds) }}
{{- end }}
{{- if $c.serves }}
{{- $stem := printf "%s.%s.svc.kyverno-tls" $c.serviceName $namespace }}
{{- $flags = merge $flags (dict "caSecretName" (print $stem "-ca") "tlsSecretName" (print $stem "-pair") "tlsKeyAlgorithm" $c.tlsKeyAlgorithm "servicePort" $c.service.port) }}
{{- $_ := set $flags (ternary "webhookServerPort" "cleanupServerPort" (eq $c.role "admission")) $c.server.port }}
{{- $_ := set $flags "disableCertManagerController" $c.certManager.enabled }}
{{- if and $c.clientAuthentication.names (not $c.clientAuthentication.ca) }}{{ fail "clientAuthentication.names needs clientAuthentication.ca" }}{{ end }}
{{- $_ := set $flags "webhookClientNames" $c.clientAuthentication.names }}
{{- $foreign := list (print "!" (include "kanon.secretPathsLabel" $root)) }}
{{- range $key, $value := $c.selector }}{{ $foreign = append $foreign (print $key "=" $value) }}{{ end }}
{{- $_ := set $flags "foreignReplicas" $foreign }}
{{- end }}
{{- if eq $c.role "admission" }}
{{- with $root.Values.decisions }}
{{- if and .database.secretName .file }}{{ fail "set decisions.database.secretName or decisions.file, not both" }}{{ end }}
{{- if and .keep (not (or .database.secretName .file)) }}{{ fail "decisions.keep needs decisions.database.secretName or decisions.file" }}{{ end }}
{{- $flags = merge $flags (dict "clusterName" .clusterName "decisionFile" .file "decisionKeep" .keep "decisionMask" .mask "decisionMaxAge" .maxAge "decisionMaxSize" .maxSize) }}
{{- $_ := set $flags "decisionLog" .log }}
{{- end }}
{{- end }}
{{- if has "reports" $c.hosts }}{{ $_ := set $flags "openreportsEnabled" $root.Values.openreports.enabled }}{{ end }}
{{- /* In reverse, so that in a single Deployment the admission controller's settings win. */}}
{{- $extra := dict }}
{{- range $other := reverse $all }}
{{- if and (eq $c.role "admission") (has $other.role (list "background" "reports")) }}
{{- $_ := set $flags (print $other.role "ServiceAccountName") (printf "system:serviceaccount:%s:%s" $namespace $other.account) }}
{{- end }}
{{- if has $other.role $c.hosts }}
{{- if and $other.serves $other.rbac.create }}{{ $_ := set $flags (print $other.role "RoleName") $other.roleName }}{{ end }}
{{- $features := deepCopy $root.Values.features }}
{{- include "kanon.overlay" (list $features (default dict $other.featuresOverride)) }}
{{- $reporting := $features.reporting }}
{{- $_ := set $features "reporting" (dict "enabledTypes" (include "kanon.switchedOn" (omit $reporting "allowedResults") | default "none") "allowedResults" (include "kanon.switchedOn" $reporting.allowedResults)) }}
{{- range $feature := (get $table.roles $other.role).features }}
{{- range $key, $flag := get $table.flags $feature }}{{ $_ := set $flags $flag (dig $feature $key "" $features) }}{{ end }}
{{- end }}
{{- range $flag, $value := $other.extraArgs }}
{{- if include "kanon.flagValue" $value }}{{ $_ := set $extra $flag $value }}{{ end }}
{{- end }}
{{- end }}
{{- end }}
{{- if $c.isShadow }}
{{- $flags = merge (dict "shadow" true) (omit $flags "foreignReplicas" "decisionFile" "decisionKeep") (dict "admissionRoleName" $c.roleName) }}
{{- end }}
{{- $args := list "serve" }}
{{- /* A flag has several spellings, and the last one counts: so `extraArgs` come last. */}}
{{- range $flag, $_ := $extra }}{{ $_ := unset $flags $flag }}{{ end }}
{{- range $group := list $flags $extra }}
{{- range $flag, $value := $group }}
{{- with include "kanon.flagValue" $value }}{{ $args = append $args (printf "--%s=%s" $flag .) }}{{ end }}
{{- end }}
{{- end }}
{{- toJson $args }}
{{- end }}

{{/* Numbers go through JSON, which gives them no exponent. */}}
{{- define "kanon.flagValue" -}}
{{- ternary (join "," .) (toJson .) (has (kindOf .) (list "slice" "string" "invalid")) }}
{{- end }}

{{/* The keys of a map whose values are true, joined by commas. */}}
{{- define "kanon.switchedOn" -}}
{{- $on := list }}
{{- range $key, $value := . }}{{ if $value }}{{ $on = append $on $key }}{{ end }}{{ end }}
{{- join "," $on }}
{{- end }}
