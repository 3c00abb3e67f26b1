//! cel-go's extensions.

use crate::fixture::check;

#[test]
fn strings() {
    check(
        r#"
        'héllo'.charAt(1) + 'héllo'.substring(2, 4) => "éll"
        ['héllo'.indexOf('l'), 'héllo'.lastIndexOf('l'), 'héllo'.lastIndexOf('l', 2), 'a'.indexOf('a', 9)] => [2, 3, 2, -1]
        'a'.substring(2) => error: index out of range: 2
        ['a,b,c'.split(',', 2), 'abc'.split('', 2), 'a'.split(',', 0)] => [["a", "b,c"], ["a", "bc"], []]
        ' Éa '.trim().upperAscii().replace('', '-', 2) => "-É-A"
        ['a', 'b'].join('/') => "a/b"
        strings.quote('a\n"') => "\"a\\n\\\"\""
        "#,
    );
}

#[test]
fn format() {
    check(
        r#"
        '%s %d%% %x %X %o %b'.format(['a', 5, -255, 'az', 8, true]) => "a 5% -ff 617A 10 1"
        '%.2f %e'.format([1234567.891, 0.00012]) => "1,234,567.89 1.200000×10⁻⁰⁴"
        '%s'.format([{'b': [1.5], 'a': null}]) => "{\"a\":null, \"b\":[1.500000]}"
        '%d'.format([object.kind]) => error: error during formatting: decimal clause can only be used on integers, was given string
        "#,
    );
}

#[test]
fn lists_and_sets() {
    check(
        r#"
        lists.range(5).slice(1, 4).reverse() => [3, 2, 1]
        [1].slice(0, 2) => error: cannot slice(0, 2), list is length 1
        [[[1]], [[2], [3]]].flatten() => [[1], [2], [3]]
        [[[1]], [[2], [3]]].flatten(2) => [1, 2, 3]
        ['b', 'a', 'b'].distinct().sort() => ["a", "b"]
        [dyn(1), dyn('a')].sort() => error: list elements must have the same type
        [sets.contains([1, 2], [2]), sets.equivalent([1, 2], [2]), sets.intersects([1], [2])] => [true, false, false]
        "#,
    );
}

#[test]
fn math() {
    check(
        r#"
        math.least(3, 1, 2) + math.greatest([1, 7]) + math.abs(-2) + math.sign(-5) => 9
        math.greatest(1, 2.5) => 2.5
        [math.round(-2.5), math.ceil(1.2), math.sqrt(4)] => [-3.0, 2.0, 2.0]
        [math.bitShiftRight(-1, 60), math.bitShiftLeft(1, 64), math.bitXor(5, 3)] => [15, 0, 6]
        "#,
    );
}

#[test]
fn regex_and_encoders() {
    check(
        r#"
        regex.extract('id:42', 'id:(\\d+)') => optional.of("42")
        regex.extractAll('a1 b2', '[a-z]\\d') => ["a1", "b2"]
        regex.replace('a-b c-d', '(.)-(.)', r'\2\\\1', 1) => "b\\a c-d"
        regex.replace('a', 'a', r'\1') => error: replacement string references group 1 but regex has only 0 group(s)
        'Pod'.matches('^' + object.kind) && !'٣'.matches('\\d') => true
        'a'.matches(object.kind + '(') => error: error parsing regexp: missing closing ): `Pod(`
        base64.encode(base64.decode('YQ')) => "YQ=="
        base64.decode('Y!==') => error: illegal base64 data at input byte 1
        json.encode({'a': [1]}) => "{\"a\":[1]}"
        "#,
    );
}
