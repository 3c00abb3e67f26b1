# The cluster's reports at the end, shortened.
apiVersion: wgpolicyk8s.io/v1alpha2
kind: PolicyReport
metadata: {name: checkout, namespace: team-pay}
scope: {apiVersion: apps/v1, kind: Deployment, name: checkout, namespace: team-pay}
results:
  - source: KyvernoValidatingPolicy
    policy: tenant-baseline
    result: pass
---
apiVersion: wgpolicyk8s.io/v1alpha2
kind: PolicyReport
metadata: {name: report-gen, namespace: team-legacy}
scope: {apiVersion: apps/v1, kind: Deployment, name: report-gen, namespace: team-legacy}
results:
  - source: KyvernoValidatingPolicy
    policy: tenant-baseline
    result: pass
---
apiVersion: wgpolicyk8s.io/v1alpha2
kind: PolicyReport
metadata: {name: batch-sync, namespace: team-legacy}
scope: {apiVersion: apps/v1, kind: Deployment, name: batch-sync, namespace: team-legacy}
results:
  - source: KyvernoValidatingPolicy
    policy: tenant-baseline
    result: pass
---
apiVersion: wgpolicyk8s.io/v1alpha2
kind: PolicyReport
metadata: {name: vendor-agent, namespace: team-vendor}
scope: {apiVersion: apps/v1, kind: Deployment, name: vendor-agent, namespace: team-vendor}
results:
  - source: KyvernoValidatingPolicy
    policy: tenant-baseline
    result: skip
    message: 'rule is skipped due to policy exception: team-vendor/vendor-agent'
    properties: {exceptions: vendor-agent}
