apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: require-team
spec:
  rules:
    - name: has-team
      match: &shop
        any:
          - resources:
              kinds: [ConfigMap, Secret, Pod, Deployment]
              namespaces: ["shop-*"]
      validate:
        failureAction: Enforce
        message: A team label is required.
        pattern: {metadata: {labels: {team: "?*"}}}
    - name: adds-zone
      match: *shop
      mutate:
        patchStrategicMerge: {metadata: {labels: {+(zone): a}}}
---
apiVersion: policies.kyverno.io/v1
kind: ValidatingPolicy
metadata:
  name: no-host-network
spec:
  validationActions: [Deny]
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods]}
  validations:
    - expression: "!object.?spec.?hostNetwork.orValue(false)"
      message: The host's network is not for Pods.
