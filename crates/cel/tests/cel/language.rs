//! Syntax, types and evaluation. The messages are those of cel-go 0.30 in Kyverno's environment.

use kanon_cel::Libraries;

use crate::fixture::{Recorder, check, check_with, env, kyverno, pod};

#[test]
fn literals() {
    check(
        r#"
        -9223372036854775808 => -9223372036854775808
        0xFFu => 255u
        .5e1 => 5.0
        '\x41\101\u00e9' + r'\n' + """a"b""" => "AAé\\na\"b"
        b'\xff\377é' => b"\xff\xff\xc3\xa9"
        [1, ?optional.none(), ?optional.of(2),] // comment => [1, 2]
        {'b': 1, 'a': 2, 'b': 3} => {"a": 2, "b": 3}
        {'a-b': 1}.`a-b` => 1
        "#,
    );
}

#[test]
fn syntax_errors() {
    check(
        r#"
        (1 => refused: Syntax error: missing ')' at '<EOF>'
        [1, 2 => refused: Syntax error: mismatched input '<EOF>' expecting {']', ','}
        {1 2} => refused: Syntax error: missing ':' at '2'
        a b => refused: Syntax error: extraneous input 'b' expecting <EOF>
        a = b => refused: Syntax error: token recognition error at: '= '
        'a\qb' => refused: Syntax error: token recognition error at: ''a\q'
        a.in => refused: Syntax error: no viable alternative at input '.in'
        if => refused: reserved identifier: if
        9223372036854775808 => refused: invalid int literal
        has(object) => refused: invalid argument to has() macro
        [1].all(x, x, true) => refused: duplicate variable name: x
        "#,
    );
}

#[test]
fn an_error_shows_its_line_and_span() {
    let source = "true &&\n\t'é' + 1 == nope";
    let error = kyverno().compile(source).unwrap_err();
    let expected = "\
ERROR: <input>:2:6: found no matching overload for '_+_' applied to '(string, int)'
 |  'é' + 1 == nope
 | ..．..^
ERROR: <input>:2:13: undeclared reference to 'nope' (in container '')
 |  'é' + 1 == nope
 | ..．.........^";
    assert_eq!(error.to_string(), expected);
    assert_eq!(&source[error.issues()[0].span.clone()], "'é' + 1");
}

#[test]
fn type_errors() {
    check(
        r#"
        1 == 1.0 => refused: found no matching overload for '_==_' applied to '(int, double)'
        'a'.size(1) => refused: found no matching overload for 'size' applied to 'string.(int)'
        -(true || 1) => refused: expected type 'bool' but found 'int'
        'a'.b => refused: type 'string' does not support field selection
        [1].filter(x, 1) => refused: found no matching overload for '_?_:_' applied to '(int, list(int), list(int))'
        variables.nope => refused: undefined field 'nope'
        [1, dyn(2)] => refused: expected type 'int' but found 'dyn'
        '%s%s'.format([1, 'a']) => "1a"
        'a'.matches('(') => refused: invalid matches argument
        duration('1 day') => refused: invalid duration argument
        "#,
    );
    let mixed = env(Libraries::KYVERNO.without(Libraries::STRICT_LITERALS));
    check_with(&mixed, &pod(), &Recorder::default(), r#"[1, 'a'] => [1, "a"]"#);
}

#[test]
fn inferred_types() {
    for (source, expected) in [
        ("object.spec", "dyn"),
        ("object.a + 'x'", "string"),
        ("object.a + object.b", "dyn"),
        ("object.?a", "optional_type(dyn)"),
        ("optional.of(true).orValue(false)", "dyn"),
        ("[] + [1]", "list(int)"),
        ("[]", "list(dyn)"),
        ("object.a.transformMap(k, v, 1)", "map(dyn, int)"),
        ("true ? [JSONPatch{}] : []", "list(JSONPatch)"),
        ("resource.List('v1', 'pods', '')", "map(string, any)"),
    ] {
        assert_eq!(
            kyverno().compile(source).unwrap().result_type().to_string(),
            expected,
            "{source}"
        );
    }
}

#[test]
fn selection() {
    check(
        r#"
        object.spec.containers[1].name => "b"
        object.metadata.labels[object.kind == 'Pod' ? 'app' : ''] => "web"
        object.status.phase => error: no such key: status
        object.spec.nodeName.x => error: no such key: x
        object.spec.containers[2] => error: index out of bounds: 2
        object.spec.containers.name => error: unsupported index type 'string' in list
        has(object.spec.nodeName) && !has(object.spec.nodeName.x) => true
        has(object.status.phase) => error: no such key: status
        has(object.?status.phase) => false
        object.?status.phase[0] => optional.none()
        object.spec.containers[?0].name => optional.of("a")
        "#,
    );
}

#[test]
fn operators() {
    check(
        r#"
        object.spec.priority == 3.0 && object.spec.priority < 4u => true
        object.spec.priority + 1.0 => error: no such overload
        object.spec.nodeName + 1 => error: no such overload: _+_
        9223372036854775807 + object.spec.priority => error: integer overflow
        1 / 0 => error: division by zero
        1 / 0 == 1 || true => true
        object.a && object.b => error: no such key: a
        object.a && false => false
        'app' in object.metadata.labels && 3.0 in dyn([1, 3]) => true
        object.nope in [] => false
        object.metadata.labels == {'tier': 'front', 'app': 'web'} => true
        "#,
    );
}

#[test]
fn macros() {
    check(
        r#"
        object.spec.containers.exists(c, c.securityContext.privileged) => true
        object.spec.containers.all(c, c.securityContext.privileged) => error: no such key: securityContext
        object.spec.containers.filter(c, c.name == 'a' ? c.x : c.y) => error: no such key: y
        object.spec.containers.map(c, c.name == 'a' ? c.x : c.y) => error: no such key: x
        object.metadata.labels.map(k, k != 'app', k + '!') => ["tier!"]
        [1, 2, 2].exists_one(x, x == 2) => false
        [[1], [2, 3]].map(x, x.map(x, x * 2)) => [[2], [4, 6]]
        [5, 6].transformList(i, v, i * v) => [0, 6]
        object.metadata.labels.transformMap(k, v, k == 'app', size(v)) => {"app": 3}
        [1, 2].transformMapEntry(i, v, {'a': v}) => error: insert failed: key a already exists
        object.spec.containers.sortBy(c, c.image).map(c, c.name) => ["b", "a"]
        object.spec.nodeName.all(x, true) => error: got 'types.Null', expected iterable type
        cel.bind(unused, object.nope, 1) => 1
        cel.bind(a, 1, [2].map(b, cel.bind(c, a + b, [10].map(a, a + c)))) => [[13]]
        "#,
    );
}

#[test]
fn optionals() {
    check(
        r#"
        object.?kind.optMap(k, k + 's') => optional.of("Pods")
        object.?nope.optFlatMap(k, k.?x).or(optional.ofNonZeroValue(0)) => optional.none()
        object.?nope.value() => error: optional.none() dereference
        [[1].first(), [0].slice(0, 0).last()].unwrapOpt() => [1]
        object.kind.orValue('x') => "Pod"
        object.?kind.orValue(object.nope) => error: no such key: nope
        "#,
    );
    let standard = r#"
        object.kind.orValue('x') => error: no such overload
        object.?kind.orValue(object.nope) => "Pod"
    "#;
    check_with(&env(Libraries::BASE), &pod(), &Recorder::default(), standard);
}

#[test]
fn conversions_and_time() {
    check(
        r#"
        string(1e6) + ' ' + string(duration('90.5s')) => "1e+06 90.5s"
        int(object.kind) => error: type conversion error from 'string' to 'int'
        string(object.metadata) => error: no such overload: string(map)
        uint(-1) => error: unsigned integer overflow
        type(object.spec.priority) == int => true
        timestamp('2020-01-01T00:00:00.120+02:00') + duration('1h') => timestamp("2020-01-01T01:00:00.12+02:00")
        timestamp('2020-01-01T00:00:00+02:00').getFullYear() => 2019
        timestamp(0).getMinutes('-03:30') => 30
        timestamp('9999-12-31T23:59:59Z') + duration('1s') => error: timestamp overflow
        "#,
    );
}
