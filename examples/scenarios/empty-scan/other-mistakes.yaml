# Three more ways to write a background policy that no scan can satisfy.
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: require-team
spec:
  rules:
    - name: team-label
      background: true
      match:
        any:
          - resources:
              kinds: [Deployment]
              operations: [UPDATE]
      exclude:
        any:
          - subjects: [{kind: ServiceAccount, namespace: ci, name: deployer}]
          - roles: ["ci:deployer"]
          - clusterRoles: [cluster-admin]
      validate:
        pattern:
          metadata:
            labels:
              team: "?*"
