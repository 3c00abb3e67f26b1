version: 1
policies: [policies]
charts:
  - path: agent
    namespace: monitoring
  - path: agent
    namespace: edge
    values: [agent/values-edge.yaml]
