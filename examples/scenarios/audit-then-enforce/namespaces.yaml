apiVersion: v1
kind: Namespace
metadata:
  name: team-pay
  labels:
    example.com/tenant: pay
---
apiVersion: v1
kind: Namespace
metadata:
  name: team-legacy
  labels:
    example.com/tenant: legacy
---
apiVersion: v1
kind: Namespace
metadata:
  name: team-vendor
  labels:
    example.com/tenant: vendor
