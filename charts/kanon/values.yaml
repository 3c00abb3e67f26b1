# A values file written for Kyverno's chart works here. docs/install.md lists the keys that have no effect.

# The one image that every role runs. Build it from the Dockerfile and push it to your registry.
image:
  registry: ""
  repository: kanon
  # Defaults to the chart's appVersion.
  tag: ""
  # As sha256:HEX.
  digest: ""
  # Defaults to each controller's own `image.pullPolicy`, or IfNotPresent.
  pullPolicy: ""

# Installs kanon beside Kyverno, in its namespace, to log what it would answer. It admits everything
# unchanged. See docs/migrating.md.
shadow:
  enabled: false
  # The name of Kyverno's release, from which those of its ConfigMaps follow.
  release: kyverno

# Runs every enabled role in one Deployment, which takes its settings from `admissionController`.
singleDeployment: false

# Gives the admission controller's Pods the highest priority outside the system's, unless a
# `priorityClassName` names another class.
priorityClass:
  create: true

# Objects keep Kyverno's names, so that an upgrade replaces them in place.
nameOverride: ""
fullnameOverride: ""
namespaceOverride: ""
customLabels: {}

global:
  image:
    # Overrides `image.registry`.
    registry: ""
  imagePullSecrets: []
  # Certificates to trust instead of the image's: PEM `data`, or a `volume` that holds one file.
  caCertificates:
    data: ""
    volume: {}
  priorityClassName: ""
  extraEnvVars: []
  nodeSelector:
    kubernetes.io/os: linux
  tolerations: []

# Secrets for reading and verifying the images of workloads. To create: name -> {registry, username, password}.
imagePullSecrets: {}
existingImagePullSecrets: []

# The token that calls to services carry. The API server does not accept its audience.
apiCallToken:
  audience: kyverno-svc.kyverno.io
  expirationSeconds: 3600

crds:
  install: true
  # Leave one out with, for example, `groups.kyverno.cleanuppolicies: false`.
  groups: {}
  reportsServer:
    enabled: false
  annotations: {}
  customLabels: {}

openreports:
  enabled: false
  installCrds: false

rbac:
  roles:
    # Lets holders of the built-in roles manage or read policies and reports.
    aggregate:
      admin: true
      view: true

# Removes the webhook configurations on uninstall. Its Job is placed and secured like the admission
# controller; change that with a controller's keys here, such as `tolerations` or `securityContext`.
webhooksCleanup:
  enabled: true

# The settings that are read live from a ConfigMap: see docs/serve.md.
config:
  create: true
  preserve: true
  name: ""
  annotations: {}
  defaultRegistry: docker.io
  enableDefaultRegistryMutation: true
  excludeGroups: ["system:nodes"]
  excludeUsernames: []
  excludeRoles: []
  excludeClusterRoles: []
  generateSuccessEvents: false
  successEventActions: ""
  maxContextSize: ""
  updateRequestThreshold: 1000
  # Keeps the release's namespace away from the webhooks, so that a failed Pod can be replaced.
  excludeKyvernoNamespace: true
  # Requests that no policy sees, as [kind,namespace,name].
  resourceFilters:
    - "[Event,*,*]"
    - "[*/*,kube-system,*]"
    - "[*/*,kube-public,*]"
    - "[*/*,kube-node-lease,*]"
    - "[Node,*,*]"
    - "[Node/?*,*,*]"
    - "[APIService,*,*]"
    - "[APIService/?*,*,*]"
    - "[TokenReview,*,*]"
    - "[SubjectAccessReview,*,*]"
    - "[SelfSubjectAccessReview,*,*]"
    - "[Binding,*,*]"
    - "[Pod/binding,*,*]"
    - "[ReplicaSet,*,*]"
    - "[ReplicaSet/?*,*,*]"
    - "[EphemeralReport,*,*]"
    - "[ClusterEphemeralReport,*,*]"
    - '{{ include "kanon.ownObjectFilters" . }}'
  resourceFiltersInclude: []
  resourceFiltersExclude: []
  resourceFiltersIncludeNamespaces: []
  resourceFiltersExcludeNamespaces: []
  webhooks:
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system]}
  webhookAnnotations:
    admissions.enforcer/disabled: "true"
  webhookLabels: {}
  matchConditions: []

# The records of refusals, warnings, errors and uses of exceptions: see docs/decisions.md.
decisions:
  # Writes them to the admission controller's log.
  log: true
  # Defaults to the UID of the namespace kube-system.
  clusterName: ""
  # Also writes them to PostgreSQL, whose URL is in this Secret of the release's namespace.
  database:
    secretName: ""
    key: url
  # Or to a file on one of `admissionController.extraVolumeMounts`. $(KYVERNO_POD_NAME) makes it a Pod's own.
  file: ""
  # Which whole requests to keep there: "refusals", "all", or refusals and a share such as "5%".
  keep: ""
  # The fields and environment variables whose values are masked, such as "*password*". Secrets always are.
  mask: []
  maxAge: 90d
  maxSize: 10Gi

# See docs/monitoring.md.
metricsConfig:
  create: true
  name: ""
  annotations: {}
  namespaces: {include: [], exclude: []}
  metricsRefreshInterval: ""
  bucketBoundaries: [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 15, 20, 25, 30]
  metricsExposure:
    kyverno_admission_requests_total: &perRequest {disabledLabelDimensions: [resource_namespace]}
    kyverno_admission_review_duration_seconds: *perRequest
    kyverno_policy_execution_duration_seconds: &duration
      disabledLabelDimensions: [resource_namespace, resource_request_operation]
    kyverno_generating_policy_execution_duration_seconds: *duration
    kyverno_image_validating_policy_execution_duration_seconds: *duration
    kyverno_mutating_policy_execution_duration_seconds: *duration
    kyverno_validating_policy_execution_duration_seconds: *duration
    kyverno_policy_results_total: &count {disabledLabelDimensions: [resource_namespace, policy_namespace]}
    kyverno_generating_policy_results_total: *count
    kyverno_image_validating_policy_results_total: *count
    kyverno_mutating_policy_results_total: *count
    kyverno_validating_policy_results_total: *count
    kyverno_policy_rule_info_total: *count
    kyverno_cleanup_controller_deletedobjects_total: *count

prometheusRule:
  enabled: false
  namespace: ""
  additionalLabels: {}
  additionalAnnotations: {}
  # The alerts in files/alerts.yaml.
  builtIn: true
  # Rules of your own.
  spec: []

# A ConfigMap with the dashboard, for Grafana's sidecar.
grafana:
  enabled: false
  configMapName: '{{ include "kyverno.fullname" . }}-dashboard'
  namespace: ""
  annotations: {}
  labels: {grafana_dashboard: "1"}
  # For the Grafana Operator.
  grafanaDashboard:
    create: false
    folder: kyverno
    allowCrossNamespaceImport: true
    matchLabels: {dashboards: grafana}

# Each becomes a flag of `kanon serve`: files/roles.yaml says which, and for which role.
features:
  admissionReports: {enabled: true}
  aggregateReports: {enabled: true}
  autoUpdateWebhooks: {enabled: true}
  backgroundScan: {enabled: true, backgroundScanInterval: 1h, backgroundScanWorkers: 2, skipResourceFilters: true}
  configMapCaching: {enabled: true}
  deferredLoading: {enabled: true}
  dumpPatches: {enabled: false}
  dumpPayload: {enabled: false}
  excludeBootstrapResources: {enabled: false}
  forceFailurePolicyIgnore: {enabled: false}
  generateMutatingAdmissionPolicy: {enabled: false}
  generateValidatingAdmissionPolicy: {enabled: true}
  globalContext: {apiCallTimeout: 30s, maxApiCallResponseLength: 2000000, maxGlobalContextEntries: 0}
  logging: {format: text, verbosity: 2}
  mutatingAdmissionPolicyReports: {enabled: false}
  omitEvents: {eventTypes: [PolicyApplied, PolicySkipped]}
  policyExceptions: {enabled: false, namespace: ""}
  policyReports: {enabled: true}
  protectManagedResources: {enabled: false}
  registryClient: {allowInsecure: false, credentialHelpers: [default, google, amazon, azure, github]}
  reporting: {validate: true, mutate: true, mutateExisting: true, imageVerify: true, generate: true}
  ttlController: {reconciliationInterval: 1m}
  tuf: {enabled: false, root: "", rootRaw: "", mirror: ""}
  validatingAdmissionPolicyReports: {enabled: true}

# What the four controllers share. Set any of these keys on one controller to change it there,
# or to null to remove it.
controllerDefaults:
  enabled: true
  # Two for the admission controller, and one for each of the others.
  replicas: null
  revisionHistoryLimit: 10
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 40%}
  featuresOverride: {}
  labels: {}
  annotations: {}
  podLabels: {}
  podAnnotations: {}
  # These four fall back to `global`.
  imagePullSecrets: []
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""
  # Without `podAntiAffinity`, replicas prefer different nodes.
  antiAffinity: {enabled: true}
  podAntiAffinity: {}
  podAffinity: {}
  nodeAffinity: {}
  topologySpreadConstraints: []
  hostNetwork: false
  dnsPolicy: ClusterFirst
  dnsConfig: {}
  podSecurityContext: {}
  extraVolumes: []
  extraVolumeMounts: []
  extraContainers: []
  extraInitContainers: []
  caCertificates: {data: "", volume: {}}
  # The admission controller also reads the next four from its `container`.
  securityContext:
    runAsUser: 65534
    runAsGroup: 65534
    runAsNonRoot: true
    privileged: false
    allowPrivilegeEscalation: false
    readOnlyRootFilesystem: true
    capabilities: {drop: [ALL]}
    seccompProfile: {type: RuntimeDefault}
  lifecycle: {}
  # Flags, as name: value.
  extraArgs: {}
  extraEnvVars: []
  rbac:
    create: true
    createViewRoleBinding: true
    viewRoleName: view
    serviceAccount:
      name: ""
      annotations: {}
      # If false, the token is projected into kanon's container alone, with these settings.
      automountServiceAccountToken: true
      projectedServiceAccountToken: {expirationSeconds: 3600, audience: ""}
    coreClusterRole: {extraResources: []}
    # More rules for this controller's ClusterRole.
    clusterRole: {extraResources: []}
  # There is always a budget when there are several replicas.
  podDisruptionBudget: {enabled: false, minAvailable: 1, maxUnavailable: null, unhealthyPodEvictionPolicy: ""}
  autoscaling:
    enabled: false
    minReplicas: 1
    maxReplicas: 10
    targetCPUUtilizationPercentage: 80
    targetMemoryUtilizationPercentage: null
    behavior: {}
  # Who may reach the webhooks, and the metrics. Empty is everybody, and for the metrics `ingressFrom`.
  networkPolicy: {enabled: false, ingressFrom: [], metricsIngressFrom: []}
  # Gives the controller's requests a priority level of their own in the API server.
  apiPriorityAndFairness: false
  priorityLevelConfigurationSpec:
    type: Limited
    limited:
      nominalConcurrencyShares: 10
      limitResponse: {type: Queue, queuing: {queueLengthLimit: 50}}
  metering: {disabled: false, config: prometheus, port: 8000, secure: false, tlsKeyAlgorithm: RSA, collector: "", creds: ""}
  metricsService: {create: true, port: 8000, type: ClusterIP, annotations: {}}
  serviceMonitor:
    enabled: false
    namespace: ""
    additionalLabels: {}
    additionalAnnotations: {}
    interval: 30s
    scrapeTimeout: 25s
    secure: false
    tlsConfig: {}
    relabelings: []
    metricRelabelings: []
  tracing: {enabled: false, address: "", port: 4317, creds: ""}
  # The rest is for the two controllers that serve webhooks: admission and cleanup.
  server: {port: 9443}
  # Answers reviews only for a client certificate from this CA, in PEM, and with one of these common
  # names if any are given. The API server must first be set up to present one: see docs/admission.md.
  clientAuthentication: {ca: "", names: []}
  service: {port: 443, type: ClusterIP, annotations: {}}
  startupProbe:
    httpGet: {path: /health/liveness, port: https, scheme: HTTPS}
    periodSeconds: 2
    failureThreshold: 60
  livenessProbe:
    httpGet: {path: /health/liveness, port: https, scheme: HTTPS}
    periodSeconds: 30
    timeoutSeconds: 5
    failureThreshold: 2
  readinessProbe:
    httpGet: {path: /health/readiness, port: https, scheme: HTTPS}
    periodSeconds: 2
    timeoutSeconds: 5
    failureThreshold: 6
  tlsKeyAlgorithm: RSA
  # Has Helm make the webhook's certificate, at each upgrade. It lasts 1,024 days and is not renewed.
  createSelfSignedCert: false
  # Takes the webhook's certificate from cert-manager instead of making one.
  certManager:
    enabled: false
    createSelfSignedIssuer: true
    issuerRef: {name: "", kind: ClusterIssuer, group: cert-manager.io}
    algorithm: RSA
    size: 2048
    ca: {duration: 87600h, renewBefore: 720h}
    tls: {duration: 8760h, renewBefore: 720h}

admissionController:
  featuresOverride:
    admissionReports: {backPressureThreshold: 1000}
  container:
    resources:
      requests: {cpu: 100m, memory: 128Mi}
      limits: {memory: 384Mi}

backgroundController:
  resources: &resources
    requests: {cpu: 100m, memory: 64Mi}
    limits: {memory: 128Mi}
  rbac:
    coreClusterRole:
      # What generate and mutate-existing rules may write without further grants.
      extraResources:
        - apiGroups: [networking.k8s.io]
          resources: [ingresses, ingressclasses, networkpolicies]
          verbs: &write [create, update, patch, delete]
        - apiGroups: [rbac.authorization.k8s.io]
          resources: [roles, rolebindings]
          verbs: *write
        - apiGroups: [""]
          resources: [configmaps, resourcequotas, limitranges]
          verbs: *write
        - apiGroups: [resource.k8s.io]
          resources: [resourceclaims, resourceclaimtemplates]
          verbs: [create, update, patch, delete, deletecollection]

cleanupController:
  resources: *resources

reportsController:
  resources: *resources
