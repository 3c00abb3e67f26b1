//! Kubernetes' libraries.

use kanon_cel::Libraries;

use crate::fixture::{Recorder, check, check_with, env, pod};

#[test]
fn lists_and_regex() {
    check(
        r#"
        [[1, 2].sum(), [2, 1].min(), [1, 2].max(), [7, 7].indexOf(7), [7, 7].lastIndexOf(7)] => [3, 1, 2, 0, 1]
        dyn([1.5, 2.0]).sum() => 3.5
        ['a', 'b'].isSorted() && ![2, 1].isSorted() => true
        dyn([]).min() => error: min called on empty list
        ['a1b22'.find('[0-9]+')] + 'a1b22c3'.findAll('[0-9]+', 2) => ["1", "1", "22"]
        "#,
    );
}

#[test]
fn quantities() {
    check(
        r#"
        quantity('1Gi') == quantity('1024Mi') && quantity('1').isGreaterThan(quantity('999m')) => true
        quantity('1Ki').add(1).sub(quantity('5')).asInteger() => 1020
        quantity('500m').asApproximateFloat() => 0.5
        quantity('1.5').asInteger() => error: cannot convert value to integer
        [quantity('1').compareTo(quantity('2')), sign(quantity('3'))] => [-1, 1]
        isQuantity('1 GB') => false
        dyn(quantity('1')) == 1 => error: no such overload
        "#,
    );
}

#[test]
fn versions() {
    check(
        r#"
        semver('1.10.0').isGreaterThan(semver('1.9.0')) && semver('1.0.0-rc.1').isLessThan(semver('1.0.0')) => true
        semver('1.0.0+a') == semver('1.0.0+b') => true
        semver('v1.02', true) => semver("1.2.0")
        [isSemver('v1.0.0'), isSemver('v1', true), isSemver('1-rc', true)] => [false, true, false]
        semver('1.2') => error: No Major.Minor.Patch elements found
        "#,
    );
}

#[test]
fn urls() {
    check(
        r#"
        [url('HTTPS://u:p@[::1]:443/a b#f')].map(u, [u.getScheme(), u.getHost(), u.getHostname(), u.getPort(), u.getEscapedPath()]) => [["https", "[::1]:443", "::1", "443", "/a%20b"]]
        url('/p?x=1&x=a+b&y=%zz').getQuery() => {"x": ["1", "a b"]}
        ['a/b', 'https://a b/', 'https://h:1:2/', 'https://a[b/', 'https://h\\@g/', 'https://%41/', ''].exists(u, isURL(u)) => false
        url('https://h:x/') => error: URL parse error during conversion from string: parse "https://h:x/": invalid port ":x" after host
        "#,
    );
}

#[test]
fn addresses() {
    check(
        r#"
        cidr('10.1.2.3/8').masked() => cidr("10.0.0.0/8")
        ['10.255.0.1', '11.0.0.1', '::a00:1'].map(a, cidr('10.0.0.0/8').containsIP(a)) => [true, false, false]
        [cidr('::/0').containsCIDR('fd00::/8'), cidr('fd00::/8').containsCIDR('::/0')] => [true, false]
        [ip('169.254.0.1').isGlobalUnicast(), ip('ff02::1').isLinkLocalMulticast(), ip.isCanonical('2001:DB8::1')] => [false, true, false]
        isIP('010.0.0.1') || isCIDR('10.0.0.0/08') || isCIDR('10.0.0.0/33') => false
        ip('::ffff:1.2.3.4') => error: IPv4-mapped IPv6 address "::ffff:1.2.3.4" is not allowed
        "#,
    );
}

#[test]
fn formats() {
    check(
        r#"
        format.dns1123Label().validate('a.b') => optional.of(["must not contain dots"])
        format.named('dns1123LabelPrefix').value().validate('web-') => optional.none()
        format.named('nope') => optional.none()
        format.qualifiedName().validate('/a') => optional.of(["prefix part must be non-empty"])
        format.date().validate('2020-02-30') => optional.of(["invalid date"])
        [format.uuid(), format.byte(), format.labelValue(), format.dns1035Label()].map(f, f.validate('1234').hasValue()) => [true, false, false, true]
        "#,
    );
}

#[test]
fn authorizer() {
    let table = r#"
        authorizer.group('apps').resource('deployments').subresource('scale').namespace('n').name('d').labelSelector('a=b').check('get').reason() => "None get apps/deployments/scale n/d a=b"
        authorizer.serviceAccount('n', 'sa').path('/healthz').check('get').reason() => "Some((\"n\", \"sa\")) get /healthz// / "
        authorizer.requestResource.name('other').check('list').reason() => "None list /pods/ shop/other "
        ['get', 'list', 'break'].map(verb, authorizer.requestResource.check(verb).allowed()) => [true, false, false]
        [authorizer.path('/').check('break')].map(d, d.errored() ? d.error() : '') => ["broken"]
        authorizer.group('').resource(' ') => error: resource must not be empty
        authorizer.serviceAccount('n', 'A:b') => error: Invalid service account name
    "#;
    check_with(
        &env(Libraries::KUBERNETES | Libraries::AUTHORIZER),
        &pod(),
        &Recorder::default(),
        table,
    );
    check("authorizer => refused: undeclared reference to 'authorizer' (in container '')");
}

#[test]
fn mutations() {
    check(
        r#"
        Object{spec: Object.spec{a: 1, ?b: object.?nope}} => Object{"spec": Object.spec{"a": 1}}
        JSONPatch{op: 'add', path: '/' + jsonpatch.escapeKey('a/~b')}.path => "/a~1~0b"
        JSONPatch{op: 1} => refused: expected type of field 'op' is 'string' but provided type is 'int'
        JSONPatch{to: 'x'} => refused: undefined field 'to'
        Objects{} => refused: undeclared reference to 'Objects' (in container '')
        "#,
    );
}
