# Refused: a scan has no user, so a background policy cannot ask who sent the request.
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: require-team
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
