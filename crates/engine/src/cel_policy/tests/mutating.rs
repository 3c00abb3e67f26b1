use proptest::prelude::*;

use super::*;
use crate::Effect;

const EVERYTHING: &str = "matchConstraints: {resourceRules: [{apiGroups: ['*'], apiVersions: ['*'], resources: ['*'], operations: ['*']}]}";
const LABEL: &str = "Object{metadata: Object.metadata{labels: {'seen': 'yes'}}}";

fn mutations(expressions: &[&str]) -> String {
    let mutation = |source: &&str| match source.starts_with('[') {
        true => format!("{{patchType: JSONPatch, jsonPatch: {{expression: \"{source}\"}}}}"),
        false => format!(
            "{{patchType: ApplyConfiguration, applyConfiguration: {{expression: \"{source}\"}}}}"
        ),
    };
    format!("mutations: [{}]", expressions.iter().map(mutation).collect::<Vec<_>>().join(", "))
}

/// The object afterwards, or the result if it did not pass.
fn mutate_in(cluster: &Cluster, fields: &[&str], request: &Request) -> Result<Value, String> {
    let result =
        cluster.traced(&document("MutatingPolicy", fields), Stage::Mutate, request).0.unwrap();
    match &result.rules[0] {
        passed if passed.outcome == Outcome::Pass => {
            Ok(result.patched.unwrap_or_else(|| request.object.clone()))
        }
        other => Err(outcome(other)),
    }
}

fn mutate(expressions: &[&str], object: &str) -> Result<Value, String> {
    mutate_in(&Cluster::default(), &[EVERYTHING, &mutations(expressions)], &create(object))
}

fn containers(items: &str) -> String {
    format!(
        "Object{{spec: Object.spec{{containers: [{}]}}}}",
        items.replace('<', "Object.spec.containers{").replace('>', "}")
    )
}

fn merged_names(live: &[&str], patch: &[&str]) -> Vec<String> {
    let list = |names: &[&str], item: fn(&&str) -> String| {
        names.iter().map(item).collect::<Vec<_>>().join(", ")
    };
    let pod =
        POD.replace("{name: a, image: nginx}", &list(live, |name| format!("{{name: {name}}}")));
    let pod =
        mutate(&[&containers(&list(patch, |name| format!("<name: '{name}'>")))], &pod).unwrap();
    pod.list_at(&["spec", "containers"])
        .iter()
        .map(|container| container.str_at(&["name"]).into())
        .collect()
}

#[test]
fn lists_merge_by_all_their_keys() {
    let pod =
        POD.replace("image: nginx", "image: nginx, ports: [{containerPort: 53, protocol: TCP}]");
    let port = |fields| format!("Object.spec.containers.ports{{containerPort: 53, {fields}}}");
    let patch = containers(&format!(
        "<name: 'a', ports: [{}, {}]>",
        port("name: 'tcp'"),
        port("protocol: 'UDP'")
    ));
    let ports =
        "[{containerPort: 53, protocol: TCP, name: tcp}, {containerPort: 53, protocol: UDP}]";
    assert_eq!(
        *mutate(&[&patch], &pod).unwrap().at(&["spec", "containers"]),
        parse(&format!("[{{name: a, image: nginx, ports: {ports}}}]"))
    );
}

#[test]
fn new_items_go_before_the_next_patched_one() {
    assert_eq!(merged_names(&["a", "b"], &["c"]), ["a", "b", "c"]);
    assert_eq!(merged_names(&["a", "b"], &["c", "b"]), ["a", "c", "b"]);
    assert_eq!(merged_names(&["a", "b", "c"], &["c", "a"]), ["b", "c", "a"]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_merge_loses_nothing_and_keeps_both_orders(
        live in proptest::sample::subsequence(vec!["a", "b", "c", "d", "e"], 0..=5).prop_shuffle(),
        patch in proptest::sample::subsequence(vec!["a", "b", "c", "d", "e"], 1..=5).prop_shuffle(),
    ) {
        let merged = merged_names(&live, &patch);
        let (patched, kept): (Vec<&str>, Vec<&str>) = merged.iter().map(String::as_str).partition(|name| patch.contains(name));
        prop_assert_eq!(&patched, &patch);
        prop_assert_eq!(kept, live.into_iter().filter(|name| !patch.contains(name)).collect::<Vec<_>>());
    }
}

#[test]
fn a_patch_must_fit_the_schema() {
    for (patch, cause) in [
        (
            "Object{spec: Object.spec{hostPid: true}}".into(),
            ".spec.hostPid: field not declared in schema",
        ),
        (
            "Object{spec: Object.spec{hostPID: 'yes'}}".into(),
            ".spec.hostPID: expected a boolean, got string",
        ),
        ("Object{spec: Object.metadata{}}".into(), "type mismatch"),
        (containers("<name: 'a'>, <name: 'a'>"), "duplicate entries"),
    ] {
        let error = mutate(&[&patch], POD).unwrap_err();
        assert!(
            error.starts_with("error: failed to evaluate policy") && error.contains(cause),
            "{error}"
        );
    }
}

#[test]
fn an_atomic_list_needs_server_side_apply() {
    let patch = containers("<name: 'a', args: ['-v']>");
    assert!(
        mutate(&[&patch], POD)
            .unwrap_err()
            .contains("may not mutate atomic arrays, maps or structs: .spec.containers[0].args")
    );
    let fields = [EVERYTHING, "evaluation: {useServerSideApply: true}", &mutations(&[&patch])];
    let pod = mutate_in(&Cluster::default(), &fields, &create(POD)).unwrap();
    assert_eq!(*pod.at(&["spec", "containers"]), parse("[{name: a, image: nginx, args: [-v]}]"));
}

#[test]
fn a_custom_list_merges_by_its_definition_or_not_at_all() {
    let list = "{type: array, x-kubernetes-list-type: set, items: {type: string}}";
    let schema = format!(
        "{{type: object, properties: {{spec: {{type: object, properties: {{tags: {list}}}}}}}}}"
    );
    let definition = format!(
        "{{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {{name: widgets.example.com}},
          spec: {{versions: [{{name: v1, schema: {{openAPIV3Schema: {schema}}}}}]}}}}"
    );
    let fields = [EVERYTHING, &mutations(&["Object{spec: Object.spec{tags: ['b']}}"])];
    let widget = controller("example.com/v1", "Widget", "{tags: [a]}");
    assert_eq!(
        *mutate_in(&Cluster::of(&[&definition]), &fields, &widget).unwrap().at(&["spec", "tags"]),
        parse("[a, b]")
    );
    assert!(
        mutate_in(&Cluster::default(), &fields, &widget)
            .unwrap_err()
            .contains("the schema of Widget is not known")
    );
}

#[test]
fn each_mutation_sees_the_last_and_variables_are_evaluated_once() {
    let copy = "[JSONPatch{op: 'replace', path: '/metadata/labels/copy', value: object.metadata.labels.app + variables.app}]";
    let rename =
        "[JSONPatch{op: 'replace', path: '/metadata/labels/app', value: variables.app + '2'}]";
    let fields = [
        EVERYTHING,
        "variables: [{name: app, expression: object.metadata.labels.app}]",
        &mutations(&[rename, copy]),
    ];
    let pod = mutate_in(&Cluster::default(), &fields, &create(POD)).unwrap();
    assert_eq!(*pod.at(&["metadata", "labels"]), parse("{app: web2, copy: web2web}"));
}

#[test]
fn a_failed_test_leaves_the_object_and_a_bad_path_is_an_error() {
    let guarded = "[JSONPatch{op: 'remove', path: '/spec'}, JSONPatch{op: 'test', path: '/kind', value: 'Node'}]";
    assert_eq!(mutate(&[guarded], POD), Ok(parse(POD)));
    assert!(
        mutate(&["[JSONPatch{op: 'add', path: '/a/b', value: 1}]"], POD)
            .unwrap_err()
            .contains("JSON Patch")
    );
}

#[test]
fn autogen_nests_an_apply_configuration() {
    let patch = "Object {spec: Object.spec{containers: object.spec.containers.map(c, Object.spec.containers{name: c.name, tty: true})}}";
    let template = "{jobTemplate: {spec: {template: {spec: {containers: [{name: a}]}}}}}";
    let job = mutate_in(
        &Cluster::default(),
        &[PODS, &mutations(&[patch])],
        &controller("batch/v1", "CronJob", template),
    );
    assert_eq!(
        *job.unwrap().at(&["spec"]),
        parse(&template.replace("name: a", "name: a, tty: true"))
    );
}

#[test]
fn a_scan_fails_what_it_would_change() {
    let scan = |object: &str| {
        let request = Request { origin: Origin::Scan, ..create(object) };
        mutate_in(&Cluster::default(), &[PODS, &mutations(&[LABEL])], &request).map(drop)
    };
    assert_eq!(scan(POD), Err("fail: mutation is not applied".into()));
    assert_eq!(scan(&POD.replace("app: web", "seen: 'yes'")), Ok(()));
}

fn config_maps() -> Cluster {
    let map = |namespace, name| {
        format!(
            "{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}, namespace: {namespace}}}}}"
        )
    };
    let bank = "{apiVersion: v1, kind: Namespace, metadata: {name: bank, labels: {tier: gold}}}";
    Cluster::of(&[&map("shop", "web"), &map("shop", "db"), &map("bank", "web"), bank])
}

fn existing(kind: &str, targets: &str, patch: &str) -> String {
    let targets = format!("targetMatchConstraints: {{{targets}}}");
    document(
        kind,
        &[PODS, "evaluation: {mutateExisting: {enabled: true}}", &targets, &mutations(&[patch])],
    )
}

const MAPS: &str = "resourceRules: [{apiGroups: [''], apiVersions: [v1], resources: [configmaps]}]";

fn labelled(text: &str, request: &Request) -> Vec<String> {
    let effects = config_maps()
        .results(text, Stage::MutateExisting, request)
        .into_iter()
        .flat_map(|result| result.effects);
    let name = |effect| match effect {
        Effect::MutateTarget { patched, .. }
            if patched.str_at(&["metadata", "labels", "seen"]) == "yes" =>
        {
            ObjectName::of(&patched).to_string()
        }
        other => panic!("{other:?}"),
    };
    effects.map(name).collect()
}

#[test]
fn targets_come_from_constraints_or_an_expression() {
    let found = |kind, targets: &str| labelled(&existing(kind, targets, LABEL), &create(POD));
    assert_eq!(found("MutatingPolicy", MAPS), ["shop/web", "shop/db", "bank/web"]);
    assert_eq!(found("NamespacedMutatingPolicy", MAPS), ["shop/web", "shop/db"]);
    assert_eq!(
        found(
            "MutatingPolicy",
            &format!("{MAPS}, namespaceSelector: {{matchLabels: {{tier: gold}}}}")
        ),
        ["bank/web"]
    );
    let own = "expression: \"resource.Get('v1', 'configmaps', object.metadata.namespace, object.metadata.name)\"";
    assert_eq!(found("MutatingPolicy", own), ["shop/web"]);
}

#[test]
fn only_a_matching_trigger_reaches_targets_and_is_not_changed_itself() {
    let text = existing("MutatingPolicy", MAPS, LABEL);
    assert!(labelled(&text, &controller("v1", "Service", "{}")).is_empty());
    assert_eq!(config_maps().verdict(&text, Stage::Mutate, &create(POD)), "none");
}

#[test]
fn a_target_is_never_moved_and_a_failed_list_is_an_error() {
    let moving = existing(
        "NamespacedMutatingPolicy",
        MAPS,
        "Object{metadata: Object.metadata{namespace: 'bank'}}",
    );
    let results = config_maps().results(&moving, Stage::MutateExisting, &create(POD));
    assert!(
        results.len() == 2
            && results.iter().all(|result| is_error(result, "may not change a target's")),
        "{results:?}"
    );
    let down = Cluster { is_down: true, ..config_maps() };
    let results =
        down.results(&existing("MutatingPolicy", MAPS, LABEL), Stage::MutateExisting, &create(POD));
    assert!(is_error(&results[0], "connection refused"));
}

#[test]
fn without_named_targets_the_match_conditions_choose_them() {
    let fields = [
        &format!("matchConstraints: {{{MAPS}}}").replace("]}]", "], operations: [CREATE]}]"),
        "matchConditions: [{name: c, expression: \"object.metadata.name == 'web'\"}]",
        "evaluation: {mutateExisting: {enabled: true}}",
        &mutations(&[LABEL]),
    ];
    let trigger = controller("v1", "ConfigMap", "{}");
    assert_eq!(labelled(&document("MutatingPolicy", &fields), &trigger), ["shop/web", "bank/web"]);
}

#[test]
fn mutations_cannot_grow_an_object_without_end() {
    let copy = |n| {
        format!(
            "{{patchType: JSONPatch, jsonPatch: {{expression: \"[JSONPatch{{op: 'copy', from: '/long', path: '/copy{n}'}}]\"}}}}"
        )
    };
    let listed = format!("mutations: [{}]", (0..20).map(copy).collect::<Vec<_>>().join(", "));
    let set = policies(&document("MutatingPolicy", &[PODS, &listed]));
    let (mut request, cluster, settings) = (create(POD), Cluster::default(), Settings::default());
    request.object.set_at(&["long"], "x".repeat(1 << 20));
    let results = Evaluation::new(&set, &request, &cluster, &settings).run(Stage::Mutate, |_| true);
    assert!(is_error(&results[0].rules[0], "larger than 16 MiB"));
}

#[test]
fn a_pod_does_not_get_again_what_was_appended_to_its_template() {
    let append =
        "[JSONPatch{op: 'add', path: '/spec/containers/-', value: {'name': 'b', 'image': 'x'}}]";
    let containers = |listed: &str| {
        let pod =
            create(&format!("{{apiVersion: v1, kind: Pod, spec: {{containers: [{listed}]}}}}"));
        let mutated = mutate_in(&Cluster::default(), &[PODS, &mutations(&[append])], &pod);
        mutated.unwrap().list_at(&["spec", "containers"]).len()
    };
    assert_eq!(containers("{name: a, image: x}"), 2);
    assert_eq!(containers("{name: b, image: x, imagePullPolicy: Always}"), 1);
    assert_eq!(containers("{name: b, image: other}"), 2);
}
