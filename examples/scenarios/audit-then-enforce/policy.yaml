apiVersion: policies.kyverno.io/v1
kind: ValidatingPolicy
metadata:
  name: tenant-baseline
spec:
  validationActions: [Audit]
  matchConstraints:
    namespaceSelector:
      matchExpressions:
        - {key: example.com/tenant, operator: Exists}
    resourceRules:
      - apiGroups: [apps]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [deployments]
  validations:
    - expression: object.metadata.?labels.owner.orValue('') != ''
      message: Deployment에는 담당자를 나타내는 'owner' 레이블이 필요합니다.
    - expression: >-
        object.spec.template.spec.containers.all(container,
          container.?resources.requests.cpu.hasValue() && container.?resources.requests.memory.hasValue())
      message: 모든 컨테이너에 CPU와 메모리 requests를 지정해야 합니다.
