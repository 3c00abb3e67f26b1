- case: every clause of a filter must hold
  rules:
    - name: a
      match:
        all:
          - resources: {kinds: [v1/Pod], names: ["w?b"], namespaces: ["sh*"], operations: [CREATE], selector: {matchLabels: {"team*": "*"}}}
          - resources: {namespaceSelector: {matchExpressions: [{key: env, operator: Exists}]}}
            subjects: [{kind: Group, name: devs}]
      validate: &deny {deny: {}}
    - {name: b, match: {any: [{resources: {kinds: [Pod], operations: [UPDATE]}}]}, validate: *deny}
    - {name: c, match: {any: [{resources: {kinds: [Pod/exec]}}]}, validate: *deny}
    - {name: d, exclude: {any: [{subjects: [{kind: User, name: ann}]}]}, validate: *deny}
  object: {metadata: {labels: {teamName: a}}}
  namespaceLabels: {env: prod}
  user: {username: ann, groups: [devs]}
  results: ["a fail: *"]
- case: Pod covers its ephemeral containers
  rules: [{match: {any: [{resources: {kinds: [Pod]}}]}, validate: *deny}]
  subresource: ephemeralcontainers
  operation: UPDATE
  results: ["r fail: *"]
- case: a Policy sees only its namespace
  policy: {kind: Policy, metadata: {namespace: bank}}
  rules: [{validate: *deny}]
- case: applyRules One stops at the first rule that applies
  policy: {spec: {applyRules: One}}
  rules:
    - {name: a, preconditions: {any: []}, validate: *deny}
    - {name: b, validate: *deny}
    - {name: c, validate: *deny}
  results: ["a skip: *", "b fail: *"]
- case: an override enforces in its namespaces
  rules: [{validate: {failureAction: Audit, failureActionOverrides: [{action: Enforce, namespaces: ["sh*"]}], deny: {}}}]
  results: ["r fail: *"]
  denied: true
- case: and not in others
  rules: [{validate: {failureAction: Audit, failureActionOverrides: [{action: Enforce, namespaces: [bank]}], deny: {}}}]
  results: ["r fail: *"]
  denied: false
- case: an update of an object that already failed is tolerated
  rules: &replicas
    - context: [{name: replicas, variable: {jmesPath: request.object.spec.replicas}}]
      validate: {failureAction: Enforce, deny: {conditions: [{key: "{{replicas}}", operator: GreaterThan, value: 3}]}}
  operation: UPDATE
  object: {spec: {replicas: 9}}
  oldObject: {spec: {replicas: 5}}
  results: ["r skip: skipping the rule evaluation as pre-existing violations are allowed"]
- case: the old object is judged by its own context, not the new one's
  rules: *replicas
  operation: UPDATE
  object: {spec: {replicas: 9}}
  oldObject: {spec: {replicas: 1}}
  results: ["r fail: *"]
  denied: true
- case: autogen moves a pattern under a CronJob's template
  rules: &pods [{match: {any: [{resources: {kinds: [Pod]}}]}, validate: {message: "{{request.object.spec.x}}", pattern: {spec: {x: a}}}}]
  object: {apiVersion: batch/v1, kind: CronJob, spec: {jobTemplate: {spec: {template: {spec: {x: b}}}}}}
  results: ["autogen-cronjob-r fail: validation error: b. * at path /spec/jobTemplate/spec/template/spec/x/"]
- case: the annotation narrows autogen
  policy: {metadata: {annotations: {pod-policies.kyverno.io/autogen-controllers: Job}}}
  rules: *pods
  object: &deployment {apiVersion: apps/v1, kind: Deployment, spec: {template: {spec: {x: b}}}}
- case: the annotation `all` means every controller
  policy: {metadata: {annotations: {pod-policies.kyverno.io/autogen-controllers: all}}}
  rules: *pods
  object: *deployment
  results: ["autogen-r fail: *"]
- case: an exception must list the autogen rule
  rules: *pods
  exceptions: [{exceptions: [{policyName: p, ruleNames: [r]}], match: {any: [{resources: {kinds: [Deployment]}}]}}]
  object: *deployment
  results: ["autogen-r fail: *"]
- case: a wildcard covers it
  rules: *pods
  exceptions: &covering [{exceptions: [{policyName: p, ruleNames: ["autogen-*"]}], match: {any: [{resources: {kinds: [Deployment]}}]}}]
  object: *deployment
  results: ["autogen-r skip: rule is skipped due to policy exceptionsx/e"]
- case: an exception outside the honoured namespace exempts nothing
  rules: *pods
  exceptions: *covering
  exceptionNamespace: platform
  object: *deployment
  results: ["autogen-r fail: *"]
- case: an exception covers only its operations and conditions
  rules: [{validate: *deny}]
  exceptions:
    - {exceptions: &all [{policyName: p, ruleNames: ["*"]}], match: {any: [{resources: {kinds: [Pod], operations: [DELETE]}}]}}
    - {exceptions: *all, match: {any: [{resources: {kinds: [Pod]}}]}, conditions: {all: [{key: "{{request.name}}", operator: Equals, value: db}]}}
  results: ["r fail: *"]
- case: an exception that is off for scans leaves the failure in reports
  rules: [{validate: *deny}]
  exceptions: [{background: false, exceptions: *all, match: {any: [{resources: {kinds: [Pod]}}]}}]
  scan: true
  results: ["r fail: *"]
- case: another group's Namespace is in its namespace, whatever its name
  rules:
    - exclude: {any: [{resources: {namespaces: [kube-system]}}]}
      validate: {deny: {}, failureActionOverrides: [{action: Enforce, namespaces: [shop]}]}
  object: {apiVersion: servicebus.example.com/v1, kind: Namespace, metadata: {name: kube-system}}
  results: ["r fail: *"]
  denied: true
