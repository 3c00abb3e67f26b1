# The deliberate differences from Kyverno 1.19. A name is for good: users pass it to `compare --accept`.
# `UPDATE=1 cargo test -p kanon-compare` writes the tables in docs/compatibility.md from this file.
#
# `policies` says which policies on a cluster can meet a difference. `symptom` says which differing
# results of such a policy it explains, and `omission` which results that Kyverno lacks. If several
# fit, the last one counts. All are CEL, on the variables in src/differences/facts.rs.

- title: Workloads
  changesVerdicts: true
  differences:
    - name: autogen-rewrites-text
      kyverno: Autogen rewrites a policy's text. It misses spellings such as `object.?spec`, so a violating workload passes, and it breaks `metadata.name`, string literals and messages
      kanon: The policy runs as written, on [the Pod that the template makes](workloads.md). An error quotes the expression as written
      reason: Correct
      policies: autogen && text.matches(r'object\.\?(spec|metadata)|object\[|object\.metadata\.\??name')
      symptom: workload && !bareTemplate && !mutation
    - name: template-without-metadata
      kyverno: A template with no `metadata` fails a rule that its Pod passes, or makes it an error
      kanon: It gets its Pod's result
      reason: Correct
      policies: autogen && text.contains('metadata')
      symptom: workload && bareTemplate && !mutation
    - name: json-patch-on-workloads
      kyverno: A MutatingPolicy's JSON patch changes the workload's own `spec` or labels, or fails
      kanon: It changes the template, and does not add a named item twice
      reason: Correct
      policies: autogen && family == 'MutatingPolicy' && text.contains('JSONPatch')
      symptom: workload
    - name: job-updates
      kyverno: A mutation of the template refuses every update of an older Job
      kanon: An update of a Job is not mutated
      reason: Availability
      policies: autogen && mutates
      symptom: mutation && object.?kind.orValue('') == 'Job' && operation == 'UPDATE'
    - name: custom-workloads
      kyverno: Custom workloads are for validating CEL policies; a name that resolves to nothing is ignored
      kanon: For mutations and classic rules too; an error
      reason: Safety
      policies: text.contains('podControllers') || 'pod-policies.kyverno.io/autogen-controllers' in annotations
      omission: workload && !(object.apiVersion in ['v1', 'apps/v1', 'batch/v1'])
    - name: autogen-names
      kyverno: The autogen annotation `all` makes no rules; a user's rule named `autogen-*` is dropped
      kanon: >-
        `all` means every controller; the rule goes only if a generated one has its name
      reason: Safety
      policies: >-
        classic && (annotations[?'pod-policies.kyverno.io/autogen-controllers'].orValue('') == 'all' || text.contains('"autogen-'))
      omission: workload
    - name: autogen-targets
      kyverno: Autogen copies rules with `targets`, and leaves a nested `foreach` mutation at the Pod's paths
      kanon: It leaves out the first, and moves the second
      reason: Safety
      policies: >-
        classic && autogen && mutates && text.matches('"targets"|"foreach".*"foreach"')
      symptom: workload && mutation

- title: Classic rules
  changesVerdicts: true
  differences:
    - name: json-patch-variables
      kyverno: A variable is pasted into `patchesJson6902` as text, so its value can add operations, or break the patch. It may not be in a `path`
      kanon: >-
        It [fills one value or path](classic-policies.md#json-patches)
      reason: Safety
      policies: >-
        text.matches(r'"patchesJson6902":"([^"]|\\")*\{\{')
      symptom: mutation
    - name: json-patch-gaps
      kyverno: A JSON patch that adds below an index past a list's end fills the gap with nulls, and passes
      kanon: An error
      reason: Correct
      policies: text.contains('patchesJson6902')
      symptom: >-
        mutation && kanon.message.contains('add operation does not apply: doc is missing path')
    - name: foreach-removal
      kyverno: A `foreach` that removes by index removes the wrong elements
      kanon: It goes backwards
      reason: Correct
      policies: >-
        text.contains('"foreach"') && text.contains('elementIndex') && text.contains('remove')
      symptom: mutation
    - name: nested-braces
      kyverno: A variable with nested braces is compared or written as its own source
      kanon: It is evaluated, or is an error
      reason: Correct
      policies: >-
        classic && text.matches(r'\{\{[^}"]*[^{]\{[^{}]*\{')
      symptom: >-
        true
    - name: any-not-in-number
      kyverno: >-
        `AnyNotIn` is false if its set is a number, or a number's text
      kanon: That is a set of one
      reason: Correct
      policies: >-
        text.matches(r'"AnyNotIn","value":("?[0-9]|"\{\{)')
      symptom: >-
        kyverno.result in ['pass', 'skip'] && kanon.result in ['fail', 'pass']
        && conditions.exists(it, it.operator == 'AnyNotIn' && json.marshal(it.value).matches('^"?-?[0-9.]+"?$'))
    - name: offline-anchors
      kyverno: >-
        `X(key): null` passes on the command line; `AnyIn` misses a large number in a list
      kanon: It is enforced; the number is found
      reason: Correct
    - name: request-name-in-scans
      kyverno: >-
        `request.name` and `request.kind` are missing offline and in scans
      kanon: They are there
      reason: Correct
      policies: classic && text.matches(r'request\.(name|kind)\b')
      symptom: >-
        scan && (kyverno.result in ['error', 'skip'] || text.matches(r'request\.(name|kind)\b[^}]*\|\|'))
    - name: anchor-like-text
      kyverno: A resource whose text resembles an anchor's error turns a failure into a skip
      kanon: Only an anchor skips
      reason: Safety
      policies: >-
        classic && text.matches('"(anyP|p)attern"')
      symptom: kyverno.result == 'skip' && kanon.result == 'fail' && json.marshal(object).contains('anchor mismatch')
    - name: wildcard-keys
      kyverno: A wildcard label or annotation key is checked against one matching key
      kanon: Against all of them
      reason: Stable
      policies: >-
        classic && text.matches(r'"=?\(?(labels|annotations)\)?":\{[^}]*[*?][^":]*":')
      symptom: kyverno.result == 'pass' && kanon.result == 'fail'
    - name: failed-lookup-skips
      kyverno: A lookup that gets no answer in a `foreach` list or its preconditions, or a failing `matchConditions` expression, skips the rule
      kanon: An error
      reason: Safety
      policies: >-
        classic && (lookups && text.contains('"foreach"') || text.contains('matchConditions'))
      symptom: kyverno.result in ['skip', 'pass'] && kanon.result == 'error'
      omission: kanon.result == 'error'
    - name: malformed-image
      kyverno: One malformed image makes a `foreach` skip the elements that read `images`; a variable's `default` covers that, or a limit
      kanon: An error
      reason: Safety
      policies: classic && text.matches(r'images\.')
      symptom: kanon.result == 'error' && kanon.message.contains('image')
    - name: custom-namespace-kind
      kyverno: A custom resource of the kind `Namespace` is matched as if its name were its namespace
      kanon: By its namespace
      reason: Safety
    - name: existing-violations-context
      kyverno: >-
        `allowExistingViolations` judges the old object with the new one's context
      kanon: With its own
      reason: Safety
      policies: >-
        classic && enforces && text.contains('"context"')
      symptom: operation == 'UPDATE' && !mutation && !lookups
    - name: exception-operations
      kyverno: An exception's `operations` are ignored
      kanon: Honoured
      reason: Safety
      policies: >-
        classic && json.marshal(exceptions).contains('"operations"')
      symptom: kyverno.result in ['skip', 'pass'] && kanon.result != 'skip' && (kyverno.result == 'skip' || !scan)
    - name: strategic-merge-duplicates
      kyverno: A strategic merge drops items that share a name, such as two `env` entries, even from lists that the patch does not name. It reads a value such as `(x)` as an anchor
      kanon: Both are left as they are
      reason: Safety
      policies: text.contains('patchStrategicMerge')
    - name: add-anchor-per-element
      kyverno: One element's `+()` anchor decides for the others
      kanon: Each element decides for itself
      reason: Safety
      policies: >-
        text.matches(r'\[\{[^]]*"\+\(')
    - name: unread-context-entry
      kyverno: A mutation fails on a variable in a context entry that nothing reads
      kanon: It is not evaluated
      reason: Accepts more
      policies: >-
        classic && mutates && text.contains('"context"')
      symptom: mutation && kyverno.message.contains('variable')
    - name: target-renaming
      kyverno: Mutating a target may rename it
      kanon: An error
      reason: Safety
      policies: >-
        classic && text.contains('"targets"')
    - name: namespaced-global-context
      kyverno: A namespaced policy can read the global context
      kanon: An error
      reason: Safety
      policies: namespaced && text.matches('globalReference|globalContext')
      symptom: kanon.result == 'error'
    - name: rule-budget
      kyverno: A rule's work and messages have no limit
      kanon: >-
        [One budget](limits.md#one-evaluation) for each policy; a message is cut at 32 KiB
      reason: Safety
      policies: >-
        true
      symptom: kanon.result == 'error' && kanon.stopped
    - name: pod-security-exclusions
      kyverno: >-
        `podSecurity`: an exclusion without `images` hides a container's own value; a CronJob's AppArmor annotation is read from the Job template
      kanon: It does not; it is read from the Pod template
      reason: Safety
      policies: >-
        text.contains('"podSecurity"') && (text.contains('"exclude":[') || autogen)
      symptom: kyverno.result == 'pass' && kanon.result == 'fail' && (text.contains('controlName') || kanon.message.contains('AppArmor'))
    - name: pod-security-privileged
      kyverno: >-
        `podSecurity` at level `privileged` runs the restricted checks
      kanon: It checks nothing, as in Kubernetes
      reason: Accepts more
      policies: >-
        text.contains('"level":"privileged"')
      symptom: kyverno.result in ['fail', 'warn'] && kanon.result == 'pass'
    - name: cel-parameters
      kyverno: >-
        `validate.cel` with several parameters: one whose preconditions are false hides another's failure
      kanon: The failure counts
      reason: Safety
      policies: classic && text.contains('paramRef') && text.contains('celPreconditions')
      symptom: kanon.result == 'fail'

- title: CEL kinds and native policies
  changesVerdicts: true
  differences:
    - name: expired-exception
      kyverno: An expired exception can still apply
      kanon: It stops at `expiresAt`, everywhere
      reason: Safety
      policies: exceptions.exists(it, has(it.spec.expiresAt))
      symptom: hasExpiredException && (kyverno.result == 'skip' || !scan && kyverno.result == 'pass')
    - name: native-bindings
      kyverno: Of a native policy's bindings, the last one's result is kept
      kanon: The most severe
      reason: Safety
      policies: native
      symptom: bindings > 1
    - name: offline-native-policies
      kyverno: Offline, a native policy with a binding ignores its own `matchConstraints`; a missing parameter or a failing mutation gives no result
      kanon: They apply; an `error` result
      reason: Safety
    - name: native-list-merging
      kyverno: A MutatingAdmissionPolicy replaces lists
      kanon: It merges them by key, as the API server does
      reason: Safety
      policies: family == 'MutatingAdmissionPolicy'
      symptom: >-
        true
    - name: object-selector-in-scans
      kyverno: Offline and in scans, an `objectSelector` with `NotIn` or `DoesNotExist` selects every object
      kanon: It selects what it does at admission
      reason: Safety
      policies: >-
        !classic && text.matches(r'"objectSelector":\{"matchExpressions":\[[^}]*(NotIn|DoesNotExist)')
      symptom: scan && kanon.result == 'none'
    - name: deleting-exclusions
      kyverno: A DeletingPolicy ignores an exclusion that does not list CREATE
      kanon: It applies
      reason: Safety
      policies: family == 'DeletingPolicy' && text.contains('excludeResourceRules')
    - name: offline-generating
      kyverno: Offline, every exception applies to a GeneratingPolicy, a cluster-scoped target gets a namespace, and a missing global context is null
      kanon: As in a cluster; the last is an error
      reason: Safety
    - name: mutation-order
      kyverno: In a cluster, mutating policies run in an order that changes from one request to the next
      kanon: By name
      reason: Stable
      policies: family == 'MutatingPolicy'
      symptom: mutation && mutatingPolicies > 1
    - name: mutate-existing-targets
      kyverno: Mutate-existing without `targetMatchConstraints` ignores `matchConditions`; `*` as a target does nothing
      kanon: They choose the targets; an error
      reason: Safety
      policies: family == 'MutatingPolicy' && mutatesExisting
    - name: cel-accepts-more
      kyverno: >-
        Refused: an apply configuration on unknown fields or kinds, a `dyn` audit annotation, a `paramRef` selector that runs per object
      kanon: They work
      reason: Accepts more
      policies: >-
        !classic && text.matches('applyConfiguration|auditAnnotations|paramRef')
      symptom: kyverno.result in ['error', 'fail'] && kyverno.message.matches('field not declared|no corresponding type|applyConfiguration')

- title: Expressions
  changesVerdicts: true
  differences:
    - name: number-digits
      kyverno: The `regex_*` functions, `pattern_match` and `object_from_lists` round a number to about 7 digits
      kanon: It keeps its digits
      reason: Correct
      policies: text.matches('regex_|pattern_match|object_from_lists')
      symptom: >-
        kyverno.result != 'error' && json.marshal(object).matches(r':[0-9]{8,}[,}]') && text.matches(r'(regex_[a-z_]+|pattern_match|object_from_lists)\(')
    - name: integers-in-scans
      kyverno: In a scan, a function that takes a number ends in an error on the object's own whole numbers
      kanon: It takes them, as at admission
      reason: Correct
      policies: classic && text.matches(r'[a-z_]+\(')
      symptom: >-
        scan && kyverno.result == 'error' && kyverno.message.matches('Invalid type for: -?[0-9]+, expected: .*"number"')
    - name: semver-versions
      kyverno: >-
        `semver_compare` reads `v3.1.0`, `3.1` and `latest` as 0.0.0, and `!=1.x` never holds
      kanon: The first two are versions, the third is an error, and it holds outside 1.x
      reason: Correct
      policies: text.contains('semver_compare')
      symptom: >-
        !text.contains('~')
    - name: image-tag-with-digest
      kyverno: CEL's `tag()` is empty for an image with a tag and a digest
      kanon: It is the tag
      reason: Correct
      policies: >-
        !classic && text.contains('.tag()')
      symptom: >-
        json.marshal(object).matches(r':[^/"@]+@sha256:')
    - name: map-order
      kyverno: JMESPath's `keys`, `values` and `.*`, and CEL's macros, visit a map in random order
      kanon: In key order
      reason: Stable
      policies: text.matches(r'(keys|values)\(|\.\*')
    - name: time-zone
      kyverno: >-
        `time_now` is in the local zone
      kanon: In UTC
      reason: Stable
      policies: text.contains('time_now(')
    - name: arithmetic-overflow
      kyverno: JMESPath arithmetic wraps around or gives NaN
      kanon: Overflow is an error; `avg([])` and `to_number('inf')` are null
      reason: Safety
      policies: classic && text.matches(r'\b(add|subtract|multiply|sum|avg|to_number)\(')
      symptom: kanon.result == 'error' && kanon.message.contains('overflow')
    - name: semver-tilde
      kyverno: >-
        `semver_compare` with `~1.x` is silently false
      kanon: An error, like `~1.2.3`
      reason: Safety
      policies: text.contains('semver_compare') && text.contains('~')
      symptom: kanon.result == 'error'
    - name: huge-quantities
      kyverno: The quantity `1000E` prints as `1`
      kanon: As `1e21`
      reason: Safety
    - name: base64-bytes
      kyverno: >-
        `base64_decode` keeps bytes that are not UTF-8 until it writes JSON
      kanon: They become U+FFFD at once
      reason: Design
      policies: text.contains('base64_decode')
    - name: function-panics
      kyverno: >-
        `map.*.f(...)` also calls `f` on nulls; several functions panic on the wrong type
      kanon: A result, or an error
      reason: Accepts more
      policies: classic && text.matches(r'\.\*\.[a-z_]+\(')
      symptom: kyverno.result == 'error'
    - name: cel-budget
      kyverno: Each CEL expression has a cost limit, and a GeneratingPolicy none
      kanon: >-
        [One budget](cel.md#limits) for each policy and request
      reason: Availability
      policies: >-
        !classic
      symptom: kyverno.message.contains('cost limit')
    - name: cel-libraries
      kyverno: The CEL libraries differ by kind; a bad literal `format` string refuses the policy
      kanon: Every kind has every pure library; an error when evaluated
      reason: Accepts more
      policies: >-
        !classic && text.contains('.format(')
    - name: json-marshal
      kyverno: >-
        `json.marshal` writes null as `0`, and a duration in nanoseconds
      kanon: >-
        `null`, and `"1s"`
      reason: Safety
      policies: text.contains('json.marshal')
      symptom: >-
        true
    - name: map-literal-keys
      kyverno: A CEL map literal takes a double or null as a key
      kanon: An error, as the specification says
      reason: Design

- title: Images
  changesVerdicts: true
  differences:
    - name: image-annotations
      kyverno: >-
        `required` trusts the outcome annotations, which a user can write
      kanon: Validation verifies again, from the cache
      reason: Safety
      policies: verifiesImages
    - name: registry-outage
      kyverno: A 429, a 5xx or wrong content from a registry counts as unsigned
      kanon: An error, which follows `failurePolicy`
      reason: Safety
      policies: verifiesImages
      symptom: kyverno.result == 'fail' && kanon.result == 'error'
    - name: image-cache
      kyverno: A pass is cached by tag, and the tag is resolved again for pinning
      kanon: It is cached by digest, and that digest is pinned
      reason: Safety
      policies: verifiesImages
    - name: ignored-image-constraints
      kyverno: >-
        Some constraints are ignored: `additionalExtensions`, `subjectExpression`, `roots` or `annotations` for some attestors, `validate` without attestations
      kanon: All are enforced
      reason: Safety
      policies: >-
        verifiesImages && text.matches('additionalExtensions|subjectExpression|"roots"|"annotations"|"validate"')
      symptom: kyverno.result == 'pass' && kanon.result == 'fail'
    - name: signed-annotations
      kyverno: An ImageValidatingPolicy compares `annotations` with the unsigned layer's
      kanon: With the signed payload's
      reason: Safety
      policies: >-
        family == 'ImageValidatingPolicy' && text.contains('"annotations"')
      symptom: >-
        true
    - name: empty-identities
      kyverno: A certificate with no alternative name matches any subject; an empty key trusts any keyless signer
      kanon: Refused
      reason: Safety
      policies: >-
        verifiesImages && text.matches('keyless|"publicKeys":""')
    - name: newest-attestation
      kyverno: A rule reads statements of one layout, and a policy that reads one statement gets any
      kanon: Both layouts count, and that one is the newest
      reason: Safety
      policies: verifiesImages && text.contains('attestations')
    - name: plain-registry-login
      kyverno: A registry at a private address gets its login over plain HTTP
      kanon: Only with `allowInsecureRegistry`
      reason: Safety
      policies: verifiesImages || text.contains('imageRegistry')
      symptom: kanon.message.contains('allowInsecureRegistry')
    - name: notary-strictness
      kyverno: A Notary signature may have an unknown critical header, and its certificate may vouch for itself by OCSP
      kanon: Refused; an error
      reason: Safety
      policies: verifiesImages && text.matches('[Nn]otary')
    - name: notary-subjects
      kyverno: A Notary attestation's subject is not checked; `extractPayload` returns an unverified referrer
      kanon: Checked; an error
      reason: Safety
      policies: verifiesImages && text.matches('[Nn]otary|extractPayload')
    - name: image-exceptions
      kyverno: An exception with `images` exempts the whole object
      kanon: Only those images
      reason: Safety
      policies: >-
        json.marshal(exceptions).contains('"images"') && !classic
      symptom: kyverno.result == 'skip'
    - name: namespaced-pull-secrets
      kyverno: A namespaced policy reads pull secrets and keys in any namespace
      kanon: In its own
      reason: Safety
      policies: namespaced && verifiesImages
      symptom: kanon.result == 'error' && kanon.message.contains('namespace')
    - name: signed-manifests
      kyverno: >-
        Signed manifests: ignored fields match anywhere, a zero value equals an absent one, a Secret's diff shows its data
      kanon: At the root or under `spec`; not in `securityContext`; redacted
      reason: Safety
      policies: >-
        text.contains('"manifests"')
      symptom: >-
        true
    - name: cosign-bundles
      kyverno: >-
        `type: Cosign` reads neither cosign 3's bundles nor, by default, referrers; `keyless` needs `rekor` or `roots`
      kanon: Both are read; with neither it means public Sigstore
      reason: Accepts more
      policies: verifiesImages
      symptom: kyverno.result == 'fail' && kanon.result == 'pass' && kyverno.message.contains('no signatures found')
    - name: key-hashes
      kyverno: A key whose curve needs another hash than SHA-256 needs `signatureAlgorithm`
      kanon: With the default, the key's usual hash works too
      reason: Accepts more
      policies: verifiesImages && text.contains('PUBLIC KEY')
    - name: vault-key-versions
      kyverno: A Vault key verifies with its first version, unless `VAULT_KEY_PREFIX` is set
      kanon: With its newest too
      reason: Accepts more
      policies: text.matches('(hashivault|openbao)://')
    - name: other-attestations
      kyverno: Another identity's attestation fails the rule; nested sets do not work for attestations
      kanon: It is ignored; they work
      reason: Accepts more
      policies: verifiesImages && text.contains('attestations')

- title: Without a cluster
  changesVerdicts: true
  differences:
    - name: offline-mutation-order
      kyverno: A classic policy validates before a MutatingPolicy has mutated
      kanon: All mutations come first
      reason: Correct
    - name: offline-nulls
      kyverno: A null field trips patterns and `has()`
      kanon: >-
        It is [absent](input-files.md#nulls), as on the API server
      reason: Correct
    - name: offline-namespaces
      kyverno: A Namespace among the resources is ignored, `namespaceObject` can be null, and the name label is missing
      kanon: It counts, and every Namespace exists and has that label
      reason: Correct
    - name: offline-plurals
      kyverno: A custom kind has one guessed plural, so a Gateway matches nothing
      kanon: Its CRD's, or any plausible one
      reason: Correct
    - name: offline-namespaced-policies
      kyverno: A namespaced CEL policy applies in every namespace
      kanon: Only in its own
      reason: Correct
    - name: test-result-kinds
      kyverno: >-
        `test` ignores a result's `kind`, and gives every element the first of `foreachValues`
      kanon: >-
        `kind` chooses among resources of one name; each element gets its own value
      reason: Correct
    - name: resources-as-policies
      kyverno: A resource file given as a policy is ignored, and a run that checks nothing is silent
      kanon: An error; a warning
      reason: Safety
    - name: broken-policy-files
      kyverno: >-
        `apply` drops a policy file with broken YAML or a schema error, ignores a missing resource file, and exits with 0
      kanon: An error, and 1
      reason: Safety
    - name: lower-case-kinds
      kyverno: >-
        A resource of `kind: pod` matches nothing, and passes
      kanon: An error
      reason: Safety
    - name: test-broken-policies
      kyverno: >-
        `test` passes the rows of a policy that does not compile
      kanon: An error
      reason: Safety
    - name: audit-warn
      kyverno: With `--audit-warn`, a classic policy's first rule decides for all, and a CEL policy's counts do not change
      kanon: Each result's own action decides
      reason: Safety
    - name: offline-api-calls
      kyverno: >-
        `apply` panics on an `apiCall` that lists a kind with no cluster
      kanon: An `error` result that says what to give
      reason: Accepts more
    - name: combined-flags
      kyverno: >-
        `--set` excludes `--values-file`; `--exceptions-within-resources` ignores `-e`
      kanon: All count
      reason: Accepts more

- title: Which requests are checked
  changesVerdicts: true
  differences:
    - name: own-namespace
      kyverno: Without `webhooks` in the ConfigMap, its own namespace is covered
      kanon: It is exempt
      reason: Availability
    - name: scaling-to-zero
      kyverno: Scaling to zero deletes the webhook configurations
      kanon: Only removing the release does, or `kanon serve --removeWebhooks`
      reason: Safety
    - name: other-versions
      kyverno: A policy for one version of a resource misses another version's writes, once a second policy names that
      kanon: It gets them converted
      reason: Safety
    - name: reinvocation
      kyverno: A MutatingPolicy's `reinvocationPolicy` is not registered
      kanon: It is
      reason: Safety
      policies: family == 'MutatingPolicy' && text.contains('IfNeeded')
      symptom: mutation
    - name: invalid-webhook
      kyverno: One policy's invalid webhook stops every registration
      kanon: That policy is not ready, and the others are registered
      reason: Safety
    - name: long-webhook-names
      kyverno: A shared webhook's path and name can grow invalid, and some policies run twice
      kanon: Long ones are hashed; each policy runs once
      reason: Availability
    - name: namespaced-webhooks
      kyverno: Some namespaced kinds' webhooks miss autogen's controllers, or served versions
      kanon: They cover them
      reason: Safety
      policies: namespaced && !classic && autogen
      symptom: >-
        !scan && workload && kyverno.result == 'pass'
    - name: unserved-kinds
      kyverno: A kind gets a webhook rule once it is served, so its first objects can get in unchecked
      kanon: >-
        It is [registered ahead](admission.md#webhook-configurations)
      reason: Safety
    - name: audited-images
      kyverno: An Audit `verifyImages` rule runs before the answer, and its error can refuse the request
      kanon: It runs after the answer
      reason: Availability
      policies: classic && verifiesImages && !enforces
      symptom: >-
        !scan && kyverno.result == 'fail'
    - name: slow-lookups
      kyverno: A slow lookup runs into the API server's timeout
      kanon: It ends just before, as a rule error
      reason: Design
      policies: lookups
    - name: http-blocklist
      kyverno: >-
        `--httpBlocklist` and `--httpAllowlist` cover CEL's `http`
      kanon: Also `apiCall.service`, redirects and IPv4-mapped addresses
      reason: Safety
      policies: >-
        text.contains('"service":')
      symptom: kanon.result == 'error' && kanon.message.contains('blocklist')
    - name: update-request-quota
      kyverno: Above `updateRequestThreshold`, everyone's triggers are dropped
      kanon: >-
        A namespace that has used [its quota](generate.md#updaterequests) has its requests refused
      reason: Availability
      policies: generates || mutatesExisting
    - name: missing-config-map
      kyverno: Without the ConfigMap there are no filters
      kanon: The last ones stay; a process that never saw any deletes nothing
      reason: Safety
    - name: filtered-custom-kinds
      kyverno: The filters `[Node,*,*]`, `[Event,*,*]` and the like hide custom resources of those names
      kanon: Only the built-in kinds
      reason: Safety
    - name: exact-native-policies
      kyverno: A generated native policy can exempt or select more than its source
      kanon: It is [exact, or not generated](native-policies.md)
      reason: Safety
      policies: >-
        text.matches('[vV]alidatingAdmissionPolicy|"generate":true|mutatingAdmissionPolicy')
    - name: native-policy-exemptions
      kyverno: A generated native policy ignores the ConfigMap's exemptions, and applies in an excluded namespace
      kanon: >-
        It [keeps them](native-policies.md#the-configmap), as further match conditions
      reason: Safety
      policies: >-
        text.matches('[vV]alidatingAdmissionPolicy|"generate":true|mutatingAdmissionPolicy')

- title: Accepting a policy
  changesVerdicts: false
  differences:
    - name: one-schema
      kyverno: Each version of a kind has its own schema
      kanon: >-
        One schema: every field and spelling works in every version
      reason: Accepts more
    - name: misspelt-values
      kyverno: A misspelt value of `operations`, `scope`, `matchPolicy`, `patchType` and the like is taken, and the rule never applies
      kanon: The policy does not compile
      reason: Safety
    - name: author-permissions
      kyverno: A namespaced policy may use any permission of the controllers
      kanon: >-
        [Only its author's](policy-checks.md#the-author-of-a-namespaced-policy)
      reason: Safety
      policies: namespaced && (lookups || generates || mutatesExisting || deletes)
    - name: offline-cluster-scoped-targets
      kyverno: Offline, a generate rule for a cluster-scoped kind needs a namespace
      kanon: It does not
      reason: Accepts more
    - name: accepted-blocks
      kyverno: Some `exclude` blocks that leave something to match, nested `foreach` context entries and variables in annotations are refused
      kanon: Accepted
      reason: Accepts more
    - name: every-check-runs
      kyverno: After an unknown kind or a changed generate target, no further check runs; permissions are checked for only some targets
      kanon: Every check runs
      reason: Safety
    - name: same-checks-offline
      kyverno: The CLI skips some of the webhook's checks
      kanon: Both make [the same checks](policy-checks.md)
      reason: Safety
    - name: lint-warnings
      kyverno: A policy that does not do what it says is accepted in silence
      kanon: It is accepted with up to 10 warnings from [lint](lint.md)
      reason: Safety
    - name: first-status
      kyverno: A new policy's status is written a moment later, and can collide with its author's next write
      kanon: It is written at once, and again only when it changes
      reason: Design
    - name: all-errors
      kyverno: The first error is reported
      kanon: All are, each under its field's path
      reason: Design
    - name: broken-cel-warnings
      kyverno: CEL that does not compile in a classic rule is accepted in silence
      kanon: With a warning, and a status condition
      reason: Safety
    - name: no-deprecation
      kyverno: The classic kinds and their old versions give deprecation warnings
      kanon: None
      reason: Design

- title: Command line
  changesVerdicts: false
  differences:
    - name: output-files
      kyverno: >-
        `apply -o` appends to a folder's files, and empties a file before reading the inputs
      kanon: It replaces them, after reading
      reason: Safety
    - name: cluster-dry-runs
      kyverno: With `--cluster`, a policy's `resource.Post` or `apiCall` can create objects
      kanon: The call is sent as a dry run
      reason: Safety
    - name: stable-rows
      kyverno: In some runs, `test` adds an `Excluded` row for a CronJob, and `podSecurity` lists controls in another order
      kanon: Never
      reason: Stable
    - name: unloadable-suites
      kyverno: >-
        `test` stops at a suite whose policies or resources cannot load, refuses old schemas, and does not run cleanup policies
      kanon: It goes on, loads them with a notice, and runs them
      reason: Accepts more
    - name: clean-output
      kyverno: >-
        `test -o`, `apply --stdin`, and `apply -o` with a report or exceptions mix documents with prose
      kanon: Standard output holds the documents alone
      reason: Accepts more
    - name: exception-kinds
      kyverno: >-
        `--generate-exceptions` writes a kind that does nothing for CEL policies
      kanon: It writes the kind that works
      reason: Accepts more
    - name: exception-images
      kyverno: >-
        `--generate-exceptions` turns the image `host:5000/app:1` into `host*`
      kanon: >-
        Into `host:5000/app*`
      reason: Safety
    - name: experimental-commands
      kyverno: >-
        `fix` and `oci` need `KYVERNO_EXPERIMENTAL`; `oci` stores classic policies only
      kanon: Always there; every kind
      reason: Accepts more
    - name: fix-documents
      kyverno: >-
        `fix` drops a file's other documents; `create` ignores a malformed flag
      kanon: They are kept; an error
      reason: Safety
    - name: concurrency-flags
      kyverno: >-
        `--concurrent` and `--continue-on-fail` choose
      kanon: >-
        Accepted: every core is used, and an error is always a result
      reason: Design

- title: Admission
  changesVerdicts: false
  differences:
    - name: malformed-review
      kyverno: A malformed AdmissionReview gets 417
      kanon: >-
        400
      reason: Design
    - name: secret-paths
      kyverno: Anyone who reaches the port gets verdicts, on fixed paths
      kanon: >-
        Only [registered paths](admission.md#who-gets-an-answer) are served, and they have a secret part
      reason: Safety
    - name: confined-webhooks
      kyverno: A Policy widens the webhook of all namespaces, and the API server evaluates its match conditions for them
      kanon: >-
        Its webhooks are [confined to its namespace](admission.md#namespaced-policies)
      reason: Availability
      policies: namespaced && classic
    - name: namespace-policy-size
      kyverno: A namespace may store any number of policies
      kanon: >-
        They may take [8 MiB](limits.md#memory)
      reason: Availability
      policies: namespaced
    - name: lost-lease
      kyverno: A lost Lease ends the process
      kanon: The controller stops, and waits to be elected again
      reason: Availability
    - name: renewed-ca
      kyverno: A renewed CA keeps its key
      kanon: It has a new key, and overlaps the old one
      reason: Availability
    - name: rate-limits
      kyverno: API calls are rate-limited by default, and several environment variables are required
      kanon: No limit; they have defaults
      reason: Accepts more
    - name: post-in-dry-runs
      kyverno: >-
        `resource.Post` writes during a dry run
      kanon: It is sent as a dry run
      reason: Safety
      policies: text.contains('resource.Post')
    - name: message-fallbacks
      kyverno: A missing variable loses a whole message; a failing `messageExpression` replaces `message`
      kanon: The text stays, with `<no value>`; `message` is used
      reason: Design

- title: Generating, mutating and deleting
  changesVerdicts: false
  differences:
    - name: fewer-update-requests
      kyverno: Every trigger, reconciliation and repair makes an UpdateRequest
      kanon: One for each policy and write, and none for reconciliations
      reason: Availability
      policies: generates || mutatesExisting
    - name: stored-writes-trigger
      kyverno: Any admission request triggers policies, and mutate-existing needs no permission to read the trigger
      kanon: >-
        Only [a write that the API server stored](generate.md#which-requests-count) does, once
      reason: Safety
      policies: generates || mutatesExisting
    - name: signed-ownership
      kyverno: Whoever copies a target's labels makes an object a target
      kanon: >-
        Labels count only with [a signature](generate.md#ownership)
      reason: Safety
      policies: generates
    - name: taken-over-targets
      kyverno: A synchronized rule deletes an object that it only took over
      kanon: The object loses its labels, and stays
      reason: Safety
      policies: synchronizes && classic
    - name: update-request-readers
      kyverno: The `view` role reads UpdateRequests, and the Secrets in them
      kanon: It does not
      reason: Safety
      policies: generates || mutatesExisting
    - name: retries
      kyverno: Failed work is tried 4 times
      kanon: >-
        10 times, and without end after an outage or for lack of a permission
      reason: Availability
      policies: generates || mutatesExisting
    - name: in-place-updates
      kyverno: A changed GeneratingPolicy deletes and recreates its targets
      kanon: They are updated in place, and keep their finalizers and owners
      reason: Safety
      policies: synchronizes && !classic
    - name: deleted-sources
      kyverno: A deleted source deletes all of the trigger's targets
      kanon: Only its own copies, which return with it
      reason: Safety
      policies: >-
        synchronizes && text.matches('"clone(List)?":\\{"|resource.(Get|List)')
    - name: defaulted-lookups
      kyverno: A failed lookup that a `default` covers can lead to a deletion
      kanon: It never does
      reason: Safety
      policies: >-
        synchronizes && text.contains('"default":')
    - name: unrepeatable-targets
      kyverno: A reconciliation rewrites targets that depend on the user, the old object or the clock
      kanon: It leaves them
      reason: Safety
      policies: synchronizes && !repeatable
    - name: generate-existing-on-create
      kyverno: >-
        `operations: [CREATE]` turns `generateExisting` off
      kanon: A reconciliation presents each trigger as a CREATE
      reason: Accepts more
      policies: >-
        classic && text.contains('"generateExisting":true') && text.contains('CREATE')
    - name: numeric-labels
      kyverno: One label that a variable makes a number or a boolean drops all of a target's own labels
      kanon: It becomes text, in annotations too
      reason: Accepts more
      policies: >-
        generates && text.matches(r'"labels":\{[^}]*\{\{')
    - name: write-chains
      kyverno: Writes can trigger each other without end
      kanon: A chain of 8 is stopped, with an event
      reason: Availability
      policies: >-
        text.contains('"skipBackgroundRequests":false')
    - name: waiting-mutations
      kyverno: A MutatingPolicy that waits for UPDATE or DELETE changes its targets when it is created, or after a refused request
      kanon: It does not
      reason: Safety
      policies: family == 'MutatingPolicy' && mutatesExisting
    - name: checked-deletions
      kyverno: A cleanup deletes whatever then has the name; a removed API or missing GlobalContextEntry counts as an answer
      kanon: >-
        Only the version that was checked, and [nothing in doubt](cleanup.md#what-keeps-an-object)
      reason: Safety
      policies: deletes
    - name: cleanup-exceptions
      kyverno: Exceptions do not reach cleanup policies or the TTL label, nor `resourceFilters` the label
      kanon: They do
      reason: Safety
      policies: deletes
    - name: selected-namespaces
      kyverno: Every Namespace passes a `namespaceSelector` in a cleanup policy's `match` or in an exception, so all are deleted or exempt
      kanon: The Namespace's own labels decide. What spares objects from a cleanup still spares every Namespace
      reason: Safety
      policies: >-
        deletes && text.contains('"Namespace"') && text.contains('namespaceSelector') ||
        classic && json.marshal(exceptions).contains('namespaceSelector')
    - name: compound-ttl
      kyverno: The TTL labels `1y1d` and `1.5d` are read as `1d` and `5d`
      kanon: They delete nothing
      reason: Safety
    - name: items-field
      kyverno: In CEL, an object to generate or mutate that has a field `items` is a list
      kanon: Only if it has no name
      reason: Safety
      policies: >-
        !classic && (generates || mutatesExisting) && text.contains('items')
    - name: lazy-global-context
      kyverno: Every controller loads every GlobalContextEntry
      kanon: Outside admission, on first use; without `managedFields`
      reason: Availability
      policies: text.matches('globalReference|globalContext')

- title: Reports, events and metrics
  changesVerdicts: false
  differences:
    - name: reports-on-change
      kyverno: Scans write EphemeralReports, and refresh every timestamp and event
      kanon: They write a report only when it changes; `timestamp` is the last change
      reason: Availability
    - name: fewer-ephemeral-reports
      kyverno: Every admission result passes through an EphemeralReport
      kanon: Only one that a scan cannot recompute
      reason: Availability
    - name: outlived-results
      kyverno: A result can outlive its rule's match or its exception
      kanon: It goes; an edited or deleted report is restored
      reason: Safety
    - name: most-severe-result
      kyverno: Of a rule's several results, the first is kept
      kanon: The most severe
      reason: Safety
      policies: classic && text.contains('verifyImages')
      symptom: scan && kanon.result == 'fail' && kyverno.result == 'pass'
    - name: native-policies-reported
      kyverno: A policy turned into a native one is no longer reported
      kanon: It is still scanned
      reason: Safety
      policies: isGenerated
      omission: scan
    - name: reports-exception-flags
      kyverno: The reports controller has its own exception flags
      kanon: It takes the admission Deployment's
      reason: Safety
      policies: size(exceptions) > 0 && !sameExceptionFlags
      symptom: scan && (kyverno.result == 'skip' || kanon.result == 'skip')
    - name: no-results-for-dry-runs
      kyverno: Dry runs and refused requests can leave events and results
      kanon: They leave none
      reason: Safety
    - name: redacted-secrets
      kyverno: A Secret's values can appear in messages
      kanon: >-
        `**REDACTED**`
      reason: Safety
    - name: needed-exceptions
      kyverno: An excepted rule is not run
      kanon: >-
        It is run once more without the exception, with its lookups, to tell [whether that is needed](compliance.md#exceptions)
      reason: Design
      policies: size(exceptions) > 0
    - name: spans
      kyverno: Each rule has its own span and duration
      kanon: A request has a span, and its time is shared among its results
      reason: Design
    - name: confirmed-results
      kyverno: Admission's results are reported without checking that the write happened
      kanon: >-
        Only once the stored versions [confirm the write](reports.md#results-that-a-scan-cannot-recompute)
      reason: Safety
    - name: event-namespaces
      kyverno: A cluster-wide policy's events in `default` quote resources of every namespace
      kanon: Those are in `kube-system`, with a summary in `default`
      reason: Safety
    - name: metric-series
      kyverno: Go runtime metrics, `controller_drop_total`, unbounded series
      kanon: >-
        None; [at most 10,000 series a metric](monitoring.md#metrics)
      reason: Design

- title: The chart
  changesVerdicts: false
  differences:
    - name: kept-crds
      kyverno: Uninstalling deletes the CRDs, and with them every policy
      kanon: They are kept
      reason: Safety
    - name: two-replicas
      kyverno: One admission replica, with no priority
      kanon: Two, with a PriorityClass
      reason: Availability
    - name: false-extra-args
      kyverno: >-
        `false` and `0` in `extraArgs` are dropped
      kanon: They are passed
      reason: Accepts more
    - name: refused-values
      kyverno: >-
        An empty `apiCallToken.audience`, or `"false"` for a switch, is taken
      kanon: Refused
      reason: Safety
