# How to make objects that the API server accepts, by type. Only what is listed here is ever made.
#   needs   fields that must be there, with the values that they get if they are not
#   oneOf   fields of which there must be exactly one; the first is the default
#   fields  each field's format (see format.rs), or its choices, or `any` to go by its type.
#           For a list, that is said of its items.

meta.v1.ObjectMeta:
  fields: {labels: labels, annotations: annotations}
meta.v1.LabelSelector:
  fields: {matchLabels: labels}

v1:Pod: {needs: {spec: {}}, fields: {spec: any}}
core.v1.PodTemplateSpec: {needs: {spec: {}}, fields: {metadata: any, spec: any}}
core.v1.PodSpec:
  needs: {containers: [{}]}
  fields:
    activeDeadlineSeconds: port
    affinity:
      - nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: zone, operator: Exists}]}]}}
      - podAntiAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 1, podAffinityTerm: {topologyKey: zone}}]}
    automountServiceAccountToken: any
    containers: any
    dnsPolicy: [ClusterFirst, Default, ClusterFirstWithHostNet]
    enableServiceLinks: any
    hostAliases: [{ip: 10.0.0.1, hostnames: [db]}]
    hostIPC: any
    hostNetwork: any
    hostPID: any
    hostname: name
    imagePullSecrets: any
    initContainers: any
    nodeName: name
    nodeSelector: labels
    priorityClassName: [system-cluster-critical, system-node-critical]
    schedulerName: name
    securityContext: any
    serviceAccountName: [default]
    shareProcessNamespace: any
    terminationGracePeriodSeconds: number
    tolerations: any
    topologySpreadConstraints: any
    volumes: any
core.v1.LocalObjectReference: {needs: {name: app}, fields: {name: name}}
core.v1.Toleration:
  needs: {key: app, operator: Exists}
  fields: {key: key, effect: [NoSchedule, PreferNoSchedule, NoExecute]}
core.v1.TopologySpreadConstraint:
  needs: {maxSkew: 1, topologyKey: zone, whenUnsatisfiable: DoNotSchedule}
  fields: {maxSkew: port, topologyKey: key, whenUnsatisfiable: [DoNotSchedule, ScheduleAnyway], labelSelector: any}
core.v1.PodSecurityContext:
  fields:
    appArmorProfile: &profiles [{type: RuntimeDefault}, {type: Unconfined}, {type: Localhost, localhostProfile: own}]
    fsGroup: number
    runAsGroup: number
    runAsNonRoot: any
    runAsUser: number
    seLinuxOptions: any
    seccompProfile: *profiles
    supplementalGroups: number
    sysctls: any
    windowsOptions: &windows [{hostProcess: false}, {runAsUserName: app}]
core.v1.Sysctl: {needs: {name: kernel.msgmax, value: "1"}, fields: {name: sysctl, value: text}}
core.v1.SELinuxOptions: {fields: {level: text, role: text, type: text, user: text}}
core.v1.Container:
  needs: {name: app, image: "app:1"}
  fields:
    args: text
    command: text
    env: any
    envFrom: [{secretRef: {name: app}}, {configMapRef: {name: app}}]
    image: image
    imagePullPolicy: [Always, IfNotPresent, Never]
    lifecycle: [{preStop: {exec: {command: [stop]}}}, {postStart: {exec: {command: [start]}}}]
    livenessProbe: any
    name: name
    ports: any
    readinessProbe: any
    resources: any
    securityContext: any
    startupProbe: any
    stdin: any
    tty: any
    volumeMounts: any
    workingDir: path
core.v1.EnvVar:
  needs: {name: NAME}
  oneOf: {value: text, valueFrom: null}
  fields:
    name: variable
    value: text
    valueFrom: [{secretKeyRef: {name: app, key: key}}, {configMapKeyRef: {name: app, key: key}}, {fieldRef: {fieldPath: metadata.name}}]
core.v1.Probe:
  oneOf: {tcpSocket: {port: 80}, httpGet: null, exec: null}
  fields:
    exec: [{command: [check]}]
    failureThreshold: port
    httpGet: [{path: /, port: 80}, {host: db, path: /, port: 80}]
    initialDelaySeconds: number
    periodSeconds: port
    tcpSocket: [{port: 80}, {host: db, port: 80}]
    timeoutSeconds: port
core.v1.ContainerPort:
  needs: {containerPort: 80}
  fields: {containerPort: port, hostPort: port, name: [http, metrics], protocol: &protocols [TCP, UDP]}
core.v1.ResourceRequirements: {fields: {limits: resources, requests: resources}}
core.v1.SecurityContext:
  fields:
    allowPrivilegeEscalation: any
    appArmorProfile: *profiles
    capabilities: any
    privileged: any
    procMount: [Default, Unmasked]
    readOnlyRootFilesystem: any
    runAsGroup: number
    runAsNonRoot: any
    runAsUser: number
    seLinuxOptions: any
    seccompProfile: *profiles
    windowsOptions: *windows
core.v1.Capabilities: {fields: {add: capability, drop: capability}}
core.v1.VolumeMount:
  needs: {name: data, mountPath: /data}
  fields: {mountPath: path, readOnly: any, subPath: name}
core.v1.Volume:
  needs: {name: data}
  oneOf: {emptyDir: {}, hostPath: null, configMap: null, secret: null, persistentVolumeClaim: null, projected: null, nfs: null, csi: null}
  fields:
    configMap: [{name: app}]
    csi: [{driver: csi.example.com}]
    emptyDir: any
    hostPath: any
    name: name
    nfs: [{server: nfs.example.com, path: /}]
    persistentVolumeClaim: [{claimName: app}]
    projected: [{sources: [{serviceAccountToken: {path: token}}]}]
    secret: any
core.v1.EmptyDirVolumeSource: {fields: {medium: [Memory], sizeLimit: quantity}}
core.v1.HostPathVolumeSource: {needs: {path: /data}, fields: {path: path, type: [Directory, Socket]}}
core.v1.SecretVolumeSource: {needs: {secretName: app}, fields: {secretName: name}}

apps/v1:Deployment: {needs: {spec: {}}, fields: {spec: any}}
apps.v1.DeploymentSpec:
  needs: {template: {}}
  fields:
    minReadySeconds: [0, 10]
    replicas: number
    revisionHistoryLimit: number
    strategy: [{type: Recreate}, {type: RollingUpdate, rollingUpdate: {maxUnavailable: 1}}]
    template: any
apps/v1:StatefulSet: {needs: {spec: {}}, fields: {spec: any}}
apps.v1.StatefulSetSpec:
  needs: {template: {}}
  fields: {replicas: number, serviceName: name, template: any, volumeClaimTemplates: any}
apps/v1:DaemonSet: {needs: {spec: {}}, fields: {spec: any}}
apps.v1.DaemonSetSpec: {needs: {template: {}}, fields: {template: any}}
apps/v1:ReplicaSet: {needs: {spec: {}}, fields: {spec: any}}
apps.v1.ReplicaSetSpec: {needs: {template: {}}, fields: {replicas: number, template: any}}
batch/v1:Job: {needs: {spec: {}}, fields: {spec: any}}
batch.v1.JobSpec:
  needs: {template: {}}
  fields: {activeDeadlineSeconds: port, backoffLimit: number, parallelism: number, template: any, ttlSecondsAfterFinished: number}
batch/v1:CronJob: {needs: {spec: {}}, fields: {spec: any}}
batch.v1.CronJobSpec:
  needs: {schedule: "0 0 * * *", jobTemplate: {}}
  fields: {concurrencyPolicy: [Allow, Forbid, Replace], jobTemplate: any, schedule: ["* * * * *", "0 0 * * *"], suspend: any}
batch.v1.JobTemplateSpec: {needs: {spec: {}}, fields: {spec: any}}

v1:Namespace: {}
v1:ConfigMap: {fields: {data: data, immutable: any}}
v1:Secret: {fields: {immutable: any, type: [Opaque, example.com/own]}}
v1:ServiceAccount: {fields: {automountServiceAccountToken: any, imagePullSecrets: any, secrets: [{name: app}]}}
v1:Service: {needs: {spec: {}}, fields: {spec: any}}
core.v1.ServiceSpec:
  needs: {ports: [{}]}
  fields:
    externalIPs: address
    externalName: host
    ports: any
    selector: labels
    type: [ClusterIP, NodePort, LoadBalancer, ExternalName]
core.v1.ServicePort: {needs: {port: 80, name: http}, fields: {name: name, port: port, protocol: *protocols, targetPort: port}}
v1:PersistentVolumeClaim: {needs: {spec: {}}, fields: {spec: any}}
core.v1.PersistentVolumeClaimSpec:
  needs: {accessModes: [ReadWriteOnce], resources: {}}
  fields: {accessModes: [ReadWriteOnce, ReadOnlyMany, ReadWriteMany, ReadWriteOncePod], resources: any, storageClassName: name}
core.v1.VolumeResourceRequirements:
  needs: {requests: {storage: 1Gi}}
  fields: {requests: [{storage: 1Mi}, {storage: 1Gi}, {storage: 10Ti}]}
policy/v1:PodDisruptionBudget: {needs: {spec: {}}, fields: {spec: any}}
policy.v1.PodDisruptionBudgetSpec:
  oneOf: {minAvailable: 1, maxUnavailable: null}
  fields: {minAvailable: &budgets [0, 1, 2, "0%", "50%", "100%"], maxUnavailable: *budgets, selector: any}

networking.k8s.io/v1:Ingress: {needs: {spec: {}}, fields: {spec: any}}
networking.v1.IngressSpec:
  needs: {rules: [{}]}
  fields: {defaultBackend: &backends [{service: {name: app, port: {number: 80}}}], ingressClassName: name, rules: any, tls: any}
networking.v1.IngressRule: {fields: {host: host, http: any}}
networking.v1.IngressTLS: {fields: {hosts: host, secretName: name}}
networking.v1.HTTPIngressRuleValue: {needs: {paths: [{}]}, fields: {paths: any}}
networking.v1.HTTPIngressPath:
  needs: {path: /, pathType: ImplementationSpecific, backend: {service: {name: app, port: {number: 80}}}}
  fields: {path: path, backend: *backends}
networking.k8s.io/v1:NetworkPolicy: {needs: {spec: {}}, fields: {spec: any}}
networking.v1.NetworkPolicySpec:
  needs: {podSelector: {}}
  fields:
    egress: [{}, {to: [{podSelector: {}}]}, {to: [{ipBlock: {cidr: 0.0.0.0/0}}]}]
    ingress: [{}, {from: [{podSelector: {}}]}, {from: [{namespaceSelector: {}}]}]
    podSelector: any
    policyTypes: [Ingress, Egress]

rbac.authorization.k8s.io/v1:Role: {fields: {rules: any}}
rbac.authorization.k8s.io/v1:ClusterRole: {fields: {rules: any}}
rbac.v1.PolicyRule:
  needs: {apiGroups: [""], resources: [pods], verbs: [get]}
  fields: {apiGroups: word, resourceNames: name, resources: word, verbs: word}
rbac.authorization.k8s.io/v1:RoleBinding: &binding {needs: {roleRef: {}}, fields: {roleRef: any, subjects: any}}
rbac.authorization.k8s.io/v1:ClusterRoleBinding: *binding
rbac.v1.RoleRef: {needs: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}, fields: {name: role}}
rbac.v1.Subject: {needs: {kind: User, name: app}, fields: {kind: [User, Group], name: role}}
