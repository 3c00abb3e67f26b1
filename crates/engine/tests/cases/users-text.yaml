- case: a variable in a JSON patch adds no operation, however it is quoted
  rules:
    - mutate:
        patchesJson6902: |-
          - {op: add, path: /spec/double, value: "{{ request.object.metadata.annotations.a }}"}
          - {op: add, path: /spec/single, value: '<{{ request.object.metadata.annotations.a }}>'}
          - op: add
            path: /spec/hostname
            value: {{ request.object.metadata.annotations.a }}
  object: {metadata: {annotations: {a: "C:\\new'\"}\n- {op: add, path: /spec/hostPID, value: true}"}}, spec: {}}
  results: ["r pass: *"]
  patchedSpec:
    double: "C:\\new'\"}\n- {op: add, path: /spec/hostPID, value: true}"
    single: "<C:\\new'\"}\n- {op: add, path: /spec/hostPID, value: true}>"
    hostname: "C:\\new'\"}\n- {op: add, path: /spec/hostPID, value: true}"
- case: a variable without quotes keeps its type, and one in quotes is text
  rules:
    - mutate:
        patchesJson6902: |-
          - {op: add, path: /spec/priority, value: {{ request.object.spec.count }} }
          - {op: add, path: /spec/hostname, value: "{{ request.object.spec.count }}"}
          - {op: add, path: /spec/os, value: {{ request.object.spec.map }} }
  object: {spec: {count: 3, map: {name: linux}}}
  results: ["r pass: *"]
  patchedSpec: {count: 3, map: {name: linux}, priority: 3, hostname: "3", os: {name: linux}}
- case: a variable in a path is one key of a map of strings
  rules: [{mutate: {patchesJson6902: "- {op: add, path: '/spec/nodeSelector/{{ request.object.spec.key }}', value: x}"}}]
  object: {spec: {key: example.com/zone}}
  results: ["r pass: *"]
  patchedSpec: {key: example.com/zone, nodeSelector: {example.com/zone: x}}
- case: a loop removes the elements that it selects
  rules:
    - mutate:
        foreach:
          - list: request.object.spec.volumes
            preconditions: {all: [{key: "{{ element.name }}", operator: NotEquals, value: c}]}
            patchesJson6902: "- {op: remove, path: '/spec/volumes/{{ elementIndex }}'}"
  object: {spec: {volumes: [{name: a}, {name: b}, {name: c}]}}
  results: ["r pass: *"]
  patchedSpec: {volumes: [{name: c}]}
- case: braces of any depth, and a shallow variable inside another, are evaluated
  rules:
    - mutate:
        patchStrategicMerge:
          spec:
            deep: "{{ {a: {b: {c: request.object.spec.key} } }.a.b.c }}"
            inner: "{{ request.object.spec.{{- request.object.spec.key }} }}"
  object: {spec: {key: other, other: found}}
  results: ["r pass: *"]
  patchedSpec: {key: other, other: found, deep: other, inner: found}
- case: a variable whose braces do not pair up is never compared as text
  rules: [{validate: {deny: {conditions: [{key: "{{ request.object.kind }", operator: Equals, value: Pod}]}}}]
  results: ["r error: *do not pair up*"]
- case: a message keeps its text when a variable is missing
  rules:
    - {name: a, validate: {message: "Ask {{ request.object.owner }} first", deny: {}}}
    - {name: b, validate: {message: "Ask {{ request.object.owner }} first", pattern: {kind: Other}}}
  results: ["a fail: Ask <no value> first", "b fail: validation error: Ask <no value> first. rule b *"]
- case: AnyNotIn takes a number, or its text, as a set
  rules:
    - {name: a, validate: {deny: {conditions: [{key: 1, operator: AnyNotIn, value: "0"}]}}}
    - {name: b, validate: {deny: {conditions: [{key: 1, operator: AnyNotIn, value: 0}]}}}
    - {name: c, validate: {deny: {conditions: [{key: 0, operator: AnyNotIn, value: 0}]}}}
    - {name: d, validate: {deny: {conditions: [{key: [0], operator: AnyNotIn, value: "0"}]}}}
  results: ["a fail: *", "b fail: *", "c pass: *", "d pass: *"]
- case: a number keeps its digits in a function, and a version may be short or have a v
  rules:
    - mutate:
        patchStrategicMerge:
          spec:
            user: "{{ regex_replace_all('^1', `1000680001`, '2') }}"
            share: "{{ regex_match('^0.123456789$', `0.123456789`) }}"
            newer: "{{ [semver_compare('v3.1.0', '>=3.1'), semver_compare('3.1', '>v3.1.0')] }}"
  object: {spec: {}}
  results: ["r pass: *"]
  patchedSpec: {user: "2000680001", share: true, newer: [true, false]}
- case: what is no version is an error
  rules: [{validate: {deny: {conditions: [{key: "{{ semver_compare('latest', '<1.0.0') }}", operator: Equals, value: true}]}}}]
  results: ["r error: *\"latest\" is not a version*"]
