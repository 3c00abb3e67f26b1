- case: targets are patched, and the trigger is not
  rules:
    - mutate:
        targets: [{apiVersion: v1, kind: ConfigMap, namespace: shop, name: "c*"}]
        patchStrategicMerge: {data: {seen: "{{request.name}} {{target.metadata.name}}"}}
  stored: &stored
    - {apiVersion: v1, kind: ConfigMap, metadata: {name: c, namespace: shop}}
    - {apiVersion: v1, kind: ConfigMap, metadata: {name: c, namespace: bank, uid: u, resourceVersion: "1", ownerReferences: []}, data: {k: v}}
  results: ["r pass: mutated ConfigMap/c in namespace shop"]
  effects: [{apiVersion: v1, kind: ConfigMap, metadata: {name: c, namespace: shop}, data: {seen: web c}}]
- case: data and clones give whole objects
  rules:
    - name: a
      generate:
        foreach: [{list: "['x']", apiVersion: v1, kind: Secret, name: "{{element}}", namespace: shop, data: {metadata: {name: ignored}, type: t}}]
    - {name: b, generate: {apiVersion: v1, kind: ConfigMap, name: copy, namespace: shop, clone: {namespace: bank, name: c}}}
    - {name: c, generate: {namespace: new, cloneList: {namespace: shop, kinds: [v1/ConfigMap]}}}
  stored: *stored
  results: ["a pass: ", "b pass: ", "c pass: "]
  effects:
    - {apiVersion: v1, kind: Secret, metadata: {name: x, namespace: shop}, type: t}
    - {apiVersion: v1, kind: ConfigMap, metadata: {name: copy, namespace: shop}, data: {k: v}}
    - {apiVersion: v1, kind: ConfigMap, metadata: {name: c, namespace: new}}
- case: a missing source is an error, not nothing to generate
  rules: [{generate: {apiVersion: v1, kind: ConfigMap, name: copy, namespace: shop, clone: {namespace: bank, name: gone}}}]
  results: ["r error: source resource ConfigMap/bank/gone not found*"]
- case: a namespaced policy writes and clones only at home
  policy: {kind: Policy, metadata: {namespace: shop}}
  rules:
    - {name: a, generate: {apiVersion: v1, kind: Secret, name: s, namespace: "{{request.object.spec.other}}", data: {type: t}}}
    - {name: b, generate: {apiVersion: v1, kind: Namespace, name: s, namespace: shop, data: {spec: {}}}}
    - {name: c, generate: {apiVersion: v1, kind: ConfigMap, name: s, namespace: shop, clone: {namespace: bank, name: c}}}
    - {name: d, generate: {namespace: shop, cloneList: {namespace: bank, kinds: [v1/ConfigMap]}}}
    - {name: e, mutate: {targets: [{apiVersion: v1, kind: Namespace}], patchStrategicMerge: {spec: {a: b}}}}
    - {name: f, mutate: {targets: [{apiVersion: v1, kind: ConfigMap}], patchStrategicMerge: {metadata: {namespace: bank}}}}
  object: {spec: {other: bank}}
  stored: *stored
  results:
    - 'a error: *may not access namespace "bank"'
    - "b error: *may not access cluster-scoped resources"
    - 'c error: *may not access namespace "bank"'
    - 'd error: *may not access namespace "bank"'
    - "e error: *may not access cluster-scoped resources"
    - "f error: a mutation may not change the name or namespace of its target"
  effects: []
- case: a cleanup policy deletes what its conditions select
  policy: &cleanup
    apiVersion: kyverno.io/v2
    kind: ClusterCleanupPolicy
    spec:
      schedule: "* * * * *"
      match: {any: [{resources: {kinds: [Pod]}}]}
      conditions: {all: [{key: "{{target.status.phase}}", operator: Equals, value: Failed}]}
  object: {status: {phase: Failed}}
  results: [" pass: "]
  effects: [delete]
- case: and nothing on an error
  policy: *cleanup
  results: [" error: *Unknown key*"]
  effects: []
- case: nor what an exception covers, whichever rules that lists
  policy: *cleanup
  object: {status: {phase: Failed}}
  exceptions: [{exceptions: [{policyName: p, ruleNames: [any]}], match: {any: [{resources: {kinds: [Pod]}}]}}]
  results: [" skip: *policy exception*"]
  effects: []
- case: nor what an exception might cover
  policy: *cleanup
  object: {status: {phase: Failed}}
  exceptions:
    - exceptions: [{policyName: p, ruleNames: ["*"]}]
      match: {any: [{resources: {kinds: [Pod]}}]}
      conditions: {all: [{key: "{{target.missing}}", operator: Equals, value: a}]}
  results: [" error: *cannot evaluate exception x/e*"]
  effects: []
- case: nor on the default of a call that failed
  policy:
    apiVersion: kyverno.io/v2
    kind: ClusterCleanupPolicy
    spec:
      schedule: "* * * * *"
      match: {any: [{resources: {kinds: [Pod]}}]}
      context: [{name: users, apiCall: {urlPath: /api/v1/down, default: none}}]
      conditions: {all: [{key: "{{users}}", operator: Equals, value: none}]}
  results: [" error: *failed to fetch data*"]
  effects: []
