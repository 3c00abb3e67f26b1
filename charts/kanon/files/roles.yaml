# For each role: the features that it takes, its rights in the cluster, and those in its own namespace.
flags:
  admissionReports: {enabled: admissionReports, backPressureThreshold: maxAdmissionReports}
  aggregateReports: {enabled: aggregateReports}
  autoUpdateWebhooks: {enabled: autoUpdateWebhooks}
  backgroundScan:
    enabled: backgroundScan
    backgroundScanInterval: backgroundScanInterval
    backgroundScanWorkers: backgroundScanWorkers
    skipResourceFilters: skipResourceFilters
  configMapCaching: {enabled: enableConfigMapCaching}
  deferredLoading: {enabled: enableDeferredLoading}
  dumpPatches: {enabled: dumpPatches}
  dumpPayload: {enabled: dumpPayload}
  excludeBootstrapResources: {enabled: excludeBootstrapResources}
  forceFailurePolicyIgnore: {enabled: forceFailurePolicyIgnore}
  generateMutatingAdmissionPolicy: {enabled: generateMutatingAdmissionPolicy}
  generateValidatingAdmissionPolicy: {enabled: generateValidatingAdmissionPolicy}
  globalContext:
    apiCallTimeout: apiCallTimeout
    maxApiCallResponseLength: maxAPICallResponseLength
    maxGlobalContextEntries: maxGlobalContextEntries
  logging: {format: loggingFormat, verbosity: v}
  mutatingAdmissionPolicyReports: {enabled: mutatingAdmissionPolicyReports}
  omitEvents: {eventTypes: omitEvents}
  policyExceptions: {enabled: enablePolicyException, namespace: exceptionNamespace}
  policyReports: {enabled: policyReports}
  protectManagedResources: {enabled: protectManagedResources}
  registryClient: {allowInsecure: allowInsecureRegistry, credentialHelpers: registryCredentialHelpers}
  reporting: {enabledTypes: enableReporting, allowedResults: allowedResults}
  ttlController: {reconciliationInterval: ttlReconciliationInterval}
  tuf: {enabled: enableTuf, mirror: tufMirror, root: tufRoot, rootRaw: tufRootRaw}
  validatingAdmissionPolicyReports: {enabled: validatingAdmissionPolicyReports}

shared:
  - &read [get, list, watch]
  - &all [create, delete, deletecollection, get, list, patch, update, watch]
  - &crds {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [get]}
  - &context {apiGroups: [""], resources: [configmaps, namespaces], verbs: *read}
  - &events {apiGroups: ["", events.k8s.io], resources: [events], verbs: [create, patch]}
  - &reviews {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  - &globalContext {apiGroups: [kyverno.io], resources: [globalcontextentries, globalcontextentries/status], verbs: [get, list, patch, update, watch]}
  - &classic {apiGroups: [kyverno.io], resources: [clusterpolicies, policies, policyexceptions], verbs: *read}
  - &requests {apiGroups: [kyverno.io], resources: [updaterequests, updaterequests/status], verbs: *all}
  - &ephemeral {apiGroups: [reports.kyverno.io], resources: [clusterephemeralreports, ephemeralreports], verbs: *all}
  - &cel
    apiGroups: [policies.kyverno.io]
    resources:
      - generatingpolicies
      - imagevalidatingpolicies
      - mutatingpolicies
      - validatingpolicies
      - namespacedgeneratingpolicies
      - namespacedimagevalidatingpolicies
      - namespacedmutatingpolicies
      - namespacedvalidatingpolicies
      - policyexceptions
    verbs: *read
  - &pods {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - &secrets {apiGroups: [""], resources: [secrets], verbs: *read}

# What a shadow reads.
shadow:
  - *crds
  - *context
  - *classic
  - *cel
  - {apiGroups: [kyverno.io], resources: [globalcontextentries], verbs: *read}
  - {apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations], verbs: *read}
  - {apiGroups: [rbac.authorization.k8s.io], resources: [clusterrolebindings, clusterroles, rolebindings, roles], verbs: *read}

roles:
  admission:
    features:
      - admissionReports
      - autoUpdateWebhooks
      - configMapCaching
      - deferredLoading
      - dumpPatches
      - dumpPayload
      - excludeBootstrapResources
      - forceFailurePolicyIgnore
      - generateMutatingAdmissionPolicy
      - generateValidatingAdmissionPolicy
      - globalContext
      - logging
      - omitEvents
      - policyExceptions
      - protectManagedResources
      - registryClient
      - reporting
      - tuf
    cluster:
      - *crds
      - *context
      - *events
      - *reviews
      - *globalContext
      - *classic
      - *cel
      - *requests
      - *ephemeral
      - apiGroups: [admissionregistration.k8s.io]
        resources:
          - mutatingadmissionpolicies
          - mutatingadmissionpolicybindings
          - mutatingwebhookconfigurations
          - validatingadmissionpolicies
          - validatingadmissionpolicybindings
          - validatingwebhookconfigurations
        verbs: *all
      - {apiGroups: [rbac.authorization.k8s.io], resources: [clusterrolebindings, clusterroles, rolebindings, roles], verbs: *read}
      - {apiGroups: [kyverno.io], resources: [clusterpolicies/status, policies/status], verbs: [get, list, patch, update, watch]}
      - {apiGroups: [kyverno.io, policies.kyverno.io], resources: [policyexceptions/status], verbs: [update]}
      - apiGroups: [policies.kyverno.io]
        resources:
          - generatingpolicies/status
          - imagevalidatingpolicies/status
          - mutatingpolicies/status
          - validatingpolicies/status
          - namespacedgeneratingpolicies/status
          - namespacedimagevalidatingpolicies/status
          - namespacedmutatingpolicies/status
          - namespacedvalidatingpolicies/status
        verbs: [get, list, patch, update, watch]
      - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: *read}
    namespace:
      - {apiGroups: [""], resources: [secrets], verbs: [create, delete, get, list, patch, update, watch]}
      - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create, delete, get, patch, update]}
      - {apiGroups: [apps], resources: [deployments], verbs: *read}
      - *pods
      - {apiGroups: [apps], resources: [deployments/scale], verbs: [patch]}
  background:
    features: [configMapCaching, deferredLoading, globalContext, logging, omitEvents, policyExceptions, reporting]
    cluster:
      - *crds
      - *context
      - *requests
      - *ephemeral
      # Policies act with these rights, so one that generates a Policy or an exception needs all of Kyverno's.
      - {apiGroups: ["", events.k8s.io], resources: [events], verbs: [create, get, list, patch, update, watch]}
      - apiGroups: [kyverno.io]
        resources:
          - clusterpolicies
          - clusterpolicies/status
          - globalcontextentries
          - globalcontextentries/status
          - policies
          - policies/status
          - policyexceptions
        verbs: *all
      - apiGroups: [policies.kyverno.io]
        resources: [generatingpolicies, mutatingpolicies, namespacedgeneratingpolicies, namespacedmutatingpolicies, policyexceptions]
        verbs: *all
    namespace: [*secrets]
  cleanup:
    features: [deferredLoading, dumpPayload, globalContext, logging, policyExceptions, protectManagedResources, ttlController]
    cluster:
      - *crds
      - *context
      - *events
      - *reviews
      - *globalContext
      - {apiGroups: [admissionregistration.k8s.io], resources: [validatingwebhookconfigurations], verbs: [create, delete, get, list, update, watch]}
      - {apiGroups: [kyverno.io], resources: [cleanuppolicies, clustercleanuppolicies, policyexceptions], verbs: [list, watch]}
      - {apiGroups: [kyverno.io], resources: [cleanuppolicies/status, clustercleanuppolicies/status], verbs: [update]}
      - {apiGroups: [policies.kyverno.io], resources: [deletingpolicies, namespaceddeletingpolicies, policyexceptions], verbs: *read}
      - {apiGroups: [policies.kyverno.io], resources: [deletingpolicies/status, namespaceddeletingpolicies/status], verbs: [update]}
    namespace:
      - {apiGroups: [""], resources: [secrets], verbs: [create]}
      - {apiGroups: [apps], resources: [deployments], verbs: *read}
      - *pods
  reports:
    features:
      - admissionReports
      - aggregateReports
      - backgroundScan
      - configMapCaching
      - deferredLoading
      - globalContext
      - logging
      - mutatingAdmissionPolicyReports
      - omitEvents
      - policyExceptions
      - policyReports
      - registryClient
      - reporting
      - tuf
      - validatingAdmissionPolicyReports
    cluster:
      - *crds
      - *context
      - *events
      - *globalContext
      - *classic
      - *cel
      - *ephemeral
      - {apiGroups: [wgpolicyk8s.io], resources: [clusterpolicyreports, policyreports], verbs: *all}
      - {apiGroups: [openreports.io], resources: [clusterreports, reports], verbs: *all}
    namespace: [*secrets]
