- case: an addition is settled for each container by itself
  rules: [{mutate: {patchStrategicMerge: {spec: {containers: [{(name): "*", resources: {+(requests): {cpu: 1}}}]}}}}]
  object: {spec: {containers: [{name: a}, {name: b, resources: {requests: {cpu: 4}}}]}}
  results: ["r pass: *"]
  patchedSpec: {containers: [{name: a, resources: {requests: {cpu: 1}}}, {name: b, resources: {requests: {cpu: 4}}}]}
- case: lists merge by Kubernetes' keys, with the patch's elements first
  rules: [{mutate: {patchStrategicMerge: {spec: {nodeName: null, containers: [{name: c}, {name: b, args: ["(z)"]}, {name: d, $patch: delete}]}}}}]
  object: {spec: {nodeName: x, containers: [{name: a}, {name: b, image: i, args: [x]}, {name: d}]}}
  results: ["r pass: *"]
  patchedSpec: {containers: [{name: c}, {name: b, image: i, args: ["(z)"]}, {name: a}]}
- case: a custom resource's lists are replaced
  rules: [{mutate: {patchStrategicMerge: {spec: {containers: [{name: c}]}}}}]
  object: {apiVersion: example.com/v1, kind: App, spec: {containers: [{name: a}]}}
  results: ["r pass: *"]
  patchedSpec: {containers: [{name: c}]}
- case: a global anchor decides for the whole patch
  rules:
    - {name: a, mutate: {patchStrategicMerge: {spec: {containers: [{<(image): "corp/*"}], nodeName: a}}}}
    - {name: b, mutate: {patchStrategicMerge: {spec: {containers: [{<(image): "other/*"}], hostname: b}}}}
  object: {spec: {containers: [{name: x, image: public}, {name: z, image: corp/z}]}}
  results: ["a pass: *", "b skip: no patches applied"]
  patchedSpec: {nodeName: a, containers: [{name: x, image: public}, {name: z, image: corp/z}]}
- case: a JSON patch makes parents, and later rules see it
  rules:
    - {name: a, mutate: {patchesJson6902: "- {op: add, path: /spec/tolerations/-, value: {key: a}}\n- {op: remove, path: /spec/gone/deep}"}}
    - {name: b, validate: {pattern: {spec: {tolerations: [{key: a}]}}}}
  object: {spec: {}}
  results: ["a pass: *", "b pass: *"]
  patchedSpec: {tolerations: [{key: a}]}
- case: a patch that fails changes nothing, and ends its policy
  rules:
    - mutate: {patchesJson6902: "- {op: add, path: /spec/a, value: 1}\n- {op: replace, path: /spec/b, value: 1}"}
    - {name: later, mutate: {patchStrategicMerge: {spec: {c: 1}}}}
  object: {spec: {}}
  results: ["r error: failed to patch resource: replace operation does not apply*"]
  patchedSpec: {}
  denied: true
- case: foreach keeps the order of containers, also nested and under autogen
  rules:
    - match: {any: [{resources: {kinds: [Pod]}}]}
      mutate:
        foreach:
          - list: "[`1`]"
            foreach:
              - list: request.object.spec.containers
                patchStrategicMerge: {spec: {containers: [{name: "{{element.name}}", image: "corp/{{element.image}}"}]}}
  object: {apiVersion: batch/v1, kind: Job, spec: {template: {spec: {containers: [{name: a, image: a}, {name: b, image: b}]}}}}
  results: ["autogen-r pass: *"]
  patchedSpec: {template: {spec: {containers: [{name: a, image: corp/a}, {name: b, image: corp/b}]}}}
- case: a JSON patch leaves no gap in a list
  rules:
    - mutate: {patchesJson6902: "- {op: add, path: /spec/containers/2/args/-, value: a}"}
  object: {spec: {containers: [{name: a}]}}
  results: ["r error: *add operation does not apply: doc is missing path*"]
  patchedSpec: {containers: [{name: a}]}
- case: a strategic merge keeps the items that share a name
  rules:
    - mutate: {patchStrategicMerge: {spec: {containers: [{name: a, env: [{name: NEW}]}]}}}
  object: {spec: {containers: [{name: a, env: [{name: A, value: x}, {name: A, value: $(A)z}]}]}}
  results: ["r pass: *"]
  patchedSpec: {containers: [{name: a, env: [{name: NEW}, {name: A, value: x}, {name: A, value: $(A)z}]}]}
