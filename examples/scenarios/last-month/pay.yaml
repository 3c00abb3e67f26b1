apiVersion: v1
kind: Namespace
metadata:
  name: pay
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: developers
  namespace: pay
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: edit}
subjects:
- {kind: User, name: ci}
- {kind: User, name: on-call}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: registries
  namespace: pay
data:
  allowed: registry.example.com/*
