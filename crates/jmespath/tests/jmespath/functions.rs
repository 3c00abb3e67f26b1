use kanon_value::value;

use crate::assert_table;

#[test]
fn kyverno_adds_51_functions() {
    assert_eq!(kanon_jmespath::functions().filter(|function| !function.is_standard).count(), 51);
    let lookup = kanon_jmespath::functions().find(|function| function.name == "lookup").unwrap();
    assert_eq!(lookup.to_string(), "lookup(object|array, string|number) any");
}

#[test]
fn strings() {
    assert_table(
        &value!({"pattern": "^a+$"}),
        r#"
        compare('a', 'b') => -1
        equal_fold('Straße', 'STRAßE') => true
        replace('aaa', 'a', 'b', `2`) => "bba"
        replace('aaa', 'a', 'b', `-1`) => "bbb"
        replace_all('ab', '', '-') => "-a-b-"
        [to_upper('aß'), to_lower('ÀB')] => ["Aß","àb"]
        trim('xyaxy', 'yx') => "a"
        trim_prefix('aab', 'a') => "ab"
        [split('a,,b', ','), split('ab', ''), split('', ',')] => [["a","","b"],["a","b"],[""]]
        [truncate('héllo', `2`), truncate('a', `-1`)] => ["hé",""]
        [regex_match('^\d+$', `12`), regex_match(pattern, 'b')] => [true,false]
        regex_match('(', 'a') => error: error parsing regexp: missing closing ): `(`
        regex_replace_all('(a)(b)', 'abc', '${2}$1') => "bac"
        regex_replace_all_literal('a', 'abc', '$1') => "$1bc"
        pattern_match('a*c', 'abc') => true
        [path_canonicalize('/a//b/../../../c/'), path_canonicalize('../a/..')] => ["/c",".."]
        regex_match('^[a-f]{8}$', random('[a-f]{8}')) => true
        "#,
    );
}

#[test]
fn collections() {
    assert_table(
        &value!({"map": {"b": 2, "a": 1}, "list": [{"n": "y"}, {"n": "x"}]}),
        r#"
        [label_match({a: `1`}, map), label_match({a: `2`}, map)] => [true,false]
        [lookup(map, 'a'), lookup(map, 'z'), lookup(list, `1`), lookup(list, `-1`)] => [1,null,{"n":"x"},null]
        lookup(map, `0`) => error: JMESPath function 'lookup': argument #2 is not of type String
        items(map, 'k', 'v') => [{"k":"a","v":1},{"k":"b","v":2}]
        items(list, 'k', 'v')[].k => [0,1]
        object_from_lists(['a', `1`], [`true`]) => {"1":null,"a":true}
        contains(list, {n: 'x'}) => true
        [sort_by(list, &n)[0].n, max_by(list, &n).n, min(values(map))] => ["x","y",1]
        sort_by(list, &gone) => error: invalid type, must be number of string
        merge(map, gone) => error: Invalid type for: <nil>, expected: []jmespath.JpType{"object"}
        "#,
    );
}

#[test]
fn arithmetic() {
    assert_table(
        &value!({}),
        r#"
        [add(`1`, `0.5`), add('1Gi', '512Mi'), add('1h', '30s')] => [1.5,"1536Mi","1h0m30s"]
        add('1h', '30m') => error: JMESPath function 'add': Types mismatch
        add('x', `1`) => error: JMESPath function 'add': invalid operand
        sum(`["100m", "1", "0.4"]`) => "1500m"
        sum(`[]`) => error: JMESPath function 'sum': at least one element in the array is required
        subtract('1', '1500m') => "-500m"
        [multiply(`1.5`, '1Gi'), multiply('1h', `0.5`)] => ["1536Mi","30m0s"]
        [divide('1Gi', '512Mi'), divide('7', `2`), divide('1h', '10s')] => [2,"3",360]
        divide(`1`, `0`) => error: JMESPath function 'divide': Zero divisor passed
        [modulo(`-7`, `2`), modulo('5Ki', '2Ki'), modulo('1h', '7s')] => [-1,"1Ki","2s"]
        modulo(`1.5`, `1`) => error: JMESPath function 'modulo': Non-integer argument(s) passed for modulo
        round(`2.345`, `1`) => 2.3
        multiply(`1e300`, `1e300`) => error: the result is not a finite number
        "#,
    );
}

#[test]
fn encodings() {
    assert_table(
        &value!({}),
        r#"
        to_boolean('TRUE') => true
        to_string(`["<", 1.0]`) => "[\"\\u003c\",1]"
        to_number('1e3') => 1000
        parse_json('{"a": [1]}').a => [1]
        parse_yaml('a: yes') => {"a":true}
        base64_decode(base64_encode('é')) => "é"
        base64_decode('YQ!=') => error: illegal base64 data at input byte 2
        x509_decode('text') => error: failed to decode PEM block
        sha256('abc') => "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
        sha1('abc') => "a9993e364706816aba3e25717850c26c9cd0d89d"
        md5('abc') => "900150983cd24fb0d6963f7d28e17f72"
        "#,
    );
}

#[test]
fn times() {
    assert_table(
        &value!({"noon": "2024-02-29T12:00:00+02:00", "later": "2024-03-01T00:00:00.5Z"}),
        r#"
        [time_now(), time_now_utc()] => ["2024-05-06T07:08:09Z","2024-05-06T07:08:09Z"]
        time_since('', '2024-05-06T07:00:00Z', '') => "8m9.5s"
        time_since('2006-01-02', '2024-01-01', '2024-01-02') => "24h0m0s"
        time_parse('Mon Jan _2 3:04PM MST 06', 'Tue Feb  6 1:05PM CET 24') => "2024-02-06T13:05:00Z"
        time_parse('2006 002 MST', '2024 060 GMT+3') => "2024-02-29T03:00:00+03:00"
        time_parse('01 002', '01 060') => error: parsing time "01 060": day out of range
        time_parse('0', '86400') => "1970-01-02T00:00:00Z"
        time_utc(noon) => "2024-02-29T10:00:00Z"
        time_add(noon, '12h') => "2024-03-01T00:00:00+02:00"
        time_truncate(noon, '24h') => "2024-02-29T02:00:00+02:00"
        time_diff(later, noon) => "-14h0m0.5s"
        time_diff(noon, '9999-12-31T23:59:59Z') => "2562047h47m16.854775807s"
        [time_before(noon, later), time_after(noon, later)] => [true,false]
        [time_between(later, noon, time_now()), time_between(noon, noon, later)] => [true,false]
        time_to_cron(noon) => "0 12 29 2 4"
        time_utc('2023-02-29T00:00:00Z') => error: parsing time "2023-02-29T00:00:00Z": day out of range
        time_utc('2024-01-01') => error: parsing time "2024-01-01" as "2006-01-02T15:04:05Z07:00": cannot parse "" as "T"
        "#,
    );
}

#[test]
fn versions() {
    assert_table(
        &value!({}),
        r#"
        semver_compare('1.2.3', '>= 1.0.0 <2.0.0') => true
        semver_compare('2.0.0-rc.1', '<1.0.0 || >=2.0.0') => false
        semver_compare('1.9.0+build', '1.x !1.8.0') => true
        semver_compare('1.3.0', '<=1.2.x') => false
        [semver_compare('v9.9.9', '0.0.0'), semver_compare('9.9', 'v9.9.0'), semver_compare('2.0.0', '!=1.x')] => [false,true,true]
        semver_compare('1.0.0', '^1.0.0') => error: Could not parse Range "^1.0.0": Could not parse comparator "^" in "^1.0.0"
        "#,
    );
}

#[test]
fn images_and_urls() {
    assert_table(
        &value!({}),
        r#"
        image_normalize('nginx') => "docker.io/nginx:latest"
        is_external_url('https://192.0.2.1/') => true
        is_external_url('http://10.0.0.1:80') => false
        is_external_url('grpc://[::ffff:127.0.0.1]') => false
        is_external_url('http://localhost') => false
        is_external_url('https://example.test') => error: lookup example.test: host names are not resolved here
        "#,
    );
}
