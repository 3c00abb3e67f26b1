- case: each of these conditions holds
  rules:
    - validate:
        message: all held
        deny:
          conditions:
            all:
              - {key: 1Gi, operator: Equals, value: 1024Mi}
              - {key: 1h, operator: Equals, value: 3600}
              - {key: 3, operator: Equals, value: "3"}
              - {key: nginx, operator: Equals, value: "ng*"}
              - {key: "3", operator: NotEquals, value: 3}
              - {key: [a, b], operator: AnyIn, value: [b, c]}
              - {key: [a, b], operator: AllIn, value: '["a", "b"]'}
              - {key: [a, b], operator: AnyNotIn, value: [b]}
              - {key: [1, 20], operator: AllNotIn, value: 5-10}
              - {key: 7, operator: AnyIn, value: 5-10}
              - {key: [a], operator: In, value: [a, b]}
              - {key: c, operator: NotIn, value: [a, b]}
              - {key: 2Gi, operator: GreaterThan, value: 2G}
              - {key: "10", operator: GreaterThanOrEquals, value: 9.5}
              - {key: 1.9.0, operator: LessThan, value: 1.10.0}
              - {key: 90m, operator: DurationGreaterThan, value: 1h}
  results: ["r fail: all held"]
- case: none of these conditions holds
  rules:
    - validate:
        deny:
          conditions:
            any:
              - {key: null, operator: NotEquals, value: a}
              - {key: true, operator: Equals, value: "true"}
              - {key: [], operator: AnyIn, value: [a]}
              - {key: [a, z], operator: AllIn, value: [a]}
              - {key: a, operator: AnyNotIn, value: {}}
              - {key: abc, operator: GreaterThan, value: 1}
  results: ["r pass: *"]
- case: a condition's message follows the rule's
  rules: [{validate: {message: "No {{request.name}}", deny: {conditions: [{key: 1, operator: Equals, value: 1, message: "in {{request.namespace}}"}]}}}]
  results: ["r fail: No web; in shop"]
- case: false preconditions skip
  rules: [{preconditions: {all: [{key: 1, operator: Equals, value: 2, message: not two}]}, validate: {deny: {}}}]
  results: ["r skip: preconditions not met; not two"]
- case: bad operators, fields and expressions are refused with their paths
  rules:
    - preconditions: {al: []}
      validate: {deny: {conditions: {all: [{key: "{{ a[ }}", operator: Contains, value: 1}]}}}
  errors:
    - "spec.rules[0].preconditions.al: unknown field *"
    - "spec.rules[0].validate.deny.conditions.all[0].key: incorrect query a[*"
    - 'spec.rules[0].validate.deny.conditions.all[0].operator: *"Contains"*'
- case: foreach checks each element, and passes over missing lists
  rules:
    - validate:
        message: "{{element.name}} at {{elementIndex}}"
        foreach:
          - {list: request.object.spec.initContainers, deny: {}}
          - list: request.object.spec.containers
            foreach: [{list: element.ports, deny: {conditions: [{key: "{{element.port}}", operator: LessThan, value: "{{element0.min}}"}]}}]
  object: {spec: {containers: [{min: 1024, ports: [{name: a, port: 8080}, {name: b, port: 80}]}]}}
  results: ["r fail: validation failure: validation failure: b at 1"]
- case: foreach over nothing has no result
  rules: [{validate: {foreach: [{list: request.object.spec.containers, deny: {}}]}}]
  object: {spec: {containers: []}}
- case: an outage in an element's preconditions is an error and not a pass
  rules:
    - context: [{name: live, apiCall: {urlPath: /api/down}}]
      validate:
        foreach:
          - {list: "[`1`]", deny: {conditions: [{key: 1, operator: Equals, value: 2}]}}
          - {list: "[`1`]", preconditions: {all: [{key: "{{live}}", operator: Equals, value: 1}]}, deny: {}}
  results: ["r error: *connection refused"]
