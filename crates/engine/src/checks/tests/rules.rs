use kanon_value::{Value, value};

use super::{assert_table, in_cluster};

/// A policy with one rule that has `fields`. The key `spec` among them is for the policy.
fn policy(kind: &str, mut fields: Value) -> Value {
    let mut spec = fields.remove_at(&["spec"]).unwrap_or_default();
    fields.set_at(&["name"], "rule");
    if fields.get("match").is_none() {
        fields.set_at(&["match"], value!({"any": [{"resources": {"kinds": ["ConfigMap"]}}]}));
    }
    if ["validate", "mutate", "generate", "verifyImages"].iter().all(|it| fields.get(it).is_none())
    {
        fields.set_at(&["validate", "deny"], value!({}));
    }
    spec.set_at(&["rules"], vec![fields]);
    let namespace = if kind == "Policy" { "home" } else { "" };
    let metadata = value!({"name": "test", "namespace": namespace});
    value!({"apiVersion": "kyverno.io/v1", "kind": kind, "metadata": metadata, "spec": spec})
}

fn assert_rules(kind: &str, table: &str) {
    assert_table(table, |fields| in_cluster(&policy(kind, fields), None, "secrets"));
}

#[test]
fn policy_wide_fields() {
    assert_rules(
        "ClusterPolicy",
        "
        spec: {} => ok
        spec: {backgrund: false} => error: spec.backgrund
        spec: {admission: false, background: false} => error: disabling both
        spec: {admission: false}, mutate: {patchStrategicMerge: {}} => error: only allowed with validation
        spec: {webhookTimeoutSeconds: 31} => error: Invalid value: 31: the timeout
        spec: {failurePolicy: Fail, webhookConfiguration: {failurePolicy: Fail}} => error: remove the deprecated
        spec: {validationFailureAction: enforce} => warning: use Enforce/Audit
        spec: {validationFailureActionOverrides: [{action: Audit, namespaces: [a]}, {action: Enforce, namespaces: [b]}]} => ok
        spec: {validationFailureActionOverrides: [{action: Audit, namespaces: [ab]}, {action: Enforce, namespaces: ['a*']}]} => error: 'a*' matches with namespace 'ab'
        ",
    );
}

#[test]
fn variables() {
    assert_rules(
        "ClusterPolicy",
        "
        validate: {message: '{{ request.userInfo.username }}', deny: {}} => error: spec.background=false
        spec: {background: false}, validate: {message: '{{ request.userInfo }}', deny: {}} => ok
        validate: {message: '{{ request.object.serviceAccountName }}', deny: {}} => ok
        validate: {message: '{{ request.object.items[?serviceAccountName] }}', deny: {}} => ok
        validate: {message: '{{ to_upper(''request.userInfo'') }}', deny: {}} => ok
        validate: {message: '{{ request. userInfo }}', deny: {}} => error: spec.background=false
        validate: {message: '$(x) {{ typo }}', deny: {}} => error: variable typo must
        validate: {pattern: {a: b, c: $(../a), d: '\\$(HOME)'}} => ok
        mutate: {patchStrategicMerge: {a: $(HOME)}} => error: reference $(HOME) not resolved
        context: [{name: known, variable: {value: 1}}], validate: {message: '{{ known }}', deny: {}} => ok
        context: [{name: a, variable: {value: 1}}, {name: ab, variable: {value: 1}}, {name: c, configMap: {name: c, namespace: d}}], validate: {message: '{{ ac }} {{ c.data.x }}', deny: {}} => ok
        context: [{name: b, variable: {value: 1}}, {name: a, configMap: {name: c, namespace: d}}], validate: {message: '{{ a.spec }}', deny: {}} => error: context entry [b a.data a.metadata]
        validate: {message: '{{ element.name }}', deny: {}} => error: outside of foreach
        match: {resources: {kinds: [Pod], names: ['{{ request.name }}']}} => error: in match section
        match: {resources: {kinds: [Pod]}, clusterRoles: [a]} => error: invalid variable used at path: spec/rules[0]/match/clusterRoles
        mutate: {targets: [{apiVersion: v1, kind: Pod, name: '{{ target.name }}'}], patchStrategicMerge: {}} => error: variable target.name must
        mutate: {targets: [{apiVersion: v1, kind: Pod}], patchStrategicMerge: {a: '{{ target.b }}'}} => ok
        context: [{name: request.a, variable: {value: 1}}] => error: pre-defined variable request
        context: [{name: a, variable: {value: 1, default: 2}}] => error: only when a jmesPath
        context: [{name: a, configMap: {name: b}}] => error: a namespace is required
        preconditions: [{key: a, operator: Equals}] => error: missing or misspelled
        preconditions: {all: [{key: '{{ request.operation }}', operator: AnyIn, value: [PATCH]}]} => error: unknown value 'PATCH'
        validate: {deny: {conditions: [{key: a, operator: In, value: [a]}]}} => warning: AllIn
        ",
    );
}

#[test]
fn matching() {
    assert_rules(
        "ClusterPolicy",
        "
        match: {any: [{resources: {names: [a]}}]} => error: the kind attribute is mandatory
        match: {any: [{resources: {kinds: [Pod]}}], resources: {kinds: [Pod]}} => error: any/all together
        match: {resources: {kinds: [Pod], selector: {}}} => error: requirements are not specified
        match: {resources: {kinds: [Pod]}}, exclude: {resources: {kinds: [Pod, Job]}} => error: empty set
        match: {resources: {kinds: [Pod]}}, exclude: {resources: {operations: [DELETE]}} => ok
        match: {resources: {kinds: [Nope]}} => warning: GVK to GVR for kinds Nope
        match: {resources: {kinds: [Pod/exec]}} => error: background scan enabled with subresource
        match: {resources: {kinds: ['*']}} => error: not allowed in background mode
        spec: {background: false}, match: {resources: {kinds: ['*']}}, validate: {pattern: {spec: {}}} => error: only deal with the metadata
        spec: {background: false}, exclude: {roles: [a]} => error: namespace:name
        spec: {background: false}, exclude: {subjects: [{kind: ServiceAccount, name: a}]} => error: namespace is required
        ",
    );
}

#[test]
fn bodies() {
    assert_rules(
        "ClusterPolicy",
        "
        validate: {message: a} => error: one of pattern
        validate: {pattern: {}, deny: {}} => error: only one of pattern
        validate: {pattern: {a: [{+(b): c}]}} => error: pattern.a[0].+(b): unsupported anchor
        validate: {anyPattern: [{^(a): b}]} => error: value of type list
        validate: {foreach: [{list: request.a, foreach: [{deny: {}}]}]} => error: foreach.list is required
        validate: {pattern: {metadata: {labels: {a: true}}}} => error: only string values
        validate: {pattern: {spec: {replicas: 1}}} => warning: scale subresource
        celPreconditions: [{name: a, expression: 'true'}] => error: only be used with validate.cel
        validate: {cel: {expressions: [{expression: 'true'}], paramKind: {apiVersion: v1, kind: Pod}}} => error: paramRef is required
        validate: {cel: {expressions: [{expression: 'has(object.data.a) && has(object.metadata.name)'}]}} => ok
        validate: {cel: {expressions: [{expression: 'has(oldObject.metadata.nme)'}]}} => warning: undefined field 'nme';
        validate: {podSecurity: {level: baseline, exclude: [{controlName: Volume Types}]}} => error: at the given level
        validate: {podSecurity: {level: baseline, exclude: [{controlName: Sysctls, values: [a]}]}} => error: spec.rules[0].podSecurity.exclude[0].restrictedField: Forbidden: restrictedField is required
        mutate: {patchStrategicMerge: {}, patchesJson6902: '[]'} => error: only one of
        mutate: {patchesJson6902: '[{op: remove, path: \"/{{ request.name }}\"}]'} => ok
        mutate: {patchesJson6902: '[{op: add, path: a, value: \"{{ request.name }}\"}]'} => error: forward slash
        mutate: {mutateExistingOnPolicyUpdate: true, patchStrategicMerge: {}} => error: targets has to be specified
        verifyImages: [{imageReferences: [a]}] => error: mutateDigest must be set to false
        verifyImages: [{image: a, failureAction: Enforce, attestors: [{entries: [{keyless: {issuer: b, subject: c}}]}]}] => ok
        verifyImages: [{image: a, failureAction: Enforce, attestors: [{entries: [{attestor: {count: 2, entries: [{keys: {kms: b}}]}}]}]}] => error: Count cannot exceed
        generate: {apiVersion: v1, kind: Pod, name: a, data: {}} => error: namespace must be set
        generate: {apiVersion: v1, kind: Node, name: a, namespace: b, data: {}} => error: must not be set
        generate: {apiVersion: v1, kind: Node, name: a, data: {(b): c}} => error: anchors not supported
        generate: {namespace: a, cloneList: {namespace: b, kinds: [v1/Pod, v1/Node]}} => error: mixed scope
        ",
    );
}

#[test]
fn a_namespaced_policy_stays_at_home() {
    assert_rules(
        "Policy",
        "
        generate: {apiVersion: v1, kind: Pod, name: a, namespace: home, clone: {namespace: home, name: b}} => ok
        generate: {apiVersion: v1, kind: Pod, name: a, namespace: away, data: {}} => error: cannot generate resources in other
        generate: {foreach: [{list: request.a, apiVersion: v1, kind: Pod, name: a, namespace: away, data: {}}]} => error: cannot generate resources in other
        generate: {apiVersion: v1, kind: Pod, name: a, namespace: home, clone: {namespace: away, name: b}} => error: cannot clone
        generate: {namespace: home, cloneList: {namespace: away, kinds: [v1/Pod]}} => error: cannot clone
        generate: {apiVersion: v1, kind: Node, name: a, data: {}} => error: must be a namespaced resource
        mutate: {targets: [{apiVersion: v1, kind: Pod, namespace: away}], patchStrategicMerge: {}} => error: targets[0].namespace
        context: [{name: a, configMap: {name: b, namespace: away}}] => error: other namespaces
        match: {resources: {kinds: [Pod], namespaces: [away]}} => error: Filtering namespaces
        match: {resources: {kinds: [Node]}} => error: Cluster wide resource 'Node'
        ",
    );
}

#[test]
fn a_missing_right_comes_with_the_role_that_grants_it() {
    assert_rules(
        "ClusterPolicy",
        "
        generate: {apiVersion: v1, kind: Secret, name: a, namespace: b, data: {}} => error: background requires permissions get,create for resource v1/Secret in namespace b
        generate: {namespace: a, synchronize: true, cloneList: {namespace: b, kinds: [v1/Pod, v1/Secret]}} => error: aggregate-to-admission-controller
        mutate: {targets: [{apiVersion: v1, kind: Secret}], patchStrategicMerge: {}} => error: - secrets
        match: {resources: {kinds: [Secret]}} => warning: reports requires permissions get,list,watch
        ",
    );
}

#[test]
fn an_update_keeps_what_ties_a_generate_rule_to_its_targets() {
    let generate = value!({"apiVersion": "v1", "kind": "Node", "name": "a", "data": {}});
    let old = policy("ClusterPolicy", value!({"generate": generate}));
    assert_table(
        "
        generate: {apiVersion: v1, kind: Node, name: a, data: {b: c}, synchronize: true} => ok
        generate: {apiVersion: v1, kind: Node, name: b, data: {}} => warning: stale targets
        generate: {apiVersion: v1, kind: Node, name: a, data: {}}, preconditions: [] => error: immutable fields
        ",
        |fields| in_cluster(&policy("ClusterPolicy", fields), Some(&old), ""),
    );
}
