# Admits the Pod. It misses the Deployment by the rule's name, the kind and the labels.
apiVersion: kyverno.io/v2
kind: PolicyException
metadata:
  name: legacy-billing
  namespace: policy-exceptions
spec:
  exceptions:
    - policyName: require-base-image
      ruleNames: [check-base-image]
  match:
    any:
      - resources:
          kinds: [Pod]
          namespaces: [legacy]
          selector:
            matchLabels: {app: billing}
