- case: baseline names each field under the controller's template
  rules: [{validate: {podSecurity: {level: baseline}}}]
  object:
    apiVersion: apps/v1
    kind: Deployment
    spec: {template: {spec: {hostPID: true, containers: [{name: a, image: a, securityContext: {capabilities: {add: [SYS_TIME, CHOWN]}}}]}}}
  results:
    - >-
      r fail: Validation rule 'r' failed. It violates PodSecurity "baseline:latest": (Forbidden reason: non-default capabilities,
      field error list: [spec.template.spec.containers[0].securityContext.capabilities.add is forbidden, forbidden values found:
      [SYS_TIME]])(Forbidden reason: host namespaces, field error list: [spec.template.spec.hostPID is forbidden, forbidden values
      found: true])
- case: restricted passes a Pod that sets what it asks for, and a Windows Pod that cannot
  rules: [{validate: {podSecurity: {level: restricted}}}]
  object: {spec: {os: {name: windows}, securityContext: {runAsNonRoot: true}, containers: [{name: a, image: a}]}}
  results: ["r pass: Validation rule 'r' passed."]
- case: restricted asks a bare Pod for four things
  rules: [{validate: {podSecurity: {level: restricted}}}]
  object: {spec: {containers: [{name: a, image: a}]}}
  results: ["r fail: *allowPrivilegeEscalation: Required value*drop: Required value*runAsNonRoot: Required value*type: Required value])"]
- case: the version decides which sysctls are safe
  rules:
    - {name: a, validate: {podSecurity: {level: baseline, version: v1.28}}}
    - {name: b, validate: {podSecurity: {level: baseline, version: v1.29}}}
  object: {spec: {securityContext: {sysctls: [{name: net.ipv4.tcp_fin_timeout}]}}}
  results: ["a fail: *forbidden sysctls*", "b pass: *"]
- case: an exclusion covers only its images and values
  rules:
    - {name: a, validate: {podSecurity: {level: baseline, exclude: [{controlName: Host Ports, images: ["proxy*"]}]}}}
    - {name: b, validate: {podSecurity: {level: baseline, exclude: [{controlName: Host Ports, images: [other]}]}}}
    - name: c
      validate:
        podSecurity:
          level: baseline
          exclude: [{controlName: Host Ports, images: ["*"], restrictedField: "spec.containers[*].ports[*].hostPort", values: ["443"]}]
  object: &proxy {spec: {containers: [{name: a, image: "proxy:1", ports: [{hostPort: 80}]}]}}
  results: ["a pass: *", "b fail: *", "c fail: *"]
- case: an exception for one control skips the rule
  rules: [{validate: {podSecurity: {level: baseline}}}]
  exceptions:
    - exceptions: [{policyName: p, ruleNames: [r]}]
      match: {any: [{resources: {kinds: [Pod]}}]}
      podSecurity: [{controlName: Host Ports, images: ["*"]}]
  object: *proxy
  results: ["r skip: rule is skipped due to policy exceptions x/e"]
- case: a CronJob's AppArmor annotation is read from its Pod template
  rules: [{validate: {podSecurity: {level: baseline}}}]
  object:
    apiVersion: batch/v1
    kind: CronJob
    spec: {jobTemplate: {spec: {template: {metadata: {annotations: {container.apparmor.security.beta.kubernetes.io/a: unconfined}}}}}}
  results: ["r fail: *forbidden AppArmor profile,*"]
