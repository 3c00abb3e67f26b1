# In the old schema that tutorials still show. The last rule's name is misspelt.
name: pod-basics
policies: [policy.yaml]
resources: [pods.yaml]
results:
  - {policy: pod-basics, rule: require-team, resource: good, kind: Pod, result: pass}
  - {policy: pod-basics, rule: require-team, resource: bad, kind: Pod, result: fail}
  - {policy: pod-basics, rule: pin-tag, resource: bad, kind: Pod, result: fail}
