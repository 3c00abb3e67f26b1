use super::*;
use crate::Effect;
use crate::trace::ExceptionMiss;

fn exception(name: &str, kind: &str, fields: &[&str]) -> String {
    let reference = format!("policyRefs: [{{kind: {kind}, name: p}}]");
    document("PolicyException", &[&[reference.as_str()], fields].concat()).replacen(
        "name: p,",
        &format!("name: {name},"),
        1,
    )
}

fn excepting(exceptions: &[&[&str]]) -> String {
    let check = "validations: [{expression: \"object.spec.containers.all(c, c.image in exceptions.allowedImages)\", message: denied}]";
    let exceptions = exceptions
        .iter()
        .zip(["a", "b"])
        .map(|(fields, name)| exception(name, "ValidatingPolicy", fields));
    document("ValidatingPolicy", &[PODS, check]) + &exceptions.collect::<String>()
}

fn misses(fields: &[&str]) -> Vec<ExceptionMiss> {
    let (result, events) =
        Cluster::default().traced(&excepting(&[fields]), Stage::Validate, &create(POD));
    assert_eq!(outcome(&result.unwrap().rules[0]), "fail: denied");
    events
        .into_iter()
        .find_map(
            |event| if let Event::ExceptionEnded(misses) = event { Some(misses) } else { None },
        )
        .unwrap()
}

#[test]
fn an_exception_skips_the_policy() {
    let text = excepting(&[&[
        "matchConditions: [{name: c, expression: \"object.metadata.name == 'web'\"}]",
    ]]);
    assert_eq!(
        validate(&text, &create(POD)),
        "skip: rule is skipped due to policy exception: shop/a"
    );
}

#[test]
fn an_exception_for_another_kind_does_nothing() {
    let text = excepting(&[]) + &exception("a", "MutatingPolicy", &[]);
    assert_eq!(validate(&text, &create(POD)), "fail: denied");
}

#[test]
fn an_exception_ends_at_its_expiry() {
    assert_eq!(
        misses(&[&format!("expiresAt: '{NOW}'")]),
        [ExceptionMiss::Expired(NOW.parse().unwrap())]
    );
    assert!(
        validate(&excepting(&[&["expiresAt: '2030-01-01T00:00:01Z'"]]), &create(POD))
            .starts_with("skip")
    );
}

#[test]
fn a_miss_names_the_false_condition() {
    let found = misses(&[
        "matchConditions: [{name: a, expression: 'true'}, {name: b, expression: 'false'}]",
    ]);
    let [ExceptionMiss::ConditionFalse { path }] = &found[..] else { panic!("{found:?}") };
    assert_eq!(path.to_string(), "spec.matchConditions[1].expression");
}

#[test]
fn partial_exceptions_add_up_and_the_policy_still_runs() {
    assert_eq!(validate(&excepting(&[&["images: [redis]"]]), &create(POD)), "fail: denied");
    assert_eq!(
        validate(&excepting(&[&["images: [nginx]"], &["images: [redis]"]]), &create(POD)),
        "pass: success"
    );
}

#[test]
fn the_highest_priority_chooses_the_result() {
    let text = excepting(&[&[], &["reportResult: pass"]]);
    assert_eq!(
        validate(&text, &create(POD)),
        "skip: rule is skipped due to policy exception: shop/a, shop/b"
    );
    let text = text.replace("name: b,", "name: b, labels: {polex.kyverno.io/priority: '5'},");
    assert_eq!(
        validate(&text, &create(POD)),
        "pass: rule is passed due to policy exception: shop/a, shop/b"
    );
}

#[test]
fn a_failing_exception_is_an_error_unless_one_has_applied() {
    let failing: &[&str] = &["matchConditions: [{name: c, expression: object.x == 1}]"];
    assert_eq!(
        validate(&excepting(&[failing]), &create(POD)),
        "error: failed to load context: no such key: x"
    );
    assert!(validate(&excepting(&[&[], failing]), &create(POD)).starts_with("skip"));
}

#[test]
fn a_deleting_policy_spares_what_an_exception_may_protect() {
    let policy = document(
        "DeletingPolicy",
        &[
            "schedule: '* * * * *'",
            "matchConstraints: {resourceRules: [{apiGroups: [''], apiVersions: [v1], resources: [pods]}]}",
            "variables: [{name: app, expression: object.metadata.labels.app}]",
            "conditions: [{name: c, expression: \"variables.app == 'web'\"}]",
        ],
    );
    let run = |condition: &str| {
        let conditions = format!("matchConditions: [{{name: c, expression: \"{condition}\"}}]");
        let text = policy.clone() + &exception("a", "DeletingPolicy", &[&conditions]);
        let result = Cluster::default().results(&text, Stage::Delete, &create(POD)).remove(0);
        (result.outcome, result.effects)
    };
    assert_eq!(run("variables.app == 'db'"), (Outcome::Pass, vec![Effect::Delete]));
    assert_eq!(run("variables.app == 'web'"), (Outcome::Fail, vec![]));
    assert_eq!(run("not CEL"), (Outcome::Error, vec![]));
}

#[test]
fn a_deleting_policy_honours_an_exclusion_without_operations() {
    let rule = "apiGroups: [''], apiVersions: [v1], resources: [pods]";
    let constraints = format!(
        "matchConstraints: {{resourceRules: [{{{rule}}}], excludeResourceRules: [{{{rule}, resourceNames: [web]}}]}}"
    );
    let text = document("DeletingPolicy", &["schedule: '* * * * *'", &constraints]);
    assert_eq!(Cluster::default().verdict(&text, Stage::Delete, &create(POD)), "none");
    assert_eq!(
        Cluster::default().verdict(
            &text,
            Stage::Delete,
            &create(&POD.replace("name: web", "name: db"))
        ),
        "pass: resource matched"
    );
}
