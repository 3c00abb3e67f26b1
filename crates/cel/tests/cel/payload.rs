//! HTTP and Envoy modes.

use aws_lc_rs::hmac;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use kanon_cel::{Env, Libraries, Type};
use kanon_value::{Value, value};

use crate::fixture::{Recorder, check_with, env};

fn mode(libraries: Libraries, request: Type) -> Env {
    let mut env = Env::new(libraries);
    env.declare("object", request, 0);
    env
}

#[test]
fn http() {
    let env = mode(Libraries::HTTP_MODE, Type::http_request());
    let request =
        value!({"attributes": {"Method": "GET", "header": {"X-User": ["a"]}, "body": "aGk="}});
    let table = r#"
        [object.attributes.method, object.attributes.path, string(object.attributes.body)] => ["GET", "", "hi"]
        object.attributes.Header('x-user') + object.attributes.QueryParam('q') => ["a"]
        has(object.attributes.path) || object.mcp.request.Method != '' => false
        json.marshal(http.Denied('no').Response()) => "{\"denied\":{\"reason\":\"no\"}}"
        json.marshal(http.Allowed().Response()) => "{\"ok\":{}}"
        object.attributes.url => refused: undefined field 'url'
    "#;
    check_with(&env, &request, &Recorder::default(), table);
    let program =
        env.compile("object.attributes.host == '' ? http.Allowed().Response() : null").unwrap();
    assert_eq!(*program.result_type(), Type::http_response());
}

#[test]
fn envoy() {
    let request = value!({"attributes": {
        "source": {"address": {"socketAddress": {"portValue": 80}}},
        "request": {"time": "2024-01-01T00:00:00Z", "http": {"size": "12"}},
    }});
    let table = r#"
        object.attributes.source.address.socket_address.port_value => 80u
        object.attributes.request.http.size + object.attributes.request.time.getFullYear() => 2036
        object.attributes.request.http.headers[?'a'].orValue('none') => "none"
        json.marshal(envoy.Denied(401).WithBody('b').Response().WithMessage('m')).replace('"', '') => "{denied_response:{body:b,status:{code:401}},status:{code:7,message:m}}"
        json.marshal(envoy.Allowed().WithHeader('a', 'b').WithoutHeader('c').WithoutHeader('d').Response()).replace('"', '') => "{ok_response:{headers:[{header:{key:a,value:b}}],headers_to_remove:[c,d]},status:{code:0}}"
    "#;
    check_with(
        &mode(Libraries::ENVOY_MODE, Type::envoy_request()),
        &request,
        &Recorder::default(),
        table,
    );
}

fn token(header: Value, claims: Value, sign: impl Fn(&[u8]) -> Vec<u8>) -> String {
    let signed = [header, claims].map(|part| BASE64.encode(part.to_string())).join(".");
    format!("{signed}.{}", BASE64.encode(sign(signed.as_bytes())))
}

#[test]
fn tokens() {
    let with_secret = |secret: &[u8], text: &[u8]| {
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret), text).as_ref().to_vec()
    };
    let shared = |claims| token(value!({"alg": "HS256"}), claims, |text| with_secret(b"s", text));
    let key = EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING).unwrap();
    let point = key.public_key().as_ref();
    let with_key = |text: &[u8]| {
        key.sign(&aws_lc_rs::rand::SystemRandom::new(), text).unwrap().as_ref().to_vec()
    };
    let tokens = value!({
        "good": shared(value!({"role": "admin", "exp": 2_000_000_000})),
        "expired": shared(value!({"exp": 1})),
        "early": shared(value!({"nbf": 2_000_000_000})),
        "unsigned": token(value!({"alg": "none"}), value!({}), |_| Vec::new()),
        "keyed": token(value!({"alg": "ES256", "kid": "k"}), value!({"aud": "me"}), with_key),
        "confused": token(value!({"alg": "HS256", "kid": "k"}), value!({}), |text| with_secret(point, text)),
    });
    let keys = value!({"keys": [
        {"kty": "EC", "kid": "other"},
        {"kty": "EC", "kid": "k", "x": BASE64.encode(&point[1..33]), "y": BASE64.encode(&point[33..])},
    ]});
    let refused = "error: jwt.Parse: could not verify message using any of the signatures or keys";
    let table = format!(
        r#"
        jwt.Decode(object.good, 's').Claims.role => "admin"
        [object.good, object.expired, object.early].map(t, jwt.Decode(t, 's').Valid) => [true, false, false]
        jwt.Decode(object.keyed, jwks.Fetch('https://a.test')).Claims.aud => ["me"]
        jwt.Decode(object.good, 'wrong') => {refused}
        jwt.Decode(object.unsigned, 's') => {refused}
        jwt.Decode(object.confused, jwks.Fetch('https://a.test')) => {refused}
        jwt.Decode('x', 's') => error: jwt.Parse: failed to parse token: invalid JWT
        "#
    );
    let host = Recorder { http_body: keys.to_string(), ..Recorder::default() };
    check_with(&env(Libraries::ENVOY_MODE), &tokens, &host, &table);
}

#[test]
fn mcp() {
    let arguments = value!({"path": "/etc", "count": "3", "flags": [1, "false", null]});
    let body = value!({"method": "tools/call", "params": {"name": "read", "arguments": arguments}});
    let table = r#"
        mcp.Parse(object).Method == mcp.ToolsCallMethod ? mcp.Parse(object).ToolCall.Name : '' => "read"
        mcp.Parse(object).GetStringArgument('path', '') + mcp.Parse(object).GetStringArgument('x', '!') => "/etc!"
        mcp.Parse(object).GetIntArgument('count', 0) => 3
        mcp.Parse(object).GetBoolSliceArgument('flags', []) => [true, false]
    "#;
    check_with(&env(Libraries::HTTP_MODE), &body.to_string().into(), &Recorder::default(), table);
}
