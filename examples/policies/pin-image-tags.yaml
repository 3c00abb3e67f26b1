apiVersion: policies.kyverno.io/v1
kind: ValidatingPolicy
metadata:
  name: pin-image-tags
spec:
  validationActions: [Deny]
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [pods]
  validations:
    - expression: object.spec.containers.all(c, !c.image.endsWith(':latest'))
      message: Pin each image to a version instead of `latest`
