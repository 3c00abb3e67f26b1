//! K206 to K211 in CEL.

use kanon_value::yaml;

use super::documents::{cel, on_kind, on_resource, table};
use super::{expect, now};
use crate::lint::admission_warnings;

const PODS: &str = "apiGroups: [''], apiVersions: [v1], operations: [CREATE], resources: [pods]";

fn each_container(test: &str, _: &str) -> String {
    on_resource("pods", &format!("object.spec.containers.all(c, {test})"))
}

#[test]
fn constant_tests() {
    table(
        each_container,
        &[
            ("c.name != 'a' || c.name != 'b'", "", &["K206 every value"]),
            ("c.name != 'a' || (c.tty || 'b' != c.name)", "", &["K206"]),
            ("!(c.name in ['a', 'b']) || !(c.name == 'c')", "", &["K206"]),
            ("!c.image.endsWith(':a') || !c.image.endsWith(':b')", "", &["K206"]),
            ("c.image.startsWith('a/') && c.image.startsWith('b/')", "", &["K206 no value"]),
            ("c.name != 'a' && c.name != 'b'", "", &[]),
            ("c.name != 'a' || c.image != 'b'", "", &[]),
            ("c.image.startsWith('a') && c.image.startsWith('ab')", "", &[]),
            ("!c.image.startsWith('a') || !c.image.endsWith('b')", "", &[]),
        ],
    );
    let both = "[{expression: \"object.kind == 'a'\"}, {expression: \"object.kind == 'b'\"}]";
    expect(&cel(PODS, &format!("validations: {both}")), &["K206 spec.validations:"]);
    expect(&on_resource("*:deployments/scale", "object.a != 1 || object.a != 2"), &["K206"]);
}

#[test]
fn quantities() {
    table(
        each_container,
        &[
            ("c.resources.limits.memory <= '2Gi'", "", &["K207 `2Gi`"]),
            ("'2' > c.resources.limits['cpu']", "", &["K207"]),
            ("c.resources.?limits.?cpu.orValue('0') < '4'", "", &["K207"]),
            ("c.resources.requests.cpu <= c.resources.limits.cpu", "", &["K207"]),
            ("string(c.resources.limits.cpu) < '500m'", "", &["K207"]),
            ("c.resources.limits.cpu == '1000m'", "", &["K207 as `1`"]),
            ("c.resources.limits.memory == '2Gi'", "", &[]),
            ("quantity(c.resources.limits.cpu).isLessThan(quantity('2'))", "", &[]),
            ("c.livenessProbe.httpGet.port < 1024 && c.name < 'm'", "", &[]),
        ],
    );
}

#[test]
fn globs_and_regular_expressions() {
    table(
        each_container,
        &[
            ("c.image != '*:latest'", "", &["K208 is a glob"]),
            ("c.name != 'web-?'", "", &["K208"]),
            ("c.image in ['a', 'b/*']", "", &["K208 `b/*`"]),
            ("['a/*'].exists(it, c.image.startsWith(it))", "", &["K208"]),
            ("c.name == '^[a-z]+$'", "", &["K208 is a regular expression"]),
            ("c.image.matches('corp/*')", "", &["K208 read as a regular expression"]),
            ("request.userInfo.username != 'system:*'", "", &["K208"]),
            ("c.image.matches('^corp/.*$') && c.name.matches('^[a-z-]*$')", "", &[]),
            ("!c.image.contains('*') && !('--hosts=a*' in c.args)", "", &[]),
            ("c.image.matches('^' + c.name + '/*')", "", &[]),
        ],
    );
    table(
        on_resource,
        &[
            (
                "rbac.authorization.k8s.io:roles",
                "object.rules.all(r, !('*' in r.verbs) && !('pods/*' in r.resources))",
                &[],
            ),
            ("networking.k8s.io:ingresses", "object.spec.rules[0].host != '*.a.com'", &[]),
            ("batch:cronjobs", "object.spec.schedule != '*/1 * * * *'", &[]),
        ],
    );
    let rule = format!("{PODS}, resourceNames: ['web-*']");
    expect(&cel(&rule, "validations: [{expression: 'true'}]"), &["K208 resourceNames[0]"]);
}

#[test]
fn lists() {
    table(
        each_container,
        &[
            ("c.name == ['a', 'b']", "", &["K209"]),
            ("c.args in ['a', 'b']", "", &["K209"]),
            ("c.args.startsWith('a')", "", &["K209"]),
            ("c.args == 'a'", "", &["K204"]),
            ("c.args == ['a'] || c.args in [['b'], ['c']] || 'a' in c.args", "", &[]),
        ],
    );
}

#[test]
fn enums() {
    table(
        each_container,
        &[
            ("c.imagePullPolicy == 'always'", "", &["K210 did you mean `Always`"]),
            ("c.?imagePullPolicy.orValue('') in ['Never', 'Daily']", "", &["K210 one of"]),
            ("request.operation != 'delete'", "", &["K210"]),
            ("c.?imagePullPolicy.orValue('unset') in ['unset', '', 'Never']", "", &[]),
            ("c.imagePullPolicy + '!' == 'Never!'", "", &[]),
            ("c.imagePullPolicy.lowerAscii() == 'always'", "", &[]),
        ],
    );
    let warnings =
        |test| admission_warnings(&yaml::parse(&each_container(test, "")).unwrap(), now());
    assert_eq!(warnings("c.imagePullPolicy == 'always'").len(), 1);
    assert_eq!(warnings("c.imagePullPolicy == 'Daily'").len(), 0);

    let mutation = "Object{spec: Object.spec{dnsPolicy: 'none'}}";
    let mutations = format!(
        "mutations: [{{patchType: ApplyConfiguration, applyConfiguration: {{expression: \"{mutation}\"}}}}]"
    );
    expect(&cel(PODS, &mutations).replace("Validating", "Mutating"), &["K210 `None`"]);
}

#[test]
fn messages() {
    table(
        |field, text| {
            cel(PODS, &format!("validations: [{{expression: 'true', {field}: \"{text}\"}}]"))
        },
        &[
            ("message", "{{object.metadata.name}} is bad", &["K211"]),
            ("messageExpression", "'{{ object.kind }} is bad'", &["K211"]),
            ("message", "render {{ }} and {{ .Values.a }} first", &[]),
        ],
    );
    let validate =
        "validate: {message: '{{ request.name }}', cel: {expressions: [{expression: 'true'}]}}";
    expect(&on_kind("Pod", validate), &["K211 validate.message"]);
}

#[test]
fn native_policies() {
    let validations =
        "validations: [{expression: \"object.spec.dnsPolicy != 'none'\", message: '{{ a }}'}]";
    let native = cel(PODS, validations).replace(
        "policies.kyverno.io/v1, kind: ValidatingPolicy",
        "admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy",
    );
    expect(&native, &["K210", "K211"]);
}
