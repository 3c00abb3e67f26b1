apiVersion: v2
name: kanon
description: A Kubernetes policy engine that runs Kyverno's policies and says why
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
annotations:
  artifacthub.io/license: Apache-2.0
dependencies:
  # Helm does not store a subchart's files, which keeps the release under 1 MiB.
  - name: crds
    version: 0.1.0
    condition: crds.install
