- case: variables keep their type, nest, and can be escaped or left alone
  rules:
    - mutate:
        patchStrategicMerge:
          spec:
            typed: "{{ request.object.spec.count }}"
            text: "n={{ request.object.spec.count }}{{ request.name }}"
            nested: "{{ request.object.spec.{{ request.object.spec.which }} }}"
            escaped: \{{ a }} \$(B)
            shallow: "x {{- request.object.spec.raw }}"
            fallback: "{{ request.object.spec.absent || 'none' }}"
            which: "{{@}}!"
            "{{ request.namespace }}": key
  object: {spec: {count: 3, which: count, raw: "{{ helm }}"}}
  results: ["r pass: mutated Pod/web in namespace shop"]
  patchedSpec:
    {count: 3, which: count!, raw: "{{ helm }}", typed: 3, text: n=3web, nested: 3, escaped: "{{ a }} $(B)", shallow: "x {{ helm }}", fallback: none, shop: key}
- case: a missing key is an error
  rules: [{validate: {deny: {conditions: [{key: "{{request.object.spec.x}}", operator: Equals, value: 1}]}}}]
  object: {spec: {}}
  results: ['r error: failed to check deny conditions: *Unknown key "x" in path']
- case: a resource that substitutes itself is stopped
  rules: [{validate: {deny: {conditions: [{key: "a{{request.object.spec.x}}", operator: Equals, value: 1}]}}}]
  object: {spec: {x: "{{request.object.spec.x}}{{request.object.spec.x}}{{request.object.spec.x}}"}}
  results: ["r error: *more than 10000 nested variables"]
- case: on DELETE the object is the old one
  rules: [{validate: {message: "keep {{request.object.metadata.name}}", deny: {}}}]
  operation: DELETE
  results: ["r fail: keep web"]
- case: entries see those before them, and an unused one is never loaded
  rules:
    - context:
        - {name: unused, apiCall: {urlPath: /api/down}}
        - {name: a, configMap: {name: limits, namespace: shop}}
        - {name: a, variable: {jmesPath: to_number(a.data.max)}}
        - {name: b, apiCall: {urlPath: /api/v1/configmaps, jmesPath: length(items)}}
        - {name: c, apiCall: {urlPath: /api/down, default: 9}}
        - {name: d, variable: {jmesPath: request.object.nothing, default: fallback}}
      validate: {message: "{{a}} {{b}} {{c}} {{d}} {{serviceAccountName}} {{images.containers.app.registry}}", deny: {}}
  stored: [{apiVersion: v1, kind: ConfigMap, metadata: {name: limits, namespace: shop}, data: {max: "4"}}]
  user: {username: "system:serviceaccount:ci:deployer"}
  object: {spec: {containers: [{name: app, image: nginx}]}}
  results: ["r fail: 4 1 9 fallback deployer docker.io"]
- case: a default in an expression does not hide a failed lookup
  rules:
    - context: [{name: live, apiCall: {urlPath: /api/down}}]
      validate: {deny: {conditions: [{key: "{{live || ''}}", operator: Equals, value: x}]}}
  results: ["r error: *connection refused"]
- case: a namespaced policy reads only its namespace, whatever a variable or default says
  policy: {kind: Policy, metadata: {namespace: shop}}
  rules:
    - name: a
      context: [{name: v, apiCall: {urlPath: "/api/v1/namespaces/shop/{{request.object.spec.path}}", default: 1}}]
      validate: &use {deny: {conditions: [{key: "{{v}}", operator: Equals, value: 1}]}}
    - {name: b, context: [{name: v, configMap: {name: c, namespace: "{{request.object.spec.other}}"}}], validate: *use}
    - {name: c, context: [{name: v, globalReference: {name: all}}], validate: *use}
    - {name: d, context: [{name: v, apiCall: {service: {url: "https://localhost/"}}}], validate: *use}
  object: {spec: {path: "%2e%2e/bank/secrets", other: bank}}
  results: ["a error: *may not access the path*", 'b error: *may not access namespace "bank"', "c error: *may not access*", "d error: *not allowed in namespaced*"]
- case: a jmesPath that a variable turns into something else than text is an error
  rules:
    - context: [{name: v, variable: {jmesPath: "{{request.object.spec}}"}}]
      validate: {deny: {conditions: [{key: "{{v}}", operator: Equals, value: x}]}}
  object: {spec: {containers: []}}
  results: ["r error: *jmespath value must be a string v {{request.object.spec}}: <nil>"]
- case: a variable's default covers a failed lookup, but not a limit
  rules:
    - name: a
      context:
        - {name: live, apiCall: {urlPath: /api/down}}
        - {name: v, variable: {jmesPath: live.items, default: none}}
      validate: &unless-none {deny: {conditions: [{key: "{{v}}", operator: NotEquals, value: none}]}}
    - name: b
      context:
        - {name: loop, variable: {value: "a{{request.object.spec.x}}"}}
        - {name: v, variable: {jmesPath: loop, default: none}}
      validate: *unless-none
  object: {spec: {x: "a{{request.object.spec.x}}"}}
  results: ["a pass: *", "b error: *variables nest more than 16 deep*"]
- case: one malformed image does not take the other containers out of a foreach
  rules:
    - validate:
        foreach:
          - list: request.object.spec.containers
            preconditions: {all: [{key: "{{images.containers.app.registry}}", operator: Equals, value: docker.io}]}
            deny: {}
  object: {spec: {containers: [{name: app, image: nginx}, {name: decoy, image: No Such}]}}
  results: ["r error: *invalid image 'No Such'*"]
- case: a foreach does not pass over an element whose context failed to load beforehand
  eager: true
  rules:
    - validate:
        foreach:
          - list: "`[1]`"
            context: [{name: limits, configMap: {name: absent, namespace: shop}}]
            deny: {}
  results: ["r error: validation failure: failed to load context: *absent not found"]
