decisions:
  clusterName: prod
  database:
    secretName: decisions
  keep: all
  mask: ["*password*", "*_token"]
