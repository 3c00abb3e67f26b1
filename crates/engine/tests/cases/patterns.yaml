- case: a mismatch names its path, and the full stop is not doubled
  rules: [{validate: {message: No latest., pattern: {spec: {containers: [{image: "!*:latest"}]}}}}]
  object: {spec: {containers: [{image: "a:1"}, {image: "b:latest"}]}}
  results: ["r fail: validation error: No latest. rule r failed at path /spec/containers/1/image/"]
- case: a star needs the key, and names the map that lacks it
  rules: [{validate: {pattern: {spec: {nodeName: "*"}}}}]
  object: {spec: {}}
  results: ["r fail: validation error: rule r failed at path /spec/"]
- case: comparisons understand quantities, durations and ranges
  rules:
    - {name: a, validate: {pattern: {spec: {memory: "<=1Gi", wait: ">90s", port: 1-1024, uid: 0!-999, mode: "a | b"}}}}
    - {name: b, validate: {pattern: {spec: {memory: ">1Gi & <2Gi"}}}}
  object: {spec: {memory: 1024Mi, wait: 2m, port: 443, uid: 1000, mode: b}}
  results: ["a pass: validation rule 'a' passed.", "b fail: * at path /spec/memory/"]
- case: a conditional anchor picks the elements to check
  rules: [{validate: {pattern: {spec: {containers: [{(image): "*:latest", imagePullPolicy: Always}]}}}}]
  object: {spec: {containers: [{image: "a:1"}, {image: "b:latest", imagePullPolicy: Never}]}}
  results: ["r fail: * at path /spec/containers/1/imagePullPolicy/"]
- case: with no element picked, the rule is skipped
  rules: [{validate: {pattern: {spec: {containers: [{(image): "*:latest", imagePullPolicy: Always}]}}}}]
  object: {spec: {containers: [{image: "a:1"}]}}
  results: ["r skip: conditional anchor mismatch: resource value 'a:1' does not match '*:latest' at path /spec/containers/0/image/"]
- case: a global anchor skips the whole rule
  rules: [{validate: {pattern: {spec: {containers: [{<(image): "corp/*"}], serviceAccountName: corp}}}}]
  object: {spec: {containers: [{image: public}]}}
  results: ["r skip: global anchor mismatch: *"]
- case: equality, negation and existence anchors
  rules:
    - {name: a, validate: {pattern: {spec: {=(hostPID): false, X(nodeName): null}}}}
    - {name: b, validate: {pattern: {spec: {X(containers): null}}}}
    - {name: c, validate: {pattern: {spec: {^(containers): [{name: proxy}]}}}}
    - {name: d, validate: {pattern: {spec: {^(containers): [{name: agent}]}}}}
  object: {spec: {containers: [{name: app}, {name: proxy}]}}
  results: ["a pass: *", "b fail: * /spec/containers/", "c pass: *", "d fail: * /spec/containers/"]
- case: a mismatch beside an anchor whose key is nowhere is an error
  rules: [{validate: {pattern: {spec: {^(volumes): [{name: a}], hostPID: false}}}}]
  object: {spec: {hostPID: true}}
  results: ["r error: validation error: rule r execution error: *"]
- case: a resource cannot talk its way into a skip
  rules: [{validate: {pattern: {spec: {nodeName: a}}}}]
  object: {spec: {nodeName: conditional anchor mismatch}}
  results: ["r fail: *"]
- case: a wildcard key is checked against every label that it matches
  rules: [{validate: {pattern: {metadata: {labels: {=(tier/*): ok}}}}}]
  object: {metadata: {labels: {tier/a: ok, tier/b: bad}}}
  results: ["r fail: * /metadata/labels/tier/b/"]
- case: a forbidden annotation is found whatever the anchor's value
  rules: [{validate: {pattern: {metadata: {annotations: {X(debug): null}}}}}]
  object: {metadata: {annotations: {debug: "1"}}}
  results: ["r fail: *"]
- case: anyPattern names the alternative that held, or all that did not
  rules:
    - {name: a, validate: {anyPattern: [{spec: {x: 1}}, {spec: {z: 2}}]}}
    - {name: b, validate: {message: Neither, anyPattern: [{spec: {x: 1}}, {spec: {z: 3}}]}}
  object: {spec: {z: 2}}
  results:
    - "a pass: validation rule 'a' anyPattern[1] passed."
    - "b fail: validation error: Neither. rule b[0] failed at path /spec/x/ rule b[1] failed at path /spec/z/"
- case: a reference reads another part of the pattern
  rules: [{validate: {pattern: {spec: {limit: 2Gi, request: "$(<=./../limit)"}}}}]
  object: {spec: {limit: 2Gi, request: 3Gi}}
  results: ["r fail: * /spec/request/"]
- case: a pattern has no result on DELETE
  rules: [{validate: {pattern: {spec: {x: 1}}}}]
  operation: DELETE
