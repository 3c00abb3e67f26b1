# Decides on requests, and lets CI through.
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: require-team-enforce
spec:
  background: false
  rules:
    - name: team-label
      match:
        any:
          - resources:
              kinds: [Deployment]
      preconditions:
        all:
          - key: "{{ request.operation }}"
            operator: AnyIn
            value: [CREATE, UPDATE]
          - key: "{{ request.userInfo.username }}"
            operator: NotEquals
            value: system:serviceaccount:ci:deployer
      validate:
        failureAction: Enforce
        message: A Deployment needs a team label.
        pattern:
          metadata:
            labels:
              team: "?*"
---
# Reports on what exists, whoever made it.
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: require-team-audit
spec:
  background: true
  rules:
    - name: team-label
      match:
        any:
          - resources:
              kinds: [Deployment]
      preconditions:
        all:
          - key: "{{ request.operation }}"
            operator: AnyIn
            value: [CREATE, UPDATE]
      validate:
        failureAction: Audit
        message: A Deployment needs a team label.
        pattern:
          metadata:
            labels:
              team: "?*"
