# Admits the Deployment too, once that has the label app: billing itself.
apiVersion: kyverno.io/v2
kind: PolicyException
metadata:
  name: legacy-billing
  namespace: policy-exceptions
spec:
  exceptions:
    - policyName: require-base-image
      ruleNames: [check-base-image, autogen-check-base-image]
  match:
    any:
      - resources:
          kinds: [Pod, Deployment]
          namespaces: [legacy]
          selector:
            matchLabels: {app: billing}
