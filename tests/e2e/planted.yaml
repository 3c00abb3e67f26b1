# Policies on which Kyverno 1.19.0 and kanon differ, each named after its deliberate difference, and what they judge.
apiVersion: v1
kind: ConfigMap
metadata: {name: settings, namespace: planted, labels: {tier: exempt}}
data: {version: v3.1.0, port: "8080"}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: planted}
spec:
  replicas: 0
  progressDeadlineSeconds: 123456789
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      hostNetwork: true
      containers:
        - {name: web, image: "registry.example.com/web:1.0@sha256:aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa"}
---
apiVersion: policies.kyverno.io/v1
kind: ValidatingPolicy
metadata:
  name: autogen-rewrites-text
spec:
  validationActions: [Audit]
  matchConstraints:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: planted}}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods]}
  validations:
    - expression: "!object.?spec.?hostNetwork.orValue(false)"
---
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: any-not-in-number
spec:
  rules:
    - name: check
      match: {any: [{resources: {kinds: [ConfigMap], namespaces: [planted]}}]}
      validate:
        failureAction: Audit
        deny:
          conditions:
            all:
              - {key: [22], operator: AnyNotIn, value: "{{ request.object.data.port }}"}
---
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: request-name-in-scans
spec:
  rules:
    - name: check
      match: {any: [{resources: {kinds: [ConfigMap], namespaces: [planted]}}]}
      validate:
        failureAction: Audit
        deny:
          conditions:
            all:
              - {key: "{{ request.name }}", operator: Equals, value: settings}
---
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: semver-versions
spec:
  rules:
    - name: check
      match: {any: [{resources: {kinds: [ConfigMap], namespaces: [planted]}}]}
      validate:
        failureAction: Audit
        deny:
          conditions:
            all:
              - {key: "{{ semver_compare(request.object.data.version || '1.0.0', '>=3.0.0') }}", operator: Equals, value: true}
---
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: integers-in-scans
spec:
  rules:
    - name: check
      match: {any: [{resources: {kinds: [Deployment], namespaces: [planted]}}]}
      validate:
        failureAction: Audit
        deny:
          conditions:
            all:
              - {key: "{{ regex_match('^123456789$', request.object.spec.progressDeadlineSeconds) }}", operator: Equals, value: true}
---
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: pod-security-privileged
spec:
  rules:
    - name: check
      match: {any: [{resources: {kinds: [Pod], namespaces: [planted]}}]}
      validate:
        failureAction: Audit
        podSecurity: {level: privileged, version: latest}
---
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: exception-operations
spec:
  rules:
    - name: check
      match: {any: [{resources: {kinds: [ConfigMap], namespaces: [planted]}}]}
      validate:
        failureAction: Audit
        pattern: {metadata: {labels: {team: "?*"}}}
---
apiVersion: kyverno.io/v2
kind: PolicyException
metadata: {name: only-updates, namespace: planted}
spec:
  exceptions: [{policyName: exception-operations, ruleNames: [check]}]
  match: {any: [{resources: {kinds: [ConfigMap], operations: [UPDATE]}}]}
---
apiVersion: policies.kyverno.io/v1
kind: ValidatingPolicy
metadata:
  name: expired-exception
spec:
  validationActions: [Audit]
  matchConstraints:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: planted}}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [configmaps]}
  validations:
    - expression: "'team' in object.metadata.?labels.orValue({})"
---
apiVersion: policies.kyverno.io/v1
kind: PolicyException
metadata: {name: ended, namespace: planted}
spec:
  expiresAt: "2020-01-01T00:00:00Z"
  policyRefs: [{kind: ValidatingPolicy, name: expired-exception}]
---
apiVersion: policies.kyverno.io/v1
kind: ValidatingPolicy
metadata:
  name: object-selector-in-scans
spec:
  validationActions: [Audit]
  matchConstraints:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: planted}}
    objectSelector: {matchExpressions: [{key: tier, operator: NotIn, values: [exempt]}]}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [configmaps]}
  validations:
    - expression: "'team' in object.metadata.?labels.orValue({})"
---
apiVersion: policies.kyverno.io/v1
kind: ValidatingPolicy
metadata:
  name: image-tag-with-digest
spec:
  validationActions: [Audit]
  matchConstraints:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: planted}}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods]}
  validations:
    - expression: "object.spec.containers.all(it, image(it.image).tag() != '')"
---
apiVersion: policies.kyverno.io/v1
kind: ValidatingPolicy
metadata:
  name: json-marshal
spec:
  validationActions: [Audit]
  matchConstraints:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: planted}}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [configmaps]}
  validations:
    - expression: "json.marshal(dyn({'owner': null})).contains('null')"
---
# Kyverno takes this misspelt patch type, and never applies the mutation.
apiVersion: policies.kyverno.io/v1
kind: MutatingPolicy
metadata:
  name: misspelt-values
spec:
  evaluation: {background: {enabled: false}}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [podtemplates]}
  mutations:
    - patchType: JsonPatch
      jsonPatch: {expression: "[JSONPatch{op: 'add', path: '/metadata/labels', value: {'a': 'b'}}]"}
---
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: generates
spec:
  rules:
    - name: stays
      match: &settings {any: [{resources: {kinds: [ConfigMap], names: [settings], namespaces: [planted]}}]}
      generate:
        {apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, name: stays, namespace: planted,
         generateExisting: true, synchronize: true, data: {spec: {podSelector: {}, ingress: [{ports: [{port: 80}]}]}}}
    - name: copies
      match: *settings
      generate:
        {apiVersion: v1, kind: ConfigMap, name: copied, namespace: default,
         generateExisting: true, synchronize: true, clone: {namespace: planted, name: settings}}
    - name: is-rewritten
      match: *settings
      generate:
        {apiVersion: v1, kind: ConfigMap, name: rewritten, namespace: default, generateExisting: true, synchronize: true,
         data: {data: {recent: "{{ to_string(semver_compare(request.object.data.version, '>=3.0.0')) }}"}}}
---
apiVersion: policies.kyverno.io/v1
kind: GeneratingPolicy
metadata:
  name: generates-for-untagged
spec:
  evaluation: {generateExisting: {enabled: true}, synchronize: {enabled: true}}
  matchConstraints:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: planted}}
    resourceRules:
      - {apiGroups: [apps], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [deployments]}
  generate:
    - expression: >-
        generator.Apply('default', [{'apiVersion': dyn('v1'), 'kind': dyn('ConfigMap'), 'metadata': dyn({'name': 'kept'})}])
    - expression: >-
        generator.Apply('default', object.spec.template.spec.containers.filter(it, image(it.image).tag() == '').map(it,
          {'apiVersion': dyn('v1'), 'kind': dyn('ConfigMap'), 'metadata': dyn({'name': 'deleted'})}))
