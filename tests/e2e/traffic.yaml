# With examples/switch/policies.yaml, these refuse, warn, mutate in several webhooks, and look up.
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: add-proxy
  annotations: {pod-policies.kyverno.io/autogen-controllers: none}
spec:
  webhookConfiguration: {failurePolicy: Ignore}
  rules:
    - name: proxy
      match: {any: [{resources: {kinds: [Pod], namespaces: ["shop-*"], operations: [CREATE]}}]}
      mutate:
        patchStrategicMerge:
          spec: {containers: [{name: proxy, image: "proxy:1", resources: {limits: {cpu: "0.5"}}}]}
---
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: known-tiers
spec:
  background: false
  rules:
    - name: tier
      match: {any: [{resources: {kinds: [ConfigMap], namespaces: ["shop-*"], operations: [CREATE, UPDATE]}}]}
      context: [{name: tiers, configMap: {name: tiers, namespace: default}}]
      validate:
        failureAction: Enforce
        message: No such tier.
        deny:
          conditions:
            all:
              - {key: "{{ request.object.metadata.labels.tier || 'web' }}", operator: AnyNotIn, value: "{{ keys(tiers.data) }}"}
    - name: few-replicas
      match: {any: [{resources: {kinds: [Deployment/scale], namespaces: ["shop-*"]}}]}
      validate:
        failureAction: Enforce
        message: Too many replicas.
        deny: {conditions: {all: [{key: "{{ request.object.spec.replicas || `0` }}", operator: GreaterThan, value: 5}]}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: tiers, namespace: default}
data: {web: "", batch: ""}
---
apiVersion: policies.kyverno.io/v1
kind: MutatingPolicy
metadata:
  name: note-owner
spec:
  autogen: {podControllers: {controllers: []}}
  matchConstraints:
    objectSelector: {matchLabels: {team: web}}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [configmaps, pods, secrets]}
  mutations:
    - patchType: ApplyConfiguration
      applyConfiguration:
        expression: 'Object{metadata: Object.metadata{annotations: {"owner": "web"}}}'
---
apiVersion: policies.kyverno.io/v1
kind: ValidatingPolicy
metadata:
  name: batch-is-slow
spec:
  validationActions: [Warn]
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [configmaps]}
  validations:
    - expression: "object.metadata.?labels.?tier.orValue('') != 'batch'"
      message: The batch tier is slow.
