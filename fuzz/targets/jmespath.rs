//! JMESPath: an expression reads nothing but the fields that it says it reads.
#![no_main]

use kanon_jmespath::{Expression, Host};

struct Fixed;

impl Host for Fixed {
    fn now(&self) -> jiff::Timestamp {
        jiff::Timestamp::constant(1_700_000_000, 0)
    }

    fn random_seed(&self) -> u64 {
        1
    }

    fn default_registry(&self) -> &str {
        "docker.io"
    }
}

libfuzzer_sys::fuzz_target!(|input: &str| {
    let (text, mut data) = kanon_fuzz::expression_and_data(input);
    let expression = match Expression::parse(text) {
        Ok(expression) => expression,
        Err(error) => return assert!(text.is_char_boundary(error.offset)),
    };
    drop((expression.check(), expression.ast().outline()));
    let search = |data: &_| expression.search(data, &Fixed).map(|it| it.to_string()).ok();
    let (whole, paths) = (search(&data), expression.field_paths());
    if let Some(fields) = data.as_map_mut() {
        fields.retain(|key, _| paths.iter().any(|path| path.first().is_none_or(|it| it == key)));
        // An empty map is false, so one that lost every field is another value.
        assert!(fields.is_empty() || search(&data) == whole);
    }
});
