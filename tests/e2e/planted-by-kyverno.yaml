# What Kyverno 1.19.0 made of planted.yaml. A label that held a UID holds that object's kind.
results:
  Deployment/web:
  - {source: KyvernoValidatingPolicy, policy: autogen-rewrites-text, result: pass, message: success}
  - {source: KyvernoValidatingPolicy, policy: image-tag-with-digest, result: fail, message: CEL expression validation failed at index 0}
  - {source: kyverno, policy: integers-in-scans, rule: check, result: error, message: 'failed to check deny conditions: failed to substitute variables in condition key: failed to resolve regex_match(''^123456789$'',
      request.object.spec.progressDeadlineSeconds) at path : JMESPath query failed: Invalid type for: 123456789, expected: []jmespath.JpType{"string", "number"}'}
  - {source: kyverno, policy: pod-security-privileged, rule: autogen-check, result: fail, message: 'Validation rule ''autogen-check'' failed. It violates PodSecurity "privileged:latest": (Forbidden reason:
      allowPrivilegeEscalation != false, field error list: [spec.template.spec.containers[0].securityContext.allowPrivilegeEscalation: Required value])(Forbidden reason: unrestricted capabilities, field
      error list: [spec.template.spec.containers[0].securityContext.capabilities.drop: Required value])(Forbidden reason: host namespaces, field error list: [spec.template.spec.hostNetwork is forbidden,
      forbidden values found: true])(Forbidden reason: runAsNonRoot != true, field error list: [spec.template.spec.containers[0].securityContext.runAsNonRoot: Required value])(Forbidden reason: seccompProfile,
      field error list: [spec.template.spec.containers[0].securityContext.seccompProfile.type: Required value])'}
  ReplicaSet/web:
  - {source: KyvernoValidatingPolicy, policy: autogen-rewrites-text, result: pass, message: success}
  - {source: KyvernoValidatingPolicy, policy: image-tag-with-digest, result: fail, message: CEL expression validation failed at index 0}
  - {source: kyverno, policy: pod-security-privileged, rule: autogen-check, result: fail, message: 'Validation rule ''autogen-check'' failed. It violates PodSecurity "privileged:latest": (Forbidden reason:
      allowPrivilegeEscalation != false, field error list: [spec.template.spec.containers[0].securityContext.allowPrivilegeEscalation: Required value])(Forbidden reason: unrestricted capabilities, field
      error list: [spec.template.spec.containers[0].securityContext.capabilities.drop: Required value])(Forbidden reason: host namespaces, field error list: [spec.template.spec.hostNetwork is forbidden,
      forbidden values found: true])(Forbidden reason: runAsNonRoot != true, field error list: [spec.template.spec.containers[0].securityContext.runAsNonRoot: Required value])(Forbidden reason: seccompProfile,
      field error list: [spec.template.spec.containers[0].securityContext.seccompProfile.type: Required value])'}
  ConfigMap/kube-root-ca.crt:
  - {source: kyverno, policy: any-not-in-number, rule: check, result: error, message: 'failed to check deny conditions: failed to substitute variables in condition value: failed to resolve request.object.data.port
      at path : JMESPath query failed: Unknown key "port" in path'}
  - {source: kyverno, policy: exception-operations, rule: check, result: skip, message: rule is skipped due to policy exceptionsplanted/only-updates}
  - {source: KyvernoValidatingPolicy, policy: expired-exception, rule: exception, result: skip, message: 'rule is skipped due to policy exception: planted/ended'}
  - {source: KyvernoValidatingPolicy, policy: json-marshal, result: fail, message: CEL expression validation failed at index 0}
  - {source: KyvernoValidatingPolicy, policy: object-selector-in-scans, result: fail, message: CEL expression validation failed at index 0}
  - {source: kyverno, policy: request-name-in-scans, rule: check, result: error, message: 'failed to check deny conditions: failed to substitute variables in condition key: failed to resolve request.name
      at path : JMESPath query failed: Unknown key "name" in path'}
  - {source: kyverno, policy: semver-versions, rule: check, result: pass, message: validation rule 'check' passed.}
  ConfigMap/settings:
  - {source: kyverno, policy: any-not-in-number, rule: check, result: pass, message: validation rule 'check' passed.}
  - {source: kyverno, policy: exception-operations, rule: check, result: skip, message: rule is skipped due to policy exceptionsplanted/only-updates}
  - {source: KyvernoValidatingPolicy, policy: expired-exception, rule: exception, result: skip, message: 'rule is skipped due to policy exception: planted/ended'}
  - {source: KyvernoValidatingPolicy, policy: json-marshal, result: fail, message: CEL expression validation failed at index 0}
  - {source: KyvernoValidatingPolicy, policy: object-selector-in-scans, result: fail, message: CEL expression validation failed at index 0}
  - {source: kyverno, policy: request-name-in-scans, rule: check, result: error, message: 'failed to check deny conditions: failed to substitute variables in condition key: failed to resolve request.name
      at path : JMESPath query failed: Unknown key "name" in path'}
  - {source: kyverno, policy: semver-versions, rule: check, result: pass, message: validation rule 'check' passed.}
generated:
- apiVersion: v1
  data: {port: '8080', version: v3.1.0}
  kind: ConfigMap
  metadata:
    annotations: {kubectl.kubernetes.io/last-applied-configuration: '{"apiVersion":"v1","data":{"port":"8080","version":"v3.1.0"},"kind":"ConfigMap","metadata":{"annotations":{},"labels":{"tier":"exempt"},"name":"settings","namespace":"planted"}}

        '}
    labels: {app.kubernetes.io/managed-by: kyverno, generate.kyverno.io/clone-source: '', generate.kyverno.io/policy-name: generates, generate.kyverno.io/policy-namespace: '', generate.kyverno.io/rule-name: copies,
      generate.kyverno.io/source-group: '', generate.kyverno.io/source-kind: ConfigMap, generate.kyverno.io/source-namespace: planted, generate.kyverno.io/source-uid: ConfigMap, generate.kyverno.io/source-version: v1,
      generate.kyverno.io/trigger-group: '', generate.kyverno.io/trigger-kind: ConfigMap, generate.kyverno.io/trigger-namespace: planted, generate.kyverno.io/trigger-uid: ConfigMap, generate.kyverno.io/trigger-version: v1,
      tier: exempt}
    name: copied
    namespace: default
- apiVersion: v1
  kind: ConfigMap
  metadata:
    labels: {app.kubernetes.io/managed-by: kyverno, generate.kyverno.io/policy-name: generates-for-untagged, generate.kyverno.io/trigger-group: apps, generate.kyverno.io/trigger-kind: Deployment, generate.kyverno.io/trigger-name: web,
      generate.kyverno.io/trigger-namespace: planted, generate.kyverno.io/trigger-uid: Deployment, generate.kyverno.io/trigger-version: v1}
    name: deleted
    namespace: default
- apiVersion: v1
  kind: ConfigMap
  metadata:
    labels: {app.kubernetes.io/managed-by: kyverno, generate.kyverno.io/policy-name: generates-for-untagged, generate.kyverno.io/trigger-group: apps, generate.kyverno.io/trigger-kind: Deployment, generate.kyverno.io/trigger-name: web,
      generate.kyverno.io/trigger-namespace: planted, generate.kyverno.io/trigger-uid: Deployment, generate.kyverno.io/trigger-version: v1}
    name: kept
    namespace: default
- apiVersion: v1
  data: {recent: 'false'}
  kind: ConfigMap
  metadata:
    labels: {app.kubernetes.io/managed-by: kyverno, generate.kyverno.io/policy-name: generates, generate.kyverno.io/policy-namespace: '', generate.kyverno.io/rule-name: is-rewritten, generate.kyverno.io/trigger-group: '',
      generate.kyverno.io/trigger-kind: ConfigMap, generate.kyverno.io/trigger-namespace: planted, generate.kyverno.io/trigger-uid: ConfigMap, generate.kyverno.io/trigger-version: v1}
    name: rewritten
    namespace: default
- apiVersion: networking.k8s.io/v1
  kind: NetworkPolicy
  metadata:
    labels: {app.kubernetes.io/managed-by: kyverno, generate.kyverno.io/policy-name: generates, generate.kyverno.io/policy-namespace: '', generate.kyverno.io/rule-name: stays, generate.kyverno.io/trigger-group: '',
      generate.kyverno.io/trigger-kind: ConfigMap, generate.kyverno.io/trigger-namespace: planted, generate.kyverno.io/trigger-uid: ConfigMap, generate.kyverno.io/trigger-version: v1}
    name: stays
    namespace: planted
  spec:
    ingress:
    - ports:
      - {port: 80, protocol: TCP}
    podSelector: {}
    policyTypes: [Ingress]
