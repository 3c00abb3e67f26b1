namespace: production
resources: [../base]
patches:
  - path: network.yaml
