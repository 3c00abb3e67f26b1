//! Kyverno's libraries.

use kanon_cel::Libraries;

use crate::fixture::{Recorder, check, check_with, env, kyverno, pod};

#[test]
fn images() {
    check(
        r#"
        [image('nginx')].map(i, [i.registry(), i.repository(), i.tag(), i.digest()]) => [["index.docker.io", "library/nginx", "latest", ""]]
        [parseImageReference('h:5000/ab:t@sha256:' + sha256(''))].map(i, [i.registry(), i.repository(), i.tag(), string(i.containsDigest())]) => [["h:5000", "ab", "t", "true"]]
        [image('ab@sha256:' + sha256('')).tag()] => [""]
        ['Nginx', 'ab:', 'ab@sha256:1', 'a b.io/cd', 'u@h.io/ab'].exists(i, isImage(i)) => false
        object.spec.containers.map(c, c.image).map(image, image(image).identifier()) => ["1.25", "latest"]
        image('x y') => error: could not parse reference: x y
        image.GetMetadata('nginx') => error: failed to get image data: the image registry is not available here
        "#,
    );
}

#[test]
fn scalars() {
    check(
        r#"
        md5('abc') => "900150983cd24fb0d6963f7d28e17f72"
        hash.sha1('abc') => "a9993e364706816aba3e25717850c26c9cd0d89d"
        sha256('abc') => "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
        random().matches('^[0-9a-z]{8}$') && random.random('a{3}') == 'aaa' => true
        lists.range(50).map(i, random()).distinct().size() => 50
        math.round(2.567, 2) => 2.57
        time.toCron(time.now()) => "45 13 29 2 4"
        time.truncate(time.now(), duration('168h')) => timestamp("2024-02-26T00:00:00Z")
        [parseServiceAccount('system:serviceaccount:n:a:b')].map(s, [s.Namespace, s.Name]) => [["n", "a:b"]]
        user.parseServiceAccount('alice').Name => ""
        "#,
    );
}

#[test]
fn data() {
    check(
        r#"
        json.unmarshal('{"a": [1, "x"]}') => {"a": [1.0, "x"]}
        json.unmarshal('{') => error: unexpected end of JSON input
        json.marshal({'a': dyn(1.0), 'b': dyn('<')}) => "{\"a\":1,\"b\":\"\\u003c\"}"
        yaml.parse('a: [on, 0644]') => {"a": [true, 420.0]}
        gzip.decompress(gzip.compress('héllo')) => "héllo"
        x509.decode('nothing') => error: failed to decode PEM block
        listObjToMap(object.spec.containers, [{'v': 1}, {'w': 2}], 'name', 'v') => {"a": 1, "b": null}
        "#,
    );
}

/// Checks the answers, and gives what the host was asked.
fn calls(libraries: Libraries, table: &str) -> Vec<String> {
    let host = Recorder { http_body: r#"{"n": 1}"#.into(), ..Recorder::default() };
    check_with(&env(Libraries::KYVERNO | libraries), &pod(), &host, table);
    host.calls.take()
}

#[test]
fn resources() {
    let table = r#"
        resource.Get('v1', 'pods', 'n', 'a').metadata.name => "a"
        resource.get(resource.toGVR('v1', 'Pod'), 'n', 'missing') => null
        resource.Get('v1', 'secrets', 'n', 'secret') => error: failed to get resource: permission denied: no
        resource.List('v1', 'pods', '', {'a': 'b'}).items.map(p, p.kind) => ["Pod"]
        resource.Post('v1', 'reviews', {'a': 1}) => {"a": 1}
    "#;
    let expected = [
        "get v1 pods in 'n' a",
        "get v1 pods in 'n' missing",
        "get v1 secrets in 'n' secret",
        r#"list v1 pods in '' [("a", "b")]"#,
        r#"post v1 reviews in '' {"a":1}"#,
    ];
    assert_eq!(calls(Libraries::RESOURCE, table), expected);
}

#[test]
fn a_namespaced_policy_cannot_name_a_namespace() {
    let table = r#"
        resource.Get('v1', 'pods', 'a').metadata.name => "a"
        size(resource.List(resource.ToGVR('v1', 'Pod')).items) => 1
        generator.Apply([{'kind': 'X'}]) => true
        resource.List('v1', 'pods', 'n') => refused: found no matching overload for 'List' applied to 'resource.Context.(string, string, string)'
        resource.List('v1', 'pods', dyn('n')) => error: no such overload: List(resource.Context, string, string, string)
        generator.Apply('n', []) => refused: found no matching overload for 'Apply' applied to 'generator.Context.(string, list(dyn))'
    "#;
    let expected =
        ["get v1 pods in '' a", "list v1 pods in '' []", r#"generate in '' [{"kind":"X"}]"#];
    assert_eq!(
        calls(Libraries::NAMESPACED_RESOURCE | Libraries::NAMESPACED_GENERATOR, table),
        expected
    );
}

#[test]
fn other_lookups() {
    let table = r#"
        http.Get('https://a.test', {'k': 'v'}) => {"n": 1.0, "statusCode": 200}
        http.Client('-----BEGIN CERTIFICATE-----').post('https://a.test', [1]).n => 1.0
        http.Client('x') => error: request failed: failed to parse PEM CA bundle for APICall
        globalContext.Get('a') + globalContext.get('a', 'b') => ["a", "", "a", "b"]
        generator.Apply('n', [object.metadata.labels]) => true
    "#;
    let expected = [
        r#"http https://a.test [("k", "v")] None false"#,
        "http https://a.test [] Some([1]) true",
        r#"generate in 'n' [{"app":"web","tier":"front"}]"#,
    ];
    assert_eq!(calls(Libraries::GENERATOR, table), expected);
    let not_json = r#"http.Get('https://a.test') => {"body": null, "statusCode": 200}"#;
    check_with(&kyverno(), &pod(), &Recorder::default(), not_json);
}
