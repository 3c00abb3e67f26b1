#![expect(clippy::unwrap_used, reason = "a test stops at the first surprise")]

mod compliance;
mod dialect;
mod functions;
mod inspection;
mod limits;
mod properties;

use kanon_jmespath::{Expression, Host};
use kanon_value::Value;

struct FixedHost;

impl Host for FixedHost {
    fn now(&self) -> jiff::Timestamp {
        "2024-05-06T07:08:09.5Z".parse().unwrap()
    }

    fn random_seed(&self) -> u64 {
        1
    }

    fn default_registry(&self) -> &str {
        "docker.io"
    }
}

/// The result, or the message of a parse or search error.
fn search(expression: &str, data: &Value) -> Result<Value, String> {
    let expression = Expression::parse(expression).map_err(|error| error.to_string())?;
    expression.search(data, &FixedHost).map_err(|error| error.to_string())
}

/// Each line of `table` is `expression => JSON` or `expression => error: message`.
fn assert_table(data: &Value, table: &str) {
    for line in table.lines().map(str::trim).filter(|line| !line.is_empty()) {
        let (expression, expected) = line.split_once(" => ").unwrap();
        let found = search(expression, data);
        let found = found.map_or_else(|error| format!("error: {error}"), |value| value.to_string());
        assert_eq!(found, expected, "{expression}");
    }
}
